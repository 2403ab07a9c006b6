// Package sieve keeps what programs have written until it can go to the store in a few large calls.
// It knows nothing of FUSE.
//
// A file's content is three layers, the upper hiding the lower:
//
//	dirty      ....bb........dd..     takes the writes
//	in flight  aa......cc........     being flushed, or kept after a flush failed
//	store      oooooooooooooooooo     read through package cache
//
// A flush moves a batch from dirty to in flight, plans it (plan.go), and writes it under a lock
// (batch.go, steps.go). The bytes leave memory only when the server has them.
package sieve

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sievefs/cache"
	"sievefs/internal/budget"
	"sievefs/internal/extent"
	"sievefs/internal/options"
	"sievefs/internal/store"
)

// Sieve is what the files of a mount share. It is safe for concurrent use.
type Sieve struct {
	opts      options.Options
	memory    *budget.Budget
	scratch   *scratch
	cache     *cache.Cache
	pool      chunkPool
	relieving atomic.Bool

	mu    sync.Mutex
	files map[*File]struct{}
}

// New returns a sieve that holds at most opts.Memory bytes, for a store with the given block size.
func New(opts options.Options, blockSize int64) *Sieve {
	opts = withDefaults(opts, blockSize)
	scratch := newScratch(opts)
	memory := budget.New(opts.Memory - scratch.size)
	return &Sieve{opts: opts, memory: memory, scratch: scratch, cache: cache.New(opts, memory), files: map[*File]struct{}{}}
}

// withDefaults chooses the sizes that the user has left open, and fits all of them to the budget.
func withDefaults(o options.Options, blockSize int64) options.Options {
	const (
		window     = 2 << 20   // half of it is as fast on GlusterFS, with twice the calls
		readWindow = 1 << 20   // eight of GlusterFS's largest requests
		maxGap     = 128 << 10 // a longer hole stays a hole
		cycle      = 4 << 20
		queueDepth = 64
	)
	pages := func(n, most int64) int64 { return max(store.PageSize, extent.RoundDown(min(n, most), store.PageSize)) }
	o.Align = pages(cmp.Or(o.Align, min(blockSize, cmp.Or(o.Window, blockSize))), o.Memory/8)
	o.Window = max(o.Align, extent.RoundDown(min(cmp.Or(o.Window, window), o.Memory/8), o.Align))
	o.ReadWindow = pages(cmp.Or(o.ReadWindow, readWindow), o.Memory/16)
	o.Cycle = pages(cmp.Or(o.Cycle, cycle), o.Memory)
	o.MaxGap = cmp.Or(o.MaxGap, maxGap)
	o.QueueDepth = cmp.Or(o.QueueDepth, queueDepth)
	return o
}

// Options returns the options in force, with none left at zero.
func (s *Sieve) Options() options.Options { return s.opts }

// MemoryUsed returns how much of the budget holds data.
func (s *Sieve) MemoryUsed() int64 { return s.memory.Used() }

// relieve starts flushing the files that hold more than their share, once the budget is three quarters full.
func (s *Sieve) relieve() {
	const rest = 10 * time.Millisecond // looking at every file is too slow to do on each write
	if s.memory.Free() > s.memory.Used()/3 || s.relieving.Swap(true) {
		return
	}
	time.AfterFunc(rest, func() {
		defer s.relieving.Store(false)
		s.mu.Lock()
		files := slices.Collect(maps.Keys(s.files))
		s.mu.Unlock()
		for _, f := range files {
			f.flushIfHolding(s.memory.Used() / int64(2*len(files)))
		}
	})
}
