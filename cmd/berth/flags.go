package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/berth/berth/ir"
	"github.com/berth/berth/passes"
	"github.com/berth/berth/placement"
)

// settings are the flags that several commands share.
type settings struct {
	options passes.Options
	machine string
	plan    string
	dump    string
	files   files
	json    bool
}

func newSettings(command *cobra.Command) *settings {
	s := &settings{options: passes.Options{
		Dims: map[string]int{}, MaxDims: map[string]int{}, Shapes: map[string]ir.Shape{},
		Memory: map[string]int64{}, State: map[string]string{}, Logger: warningsOf(command),
	}}
	command.Flags().BoolVar(&s.json, "json", false, "print the result as JSON")
	return s
}

func (s *settings) addShapeFlags(command *cobra.Command) {
	pairFlag(command, "dim", "bind a named dimension, as `NAME=N`; N:MAX leaves room for it to grow", s.setDim)
	pairFlag(command, "shape", "give an input's whole shape, as `INPUT=1x3x224x224`", s.setShape)
	command.Flags().StringVar(&s.dump, "dump", "", "write the IR after each pass into `DIR`")
}

func (s *settings) addMachineFlag(command *cobra.Command) {
	command.Flags().StringVar(&s.machine, "machine", "", "a preset (h100, rtx4090, t4) or a machine file, as `NAME|FILE`; the default is this machine")
}

func (s *settings) addPlanningFlags(command *cobra.Command) {
	s.addShapeFlags(command)
	s.addMachineFlag(command)
	command.Flags().StringVar(&s.plan, "plan", "", "follow the plan that 'berth plan --save' wrote to `FILE`, without solving")
	command.Flags().BoolVar(&s.options.NoCache, "no-cache", false, "neither read nor store calibrations, profiles and tuned choices")
	countFlag(command, "runs", "the plan will run `N` times (default 1000)", func(n int) { s.options.Runs = int64(n) })
	countFlag(command, "steps", "let the search take `N` steps (default 200000000, a second or two; more on a huge graph)", func(n int) {
		s.options.Placement = append(s.options.Placement, placement.WithSteps(int64(n)))
	})
	countFlag(command, "threads", "use `N` threads on the CPU (default all)", func(n int) { s.options.Threads = n })
	pairFlag(command, "memory", "limit what berth allocates on a device, as `gpu0=2GiB`", s.setMemory)
	pairFlag(command, "pin", "force the nodes whose names match, as `GLOB=DEVICE`; the last match counts", func(glob, device string) error {
		s.options.Pins = append(s.options.Pins, passes.Pin{Glob: glob, Device: strings.TrimSpace(device)})
		return nil
	})
	pairFlag(command, "state", "carry an output to an input of the next run, as `OUT=IN`", func(output, input string) error {
		return setOnce(s.options.State, output, input)
	})
}

// pairFlag adds a flag that takes NAME=VALUE any number of times. A name may hold "=" itself.
func pairFlag(command *cobra.Command, name, usage string, set func(name, value string) error) {
	command.Flags().Func(name, usage, func(text string) error {
		at := strings.LastIndexByte(text, '=')
		if at <= 0 || at == len(text)-1 {
			return errors.New("want the form " + strings.Split(usage, "`")[1])
		}
		return set(text[:at], text[at+1:])
	})
}

func countFlag(command *cobra.Command, name, usage string, set func(int)) {
	command.Flags().Func(name, usage, func(text string) error {
		n, err := parseNumber(text, 1)
		set(n)
		return err
	})
}

func budgetFlag(command *cobra.Command, usage string, budget *time.Duration) {
	command.Flags().Func("budget", usage, func(text string) (err error) {
		if *budget, err = time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", ""))); err != nil || *budget <= 0 {
			return fmt.Errorf("%q is not a time such as 30s or 2m", text)
		}
		return nil
	})
}

func parseNumber(text string, least int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < least {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, math.MaxInt)
	}
	return n, nil
}

func setOnce[V string | int | int64 | ir.Shape](m map[string]V, name string, value V) error {
	if _, repeated := m[name]; repeated {
		return fmt.Errorf("%q is given twice", name)
	}
	m[name] = value
	return nil
}

func (s *settings) setDim(name, text string) error {
	name = strings.TrimSpace(name)
	first, last, grows := strings.Cut(text, ":")
	size, err := parseNumber(first, 0)
	if err == nil && grows {
		s.options.MaxDims[name], err = parseNumber(last, size)
	}
	if err != nil {
		return err
	}
	return setOnce(s.options.Dims, name, size)
}

func (s *settings) setShape(input, text string) error {
	shape := ir.Shape{}
	for field := range strings.SplitSeq(strings.NewReplacer("X", "x", "×", "x", ",", "x").Replace(text), "x") {
		size, err := parseNumber(field, 0)
		if err != nil {
			return err
		}
		shape = append(shape, size)
	}
	return setOnce(s.options.Shapes, input, shape)
}

func (s *settings) setMemory(device, text string) error {
	if strings.Contains(text, ",") {
		return fmt.Errorf("a comma in %q could separate thousands or decimals; write 1500MB or 1.5GB", text)
	}
	bytes, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || bytes > math.MaxInt64 {
		return fmt.Errorf("%q is not a size such as 2GiB, 2 GB or 500000", text)
	}
	return setOnce(s.options.Memory, strings.TrimSpace(device), int64(bytes))
}
