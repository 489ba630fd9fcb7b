package cpu

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/berth/berth/internal/pages"
	"github.com/berth/berth/internal/ref"
	"github.com/berth/berth/ir"
)

// weightKey names one constant in one form.
type weightKey struct {
	constant ir.Key
	form     form
}

// form is everything that decides how a constant is prepared. The zero form is the constant as it is.
type form struct {
	name  string
	sizes [8]int
}

// weight is a prepared constant, which a session's programs share.
type weight struct {
	data  []byte
	block pages.Block // unless data is the constant's own memory
	users int
}

// weightUse is a program's hold on a weight.
type weightUse struct {
	key      weightKey
	constant *ir.Constant
	buffer   buffer
	// prepare returns the job that makes the weight from the constant, and its scratch floats per worker.
	prepare func(from source, to *buffer) (job, int)
	held    bool
}

// source is the memory of a constant or a value that is being prepared.
type source struct {
	*buffer
	dtype ir.DType
}

func (p *program) acquireWeights(ctx context.Context) error {
	s := p.session
	defer runtime.KeepAlive(s)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	for _, use := range p.weights {
		w := s.weights[use.key]
		if w == nil {
			if err := ctx.Err(); err != nil {
				return err
			}
			var err error
			if w, err = s.prepare(use); err != nil {
				return fmt.Errorf("preparing %v weights: %w", use.constant.Type, err)
			}
			s.weights[use.key] = w
			s.prepared++
		}
		w.users++
		use.buffer.data, use.held = w.data, true
	}
	return nil
}

func (s *session) prepare(use *weightUse) (*weight, error) {
	contents, err := ref.Load(use.constant)
	if err != nil {
		return nil, err
	}
	if use.prepare == nil {
		return &weight{data: contents.Data}, nil
	}
	block, err := s.heap.Alloc(use.buffer.size)
	if err != nil {
		return nil, err
	}
	job, scratch := use.prepare(source{&buffer{data: contents.Data}, contents.DType}, &buffer{data: block.Data})
	if err = s.reserve(0, scratchBytes(scratch)); err == nil {
		err = runTask(job, s.machine)
	}
	if err != nil {
		return nil, errors.Join(err, s.heap.Free(block))
	}
	if origin := use.constant.Origin; origin != nil && origin.Evict != nil {
		origin.Evict()
	}
	return &weight{data: block.Data, block: block}, nil
}

func (p *program) releaseWeights() error {
	var err error
	for _, use := range p.weights {
		if !use.held {
			continue
		}
		w := p.session.weights[use.key]
		if w.users--; w.users == 0 {
			delete(p.session.weights, use.key)
			err = errors.Join(err, p.session.heap.Free(w.block))
		}
	}
	return err
}
