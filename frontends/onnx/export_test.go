package onnx

import "github.com/berth/berth/ir"

// LoadBytes is Load without a file, which keeps fuzzing quick.
func LoadBytes(data []byte, options ...Option) (*ir.Graph, error) {
	return load(data, newStore("", nil), options)
}
