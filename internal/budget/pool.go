package budget

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Pool recycles slices whose capacities are powers of two. The zero value is ready to use.
// Byte slices of a page or more are page-aligned, as O_DIRECT needs: Go's allocator places them so.
type Pool[T any] struct {
	classes [bits.UintSize]sync.Pool // of *T, since a slice header would have to be allocated
}

// Capacity returns the capacity of the slice that Get(n) returns.
func Capacity(n int) int {
	const smallest = 8
	return 1 << bits.Len(uint(max(n, smallest)-1))
}

// Get returns n elements with whatever their last user left in them.
func (p *Pool[T]) Get(n int) []T {
	capacity := Capacity(n)
	if first, ok := p.class(capacity).Get().(*T); ok {
		return unsafe.Slice(first, capacity)[:n]
	}
	return make([]T, n, capacity)
}

// Put takes back a slice from Get or Grow.
func (p *Pool[T]) Put(s []T) {
	if cap(s) > 0 {
		p.class(cap(s)).Put(unsafe.SliceData(s))
	}
}

// Grow returns s with a capacity of at least n, moving it if it has to.
func (p *Pool[T]) Grow(s []T, n int) []T {
	if n <= cap(s) {
		return s
	}
	grown := p.Get(n)[:len(s)]
	copy(grown, s)
	p.Put(s)
	return grown
}

func (p *Pool[T]) class(capacity int) *sync.Pool {
	return &p.classes[bits.TrailingZeros(uint(capacity))]
}
