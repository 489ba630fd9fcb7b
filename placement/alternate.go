package placement

import "math/rand/v2"

const mostTurns = 12

// alternate shares the steps that are left between annealing and branching, in turns.
func (s *search) alternate(steps int64) {
	if s.devices == 1 || s.rents == nil {
		return
	}
	random, barrier := rand.New(rand.NewPCG(1, 2)), s.typicalCopy()
	mostAnnealing := 0.8
	if s.relaxation.crowded() {
		mostAnnealing = 0.95
	}
	// Each accepted move costs a pass over the graph, so a large one has time only for the last, cool turns.
	turns := min(mostTurns, max(1, steps/int64(1500*s.size()+1)))
	for ; turns > 0 && !s.finished() && s.work.left > 0; turns-- {
		turn := s.work.left / turns
		stop := s.work.left - turn
		// Branching can close a small gap. With a large one, a better plan is the likelier gain.
		share := min(mostAnnealing, 60*s.gap())
		start, heat := s.annealingStart(turns)
		s.newAnnealer(start, random).run(int64(float64(turn)*share), heat*barrier)
		s.branchUntil(stop)
	}
}

// annealingStart returns the layout and the heat, in typical copies, for a turn. Turns count down to 1.
func (s *search) annealingStart(turn int64) (*layout, float64) {
	heat := 2.0
	for range mostTurns - turn {
		heat *= 0.75
	}
	switch {
	case turn == 1:
		return s.best[0], heat / 64
	case s.relaxation.crowded():
		// More heat would scatter the nodes over many devices, with no time to gather them again.
		return s.best[0], 0.1 * float64(int(1)<<(turn%4))
	case turn%2 == 0 && s.spliced != nil:
		// A branch's mix may know how many weights of each size to keep, which annealing is slow to learn.
		return s.spliced, 0.3
	}
	return s.best[0], heat
}
