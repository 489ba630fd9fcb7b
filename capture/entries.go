package capture

import "slices"

// departedPerEntry sizes the memory of keys that have left, as a multiple of the capacity.
const departedPerEntry = 4

type entry[K comparable] struct {
	key        K
	family     string
	executable *Executable // nil if the work could not be captured
	directRuns int         // since that failure
	recurred   bool
}

// entries is the replacement policy. Keys seen once are given up before keys that came back, so a run of new shapes
// does not flush the ones in steady use. The lists are short enough that searching them beats hashing.
type entries[K comparable] struct {
	capacity int
	held     []*entry[K] // least recently used first
	departed []K         // oldest first
}

// find returns the key's entry, if any, and notes its use.
func (e *entries[K]) find(key K, family string) *entry[K] {
	for position, held := range slices.Backward(e.held) {
		if held.key == key && held.family == family {
			e.held = append(slices.Delete(e.held, position, position+1), held)
			held.recurred = true
			return held
		}
	}
	return nil
}

func (e *entries[K]) remembers(key K) bool { return slices.Contains(e.departed, key) }

func (e *entries[K]) add(fresh *entry[K]) { e.held = append(e.held, fresh) }

func (e *entries[K]) remove(held *entry[K]) {
	position := slices.Index(e.held, held)
	if position < 0 {
		return
	}
	e.held = slices.Delete(e.held, position, position+1)
	if len(e.departed)/departedPerEntry >= e.capacity {
		e.departed = slices.Delete(e.departed, 0, 1)
	}
	e.departed = append(e.departed, held.key)
}

// donor returns the entry whose executable should be updated for fresh, or nil if fresh should get a new one.
func (e *entries[K]) donor(fresh *entry[K]) *entry[K] {
	if fresh.recurred && len(e.held) < e.capacity {
		return nil
	}
	return e.leastValuable(func(held *entry[K]) bool { return held.executable != nil && held.family == fresh.family })
}

// surplus returns the entry that must go before another is added, or nil if there is room.
func (e *entries[K]) surplus() *entry[K] {
	if len(e.held) < e.capacity {
		return nil
	}
	return e.leastValuable(func(*entry[K]) bool { return true })
}

func (e *entries[K]) leastValuable(eligible func(*entry[K]) bool) (least *entry[K]) {
	for _, held := range e.held {
		switch {
		case !eligible(held):
		case !held.recurred:
			return held
		case least == nil:
			least = held
		}
	}
	return least
}
