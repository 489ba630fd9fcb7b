package passes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/exec"
	"github.com/berth/berth/ir"
	"github.com/berth/berth/ir/op/core"
	"github.com/berth/berth/placement"
)

// Enumerate makes the placement problem: for each node, its cost on every device that may run it,
// and the reason for every device that may not. Views are left out, so their bytes count once.
var Enumerate = &Pass{
	Name: "enumerate", Doc: "price each node's legal placements", Requires: []*Pass{Annotate},
	Run: enumerate, rebind: nothing, stage: planning,
}

func enumerate(_ context.Context, u *Unit) error {
	if err := u.findDevices(); err != nil {
		return err
	}
	u.loadProfiles()
	problem := &placement.Problem{Runs: u.Options.runs(), Links: u.Machine.Links}
	for i := range u.devices {
		device, err := problemDevice(&u.devices[i])
		if err != nil {
			return err
		}
		problem.Devices = append(problem.Devices, device)
	}
	values := newValueTable(u)
	for _, n := range u.Graph.Nodes {
		if n.IsView() {
			continue
		}
		node := placement.Node{Name: n.Name, Op: sourceOp(n), Inputs: values.names(n.Inputs), Outputs: values.names(n.Outputs)}
		if err := u.addCandidates(&node, n); err != nil {
			return fmt.Errorf("node %q (%s): %w", n.Name, node.Op, err)
		}
		problem.Nodes = append(problem.Nodes, node)
	}
	values.addResults()
	u.markProfiled()
	problem.Values, u.constants, u.Problem = values.list, values.constants, problem
	return nil
}

// problemDevice sets aside what the provider needs whatever it runs.
func problemDevice(d *exec.Device) (placement.Device, error) {
	device := placement.Device{Name: d.Name, Region: d.Region}
	if d.Memory == 0 {
		return device, nil
	}
	fixed, err := d.Provider.Footprint(&exec.Program{}, &d.Device)
	device.Memory = new(max(d.Memory-fixed, 0))
	return device, err
}

// sourceOp returns the op that the user knows a node by: its source's, unless it was pieced together from several.
func sourceOp(n *ir.Node) string {
	if len(n.Sources) == 0 {
		return n.Op.Name()
	}
	switch source := n.Sources[0].Op; n.Op.(type) {
	case core.Attention, core.Norm:
		if !strings.Contains(source, n.Op.Name()) {
			return n.Op.Name()
		}
	}
	return n.Sources[0].Op
}

func (u *Unit) addCandidates(node *placement.Node, n *ir.Node) error {
	pin := u.pinOf(n)
	if pin != "" && u.device(pin) == nil {
		return u.unknownDevice(pin)
	}
	node.Candidates, node.Excluded = map[string]placement.Candidate{}, map[string]placement.Exclusion{}
	for i := range u.devices {
		d := &u.devices[i]
		refusal := u.refusal(n, d)
		if refusal != nil && d.Name == pin {
			return fmt.Errorf("it is pinned to %s, which cannot run it: %w", pin, refusal)
		}
		candidate, err := u.candidateOn(d, n)
		switch {
		case refusal != nil:
			node.Excluded[d.Name] = placement.Exclusion{Reason: refusal.Error(), Candidate: candidate}
		case err != nil:
			return err
		case pin != "" && pin != d.Name:
			node.Excluded[d.Name] = placement.Exclusion{Pinned: true, Reason: "pinned to " + pin, Candidate: candidate}
		default:
			node.Candidates[d.Name] = *candidate
		}
	}
	return nil
}

// pinOf returns n's pin, which does not outlast its device.
func (u *Unit) pinOf(n *ir.Node) string {
	if slices.Contains(u.lost, n.Pin) {
		return ""
	}
	return n.Pin
}

// refusal says why d cannot run n, or is nil.
func (u *Unit) refusal(n *ir.Node, d *exec.Device) error {
	opaque, unknown := n.Op.(core.Opaque)
	switch host := d == u.host(); {
	case slices.Contains(u.lost, d.Name):
		return exec.ErrDeviceLost
	case n.Deferred && host:
		return nil
	case n.Deferred:
		return errors.New("its shape or branch depends on data")
	case unknown && !host:
		return fmt.Errorf("%s is not an operator that berth knows", opaque.Operator)
	}
	return d.Provider.Check(n)
}

// A deferred node is specialized and compiled again whenever its shapes change. This is a prior for that.
const resolveNanoseconds = 20_000

// deferredFamily guesses at the kernels of a node that has not been expanded. A branch may hold a whole network.
func deferredFamily(w ir.Work) string {
	if w.Contraction > w.Total(ir.FMA)/2 {
		return "matmul"
	}
	return costmodel.DefaultFamily
}

func (u *Unit) estimate(d *exec.Device, n *ir.Node) (estimate costmodel.Estimate, err error) {
	if n.Deferred {
		estimate, err = d.Estimate(deferredFamily(n.Work), n.Work, 0)
	} else {
		estimate, err = d.Provider.Estimate(n, &d.Device)
	}
	estimate = estimate.Refine(u.profiles[d.Name][n.Name])
	if n.Deferred && estimate.Source != costmodel.Profiled {
		estimate.Cost.PerRun.Compile = resolveNanoseconds
	}
	return estimate, err
}

func (u *Unit) candidateOn(d *exec.Device, n *ir.Node) (*placement.Candidate, error) {
	estimate, err := u.estimate(d, n)
	if err != nil {
		return nil, err
	}
	return &placement.Candidate{Cost: estimate.Cost, Workspace: estimate.Workspace}, nil
}
