package cuda

import (
	"context"
	"runtime"
	"sync"

	"github.com/berth/berth/exec/cuda/internal/kernel"
	"github.com/berth/berth/internal/cudriver"
	"github.com/berth/berth/internal/nvrtc"
)

// module is compiled code on the device. It stays until the session ends.
type module struct {
	cudriver.Module
	kernels map[string]cudriver.Kernel
}

// image is the outcome of compiling one module.
type image struct {
	source kernel.Module
	code   []byte
	cached bool
	err    error
}

// loadKernels makes sure of every kernel that the tasks launch.
func (s *session) loadKernels(ctx context.Context, tasks []*task) error {
	var missing []*image
	seen := map[kernel.Module]bool{}
	for _, t := range tasks {
		if source := t.plan.Module; !t.byEngine && s.modules[source] == nil && !seen[source] {
			missing, seen[source] = append(missing, &image{source: source}), true
		}
	}
	s.compile(ctx, missing)
	for _, compiled := range missing {
		if err := s.loadModule(compiled); err != nil {
			return err
		}
	}
	for _, t := range tasks {
		if err := t.link(s.modules[t.plan.Module]); err != nil {
			return err
		}
	}
	return nil
}

// compile compiles modules side by side. They are apart so that the disk cache serves any model or plan that
// shares one.
func (s *session) compile(ctx context.Context, images []*image) {
	cache := nvrtc.Cache{Folder: s.options.CacheFolder, Logger: s.options.Logger}
	turns := make(chan struct{}, runtime.GOMAXPROCS(0))
	var compiling sync.WaitGroup
	for _, i := range images {
		turns <- struct{}{}
		compiling.Go(func() {
			defer func() { <-turns }()
			if i.err = ctx.Err(); i.err == nil {
				i.code, i.cached, i.err = cache.Compile(s.compiler, i.source.Program(s.device.Architecture))
			}
		})
	}
	compiling.Wait()
}

func (s *session) loadModule(compiled *image) error {
	if compiled.err != nil {
		return compiled.err
	}
	if !compiled.cached {
		s.compiles++
	}
	loaded, err := s.context.LoadModule(compiled.code)
	if err == nil {
		s.modules[compiled.source] = &module{loaded, map[string]cudriver.Kernel{}}
	}
	return err
}

// link finds the task's kernels now, since the driver may load one when it is first asked for, which a capture forbids.
func (t *task) link(m *module) (err error) {
	t.kernels = make([]cudriver.Kernel, len(t.plan.Launches))
	for i := range t.kernels {
		name, known := t.plan.Launches[i].Kernel, false
		if t.kernels[i], known = m.kernels[name]; known {
			continue
		}
		if t.kernels[i], err = m.Kernel(name); err != nil {
			return err
		}
		m.kernels[name] = t.kernels[i]
	}
	return nil
}
