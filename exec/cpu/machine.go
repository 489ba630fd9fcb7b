package cpu

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/berth/berth/costmodel"
	"github.com/berth/berth/internal/simd"
	"github.com/berth/berth/internal/workers"
)

// task is one step of a program.
type task interface {
	run(m *machine) error
}

// kernel is work in units that may run in any order, on any worker.
type kernel interface {
	do(w *worker, unit int)
}

// job is the task of running a kernel.
type job struct {
	kernel kernel
	units  int
	// cost is roughly the vector instructions that all the units take, which decides how many threads help.
	cost int
}

// Less work than this is over before another thread has its data.
const costPerThread = 4000

func (j job) run(m *machine) error {
	m.kernel = j.kernel
	m.jobs++
	err := m.pool.Run(m, j.units, j.cost/costPerThread)
	for _, w := range m.workers {
		if w.err != nil {
			err, w.err = w.err, nil
		}
	}
	return err
}

// machine is the threads and the kernels of one session.
type machine struct {
	*simd.Kernels
	threads int
	pool    *workers.Pool
	workers []*worker
	kernel  kernel // of the running job
	jobs    int    // how many have started
}

// worker is what one thread has to itself.
type worker struct {
	*machine
	scratch []float32 // for the running kernel
	err     error     // why a unit could not be done
}

// newMachine returns a machine that can be lowered for. It runs nothing until it is started.
func newMachine(d *costmodel.Device) (*machine, error) {
	if d.Threads < 0 || d.Threads > maxThreads {
		return nil, fmt.Errorf("cannot run on %d threads: the limit is %d", d.Threads, maxThreads)
	}
	kernels, err := chosenKernels()
	return &machine{Kernels: kernels, threads: cmp.Or(d.Threads, runtime.GOMAXPROCS(0))}, err
}

func (m *machine) start() {
	m.pool = workers.New(m.threads)
	for range m.threads {
		m.workers = append(m.workers, &worker{machine: m})
	}
}

// Do implements [workers.Job].
func (m *machine) Do(worker, unit int) { m.kernel.do(m.workers[worker], unit) }
