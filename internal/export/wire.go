package export

import (
	"github.com/samber/lo"
	"google.golang.org/protobuf/encoding/protowire"
)

// The fields of onnx.proto that an export reads or changes. All others pass through as they are.
const (
	modelGraph, modelTraining, modelFunction = 7, 20, 25

	graphNode, graphName, graphInitializer  = 1, 2, 5
	graphInput, graphOutput, graphValueInfo = 11, 12, 13

	nodeInput, nodeOutput, nodeName, nodeOperator, nodeAttribute, nodeMetadata = 1, 2, 3, 4, 5, 9

	attributeGraph, attributeGraphs = 6, 11

	tensorDims, tensorType, tensorName, tensorExternal, tensorLocation = 1, 2, 8, 13, 14

	valueName, valueType = 1, 2
	entryKey, entryValue = 1, 2
)

// field is one field of a protobuf message.
type field struct {
	number protowire.Number
	whole  []byte // as encoded, with its tag
	data   []byte // the contents, unless it is a number
	scalar uint64
}

type message []field

// parse stops at a fault. The importer has refused any in the parts of a model that an export relies on.
func parse(data []byte) (m message) {
	for len(data) > 0 {
		number, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			return append(m, field{whole: data})
		}
		f := field{number: number, whole: data[:length]}
		_, _, tag := protowire.ConsumeTag(data)
		switch kind {
		case protowire.BytesType:
			f.data, _ = protowire.ConsumeBytes(data[tag:])
		case protowire.VarintType:
			f.scalar, _ = protowire.ConsumeVarint(data[tag:])
		}
		m, data = append(m, f), data[length:]
	}
	return m
}

func (m message) all(numbers ...protowire.Number) message {
	return lo.Filter(m, func(f field, _ int) bool { return lo.Contains(numbers, f.number) })
}

func (m message) without(numbers ...protowire.Number) message {
	return lo.Reject(m, func(f field, _ int) bool { return lo.Contains(numbers, f.number) })
}

func (m message) last(number protowire.Number) field { return lo.LastOrEmpty(m.all(number)) }

func (m message) text(number protowire.Number) string { return string(m.last(number).data) }

func (m message) texts(number protowire.Number) []string {
	return lo.Map(m.all(number), func(f field, _ int) string { return string(f.data) })
}

// rope is an encoded message in pieces, so that weights inside a mapped model are never copied in memory.
type rope [][]byte

func (r rope) size() int { return lo.SumBy(r, func(piece []byte) int { return len(piece) }) }

// nested returns a field that holds the parts.
func nested(number protowire.Number, parts ...rope) rope {
	r := rope{nil}
	for _, part := range parts {
		r = append(r, part...)
	}
	r[0] = protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(r.size()))
	return r
}

func text(number protowire.Number, value string) rope { return nested(number, rope{[]byte(value)}) }

func integer(number protowire.Number, value int) rope {
	return rope{protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(value))}
}

// entry returns a field that holds a key and a value.
func entry(number protowire.Number, key, value string) rope {
	return nested(number, text(entryKey, key), text(entryValue, value))
}
