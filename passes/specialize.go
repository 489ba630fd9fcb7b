package passes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/internal/specialize"
	"github.com/berth/berth/ir"
)

// Specialize binds the named dimensions and expands every composite into primitives of concrete types.
var Specialize = &Pass{Name: "specialize", Doc: "bind shapes and expand composites", Run: specializeUnit, stage: rewriting}

// UnboundError reports inputs whose shapes the options leave open.
type UnboundError struct {
	Dims   []string // named dimensions that need a size
	Inputs []string // inputs that need a whole shape
}

func (e *UnboundError) Error() string {
	var missing []string
	for _, name := range e.Dims {
		missing = append(missing, fmt.Sprintf("dimension %q is not bound", name))
	}
	for _, name := range e.Inputs {
		missing = append(missing, fmt.Sprintf("input %q has no fixed shape", name))
	}
	return strings.Join(missing, ", ")
}

func specializeUnit(_ context.Context, u *Unit) error {
	if u.source != nil {
		return errors.New("the graph is already specialized")
	}
	if u.binding == nil {
		binding, err := u.bind()
		if err != nil {
			return err
		}
		u.binding = &binding
	}
	var err error
	if u.binding.Pin, err = u.Options.pinner(u.Graph); err != nil {
		return err
	}
	g, err := specialize.Graph(u.Graph, *u.binding)
	if err != nil {
		return cmp.Or(u.binding.Conflict(u.Graph), err)
	}
	u.source, u.Graph, u.ran = u.Graph, g, nil
	return u.checkState()
}

// bind works out the input types from the options. With an UnboundError, those that it could are there.
func (u *Unit) bind() (specialize.Binding, error) {
	if err := u.Options.adoptPlan(u.Graph); err != nil {
		return specialize.Binding{}, err
	}
	if err := u.Options.check(u.Graph); err != nil {
		return specialize.Binding{}, err
	}
	binding, unbound, err := specialize.Bind(u.Graph, u.Options.Dims, u.Options.Shapes)
	if unbound != nil {
		return binding, &UnboundError{unbound.Dims, unbound.Inputs}
	}
	return binding, err
}

func (u *Unit) checkState() error {
	for _, port := range u.Graph.Outputs {
		input, carried := u.Options.State[port.Name]
		if !carried || port.Value.Bounded {
			continue
		}
		if signature := portNamed(u.source.Inputs, input).Signature; !signature.Matches(port.Value.Type) {
			return fmt.Errorf("state: output %q is %v, but input %q takes %v", port.Name, port.Value.Type, input, signature)
		}
	}
	return nil
}

// largestInputs returns the input types once the dimensions have grown to their maxima, or nil if none can grow.
func (u *Unit) largestInputs() ([]ir.Type, error) {
	if len(u.Options.MaxDims) == 0 {
		return nil, nil
	}
	return u.binding.Grow(u.source, u.Options.MaxDims)
}
