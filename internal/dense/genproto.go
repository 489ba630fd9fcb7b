//go:build pin_genproto

package dense

// This file is never built. Gorgonia requires a genproto from before that module was split, which makes
// imports ambiguous in a go.work that also has a current gRPC. The import keeps a newer one in go.mod.
import _ "google.golang.org/genproto/protobuf/field_mask"
