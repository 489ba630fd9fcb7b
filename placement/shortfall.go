package placement

import (
	"context"
	"errors"
	"slices"
)

// memoryError names the device that a layout overfills most.
func (m *model) memoryError(kind error, l *layout) *MemoryError {
	worst := &MemoryError{Err: kind}
	for device, limit := range m.limit {
		if over := m.peak(l.choice, l.order, device) - limit; over > worst.Shortfall {
			worst.Device, worst.Limit, worst.Shortfall = m.deviceName(device), limit, over
		}
	}
	return worst
}

// leastShortfall improves an error that the pins alone could not prove. The search drops plans that do not fit without
// asking how close they come, so this bisects for the least extra memory with which one does.
func (m *model) leastShortfall(ctx context.Context, err error, steps int64) error {
	const rounds = 24
	short, ok := errors.AsType[*MemoryError](err)
	if !ok || short.Certain || !errors.Is(err, ErrImpossible) {
		return err
	}
	roomier, device := *m, m.deviceIndex[short.Device]
	roomier.limit = slices.Clone(m.limit)
	var tooLittle int64
	for round := 0; round < rounds && short.Shortfall-tooLittle > 1 && ctx.Err() == nil; round++ {
		extra := tooLittle + (short.Shortfall-tooLittle)/2
		roomier.limit[device] = short.Limit + extra
		if _, err := roomier.search(ctx, m.legal, 1, steps/rounds); err == nil {
			short.Shortfall = extra
		} else {
			tooLittle = extra
		}
	}
	return short
}
