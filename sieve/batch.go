package sieve

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/internal/store"
	"sievefs/lockmgr"
)

// batch is one attempt to get a layer onto the server, under one lock.
type batch struct {
	*File
	data *layer
	wary bool // start again after a pause; without it no gap is written

	steps   []step
	scratch [][]byte // one for each lane, if any step has gaps
	lease   *lockmgr.Lease

	calls, moved atomic.Int64
	streamer     atomic.Pointer[store.Descriptor] // set once a write has gone past the page cache
}

// A file's lanes work through its steps side by side. Two spans are enough to read one while writing the other.
const (
	exactLanes = 4
	spanLanes  = 2
)

func (b *batch) run(ctx context.Context) error {
	if err := b.checkUnchanged(); err != nil {
		return err
	}
	if err := b.prepare(ctx); err != nil {
		return err
	}
	b.mayHoldData(b.data.span().End)
	defer b.restamp()
	defer b.sieve.scratch.giveBack(b.scratch)
	defer b.lease.Release()

	began := time.Now()
	err := b.runLanes()
	// Even after a failure nothing may linger in the client, to land once the lock is gone.
	if streamer := b.streamer.Load(); streamer != nil {
		err = errors.Join(err, streamer.Deliver())
	}
	if err = errors.Join(err, b.deliver()); err != nil {
		return err
	}
	b.delivered.Store(max(b.delivered.Load(), b.data.span().End))
	if b.sync == nil { // the time that a disk takes is no part of what a plan can save
		b.observe(time.Since(began))
	}
	return b.checkLease()
}

func (b *batch) observe(took time.Duration) {
	if b.scratch == nil {
		b.Store.Costs.ObserveSmallWrites(b.calls.Load(), b.moved.Load(), took)
	}
	b.Store.Costs.ObserveTransfers(b.calls.Load(), b.moved.Load(), took)
}

// prepare plans the batch and takes its lock. It falls back to exact extents when anything
// that gaps need is missing.
func (b *batch) prepare(ctx context.Context) (err error) {
	b.steps = plan(b.data.extents(extent.All), b.rules())
	detour, err := b.prepareGaps(ctx)
	b.mu.Lock()
	if detour != "" || b.detour != stats.DetourMemory {
		b.detour = detour
	}
	b.mu.Unlock()
	if err != nil || b.lease != nil {
		return err
	}
	if detour != "" {
		b.steps = plan(b.data.extents(extent.All), rules{})
	}
	mode := store.ReadLock
	if b.sieve.opts.Mode == options.ModeAtomic {
		mode = store.WriteLock
	}
	b.lease, err = b.Locks.Lease(ctx, b.data.span(), mode)
	return err
}

func (b *batch) rules() rules {
	if rewrites, _ := b.Store.RewritesGaps(); !rewrites || !b.wary {
		return rules{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	opts := b.sieve.opts
	return rules{
		window: opts.Window, maxGap: opts.MaxGap,
		callBytes: b.Store.Costs.BytesPerWrite(), regardless: opts.SieveWrites == options.SieveAlways,
		zerosKnown: b.alone.valid, zerosFrom: b.alone.dataEnd,
	}
}

// prepareGaps gets the lease and buffers for the steps with gaps, if there are any, or says what prevents it.
func (b *batch) prepareGaps(ctx context.Context) (stats.Detour, error) {
	var longest int64
	var spans, extents int
	var reads bool
	for _, s := range b.steps {
		if s.method != exact {
			longest = max(longest, s.Aligned(store.PageSize).Len())
			spans, extents, reads = spans+1, extents+s.extents, reads || s.method == modify
		}
	}
	switch {
	case spans == 0:
		return "", nil
	case reads && b.Store.Direct() == nil:
		return stats.DetourNoDirectIO, nil
	case !b.exclusive() && !b.undisturbed(time.Duration(extents)*b.Store.Costs.WriteCall()):
		return stats.DetourOutsideWriter, nil
	}
	buffers := b.sieve.scratch.take(min(spans, spanLanes), longest)
	if buffers == nil {
		return stats.DetourMemory, nil
	}
	lease, err := b.Locks.LeaseGaps(ctx, b.data.span())
	if err == nil && (b.exclusive() || b.Store.Coordinates()) { // the store may only now have said that it has no locks
		b.lease, b.scratch = lease, buffers
		return "", nil
	}
	b.sieve.scratch.giveBack(buffers)
	if err == nil {
		lease.Release()
	} else if !errors.Is(err, lockmgr.ErrContended) {
		return "", err
	}
	return stats.DetourForeignLock, nil
}
