package fs

import "sync"

// table hands out the numbers by which the kernel refers to open files. The zero value is empty.
type table[T any] struct {
	mu      sync.RWMutex
	last    uint64
	entries map[uint64]*T
}

func (t *table[T]) add(entry *T) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries == nil {
		t.entries = map[uint64]*T{}
	}
	t.last++
	t.entries[t.last] = entry
	return t.last
}

func (t *table[T]) get(id uint64) *T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.entries[id]
}

// with calls fn for an entry, while none can be added or removed.
func (t *table[T]) with(id uint64, fn func(*T)) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	fn(t.entries[id])
}

func (t *table[T]) remove(id uint64) *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry := t.entries[id]
	delete(t.entries, id)
	return entry
}

// each calls fn for the entries, while none can be removed, until it returns false.
func (t *table[T]) each(fn func(*T) bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, entry := range t.entries {
		if !fn(entry) {
			return
		}
	}
}
