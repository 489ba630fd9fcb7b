package exectest

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
)

// recorder keeps the failures that a suite reports.
type recorder struct {
	testing.TB
	failures string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures += fmt.Sprintf(format+"\n", args...)
}
func (r *recorder) Fatalf(format string, args ...any) { r.Errorf(format, args...); r.FailNow() }
func (r *recorder) Failed() bool                      { return r.failures != "" }
func (*recorder) FailNow()                            { runtime.Goexit() }

func failures(t *testing.T, p exec.Provider, required func(*ir.Node) bool, test func(*suite)) string {
	r := &recorder{TB: t}
	var done sync.WaitGroup
	done.Go(func() { test(open(r, p, Options{Device: &costmodel.Device{}, Required: required})) })
	done.Wait()
	return r.failures
}

func TestFaultyProvidersFail(t *testing.T) {
	var first []byte
	for want, fault := range map[string]func(imported, exported []byte){
		"are wrong":         func(_, exported []byte) { exported[3] ^= 0x40 },
		"wrote outside":     func(_, exported []byte) { unsafe.Slice(&exported[0], len(exported)+1)[len(exported)] = 0 },
		"changed its input": func(imported, _ []byte) { imported[0]++ },
		"run 2": func(_, exported []byte) { // a stale result
			if first == nil {
				first = exported
			}
			copy(exported, first)
		},
	} {
		tamper := func(region *exec.Region, frame *exec.Frame, err error) error {
			fault(frame.Host[region.Imports[0].ID], frame.Host[region.Exports[0].ID])
			return err
		}
		run := func(s *suite) { s.compile(network(newWeights(), 1), layout{regions: 1}).checkTwice() }
		assert.Contains(t, failures(t, toy{tamper: tamper}, nil, run), want)
	}
}

func TestAnIgnoredIndexErrorFails(t *testing.T) {
	silent := toy{tamper: func(*exec.Region, *exec.Frame, error) error { return nil }}
	assert.Contains(t, failures(t, silent, nil, (*suite).indexErrors), "want core.ErrIndex")
}

func TestDeclinedNodesRunElsewhereUnlessRequired(t *testing.T) {
	picky := toy{check: func(n *ir.Node) error {
		if _, ok := n.Op.(core.MatMul); ok {
			return errors.New("no products")
		}
		return nil
	}}
	assert.Empty(t, failures(t, picky, nil, (*suite).regions))
	assert.Contains(t, failures(t, picky, func(*ir.Node) bool { return true }, (*suite).regions), "was declined: no products")
}
