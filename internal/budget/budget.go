// Package budget bounds the memory that holds file data, and recycles the buffers.
package budget

import "sync/atomic"

// Budget counts bytes against a limit. It is safe for concurrent use.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// New returns a budget of limit bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// TryReserve takes n bytes for a holder that already has held, unless that would leave it with more
// than remains free. So no holder gets over half of what the others leave, and one that cannot give
// its memory back never starves the rest.
func (b *Budget) TryReserve(n, held int64) bool {
	for {
		used := b.used.Load()
		if held+n > b.limit-used-n {
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// Release gives n bytes back.
func (b *Budget) Release(n int64) { b.used.Add(-n) }

// Used returns the bytes reserved.
func (b *Budget) Used() int64 { return b.used.Load() }

// Free returns the bytes not reserved.
func (b *Budget) Free() int64 { return b.limit - b.used.Load() }
