package export

import (
	"fmt"
	"strings"

	"github.com/samber/lo"
)

// What ONNX Runtime reads, from 1.25 on.
const (
	labelKey           = "layer_ann"
	hostLabel          = "berth_cpu"
	acceleratorLabel   = "berth_gpu"
	labelSettingName   = "session.layer_assignment_settings"
	labelSettingToPass = "gpu(=" + acceleratorLabel + ");cpu(=" + hostLabel + ")"
)

// Labelled describes a model with labels.
type Labelled struct {
	File     string         `json:"file"`
	Setting  string         `json:"setting"` // the session option to set
	Value    string         `json:"value"`
	Nodes    map[string]int `json:"nodes"`                     // by label
	Replaced int            `json:"replaced_labels,omitempty"` // how many the model had
}

// Label returns the model with a label on each node of its main graph. Those of subgraphs and functions inherit theirs.
func (p *Placed) Label(path string) (*Labelled, []File, error) {
	if accelerators := lo.Uniq(lo.Without(p.devices, p.host)); len(accelerators) > 1 {
		return nil, nil, fmt.Errorf("the plan uses %s, but an ONNX Runtime session has one GPU: split the model instead",
			strings.Join(accelerators, " and "))
	}
	result := &Labelled{File: path, Setting: labelSettingName, Value: labelSettingToPass, Nodes: map[string]int{}}
	r := p.newRewriter(path)
	r.inPlace = p.sharesDataWith(path)
	byPosition := lo.KeyBy(p.nodes, func(n *node) int { return n.position })
	var graph rope
	position := 0
	for _, f := range p.graph {
		if f.number != graphNode {
			graph = append(graph, r.message(graphKind, message{f})...)
			continue
		}
		n := byPosition[position]
		label := lo.Ternary(p.devices[p.region[n]] == p.host, hostLabel, acceleratorLabel)
		graph = append(graph, nested(graphNode, r.message(nodeKind, n.fields), entry(nodeMetadata, labelKey, label))...)
		result.Nodes[label]++
		position++
	}
	files, err := r.files(p.fields, graph)
	result.Replaced = r.dropped
	return result, files, err
}
