package sieve

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"sievefs/internal/budget"
	"sievefs/internal/options"
)

// scratch is the part of the budget set aside for assembling spans, so that a full budget can still drain.
type scratch struct {
	size    int64
	free    *semaphore.Weighted
	buffers budget.Pool[byte]
}

func newScratch(o options.Options) *scratch {
	const spans = 8
	one := int64(budget.Capacity(int(o.Window)))
	size := max(one, min(spans*one, o.Memory/4))
	return &scratch{size: size, free: semaphore.NewWeighted(size)}
}

// take returns between one and most page-aligned buffers of n bytes. It returns none if it would have
// to wait long: those in use may belong to files that have stalled, and exact extents need none.
func (s *scratch) take(most int, n int64) (buffers [][]byte) {
	const patience = time.Second
	each := int64(budget.Capacity(int(n)))
	if !s.free.TryAcquire(each) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if s.free.Acquire(ctx, each) != nil {
			return nil
		}
	}
	for {
		buffers = append(buffers, s.buffers.Get(int(n)))
		if len(buffers) == most || !s.free.TryAcquire(each) {
			return buffers
		}
	}
}

func (s *scratch) giveBack(buffers [][]byte) {
	for _, b := range buffers {
		s.buffers.Put(b)
		s.free.Release(int64(cap(b)))
	}
}
