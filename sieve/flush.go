package sieve

import (
	"context"
	"errors"
	"syscall"
	"time"

	"sievefs/internal/extent"
)

// Flush returns once the server has everything that was written before the call.
// ctx can end only a wait for someone else's lock; the data is then kept.
func (f *File) Flush(ctx context.Context) error {
	f.mu.Lock()
	clean := f.bufferedLocked() == 0
	if clean {
		f.pace.restart()
	}
	f.mu.Unlock()
	if clean {
		return nil
	}
	return f.afterFlush(ctx, func() error { return nil })
}

// Sync is Flush, and makes the file durable too.
func (f *File) Sync(ctx context.Context, dataOnly bool) error {
	// A store reports a failed write once. Outside the turn, this sync could take another batch's error.
	return f.inTurn(ctx, func() error {
		f.sync = &syncing{dataOnly: dataOnly}
		defer func() { f.sync = nil }()
		if err := f.drainAll(ctx); err != nil || f.sync.done {
			return err
		}
		return f.syncStore(dataOnly)
	})
}

// syncStore passes a failure on to every writer, since the store reports it only once. The caller has the turn.
func (f *File) syncStore(dataOnly bool) error {
	err := f.Store.Writer().Sync(dataOnly)
	if f.Store.Dead(err) { // for the next sync: this one cannot vouch for what the old server was given
		f.reconnect()
	}
	if err != nil {
		f.reportFailure(err)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.trouble.record(err)
	}
	return err
}

// syncing lets the last batch before a sync deliver its writes with that very sync.
type syncing struct{ dataOnly, done bool }

// deliver returns once the server has what was written to the file's own descriptor.
func (f *File) deliver() error {
	f.mu.Lock()
	last := f.dirty.empty() && f.appends.bytes == 0
	f.mu.Unlock()
	if f.sync == nil {
		return f.Store.Writer().Deliver()
	}
	if f.sync.done = last; last {
		return f.Store.Writer().Sync(f.sync.dataOnly)
	}
	return f.Store.Writer().Deliver()
}

// afterFlush calls fn with nothing older buffered, and with no flush under way.
func (f *File) afterFlush(ctx context.Context, fn func() error) error {
	return f.inTurn(ctx, func() error {
		if err := f.drainAll(ctx); err != nil {
			return err
		}
		return fn()
	})
}

func (f *File) drainAll(ctx context.Context) error {
	err := f.drain(ctx, extent.All)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pace.restart()
	return err
}

// inTurn calls fn while no other change to the store is under way.
func (f *File) inTurn(ctx context.Context, fn func() error) error {
	const recheck = 50 * time.Millisecond
	interrupt := ctx.Done()
	var later <-chan time.Time
	for {
		select {
		case f.turn <- struct{}{}:
			defer func() { <-f.turn }()
			return fn()
		case <-interrupt:
		case <-later:
		}
		if f.Locks.Blocked() {
			return syscall.EINTR
		}
		interrupt, later = nil, time.After(recheck)
	}
}

// drain flushes what is dirty within r, lowest offsets first so that a sequential file grows in order.
// Draining everything includes the appends. The caller has the turn.
func (f *File) drain(ctx context.Context, r extent.Range) error {
	err := f.drainPlaced(ctx, r)
	if err == nil && r == extent.All && f.hasAppends() {
		// Now that appends are queued no other write gets in, so this leaves nothing that they must follow.
		if err = f.drainPlaced(ctx, r); err == nil {
			err = f.drainAppends(ctx)
		}
	}
	f.noteOutcome(err)
	return err
}

func (f *File) drainPlaced(ctx context.Context, r extent.Range) error {
	// A batch is small enough that peers soon get the lock, and writers their memory.
	const batchChunks, batchWindows = 1024, 4
	f.mu.Lock()
	r = r.Intersect(f.dirty.span()) // a busy writer must not keep the flush going for ever
	f.mu.Unlock()
	for {
		f.mu.Lock()
		if f.inFlight.empty() {
			r = f.dirty.moveTo(&f.inFlight, r, batchChunks, batchWindows*f.sieve.opts.Window)
		}
		f.mu.Unlock()
		if f.inFlight.empty() {
			return nil
		}
		if err := f.land(ctx, &f.inFlight); err != nil {
			return err
		}
		f.mu.Lock()
		f.truncateLocked(&f.inFlight, 0)
		f.mu.Unlock()
	}
}

// land gets a layer onto the server. Each attempt starts again from the lock, so repeating one is safe.
func (f *File) land(ctx context.Context, data *layer) error {
	defer f.clean.Invalidate(data.span())
	return f.persist(func(attempt int) error {
		// A store that is always slow would never pass the check for pauses. Exact extents are safe enough without it.
		const checkedAttempts = 2
		b := batch{File: f, data: data, wary: attempt < checkedAttempts}
		return b.run(ctx)
	})
}

func interrupted(err error) bool { return errors.Is(err, syscall.EINTR) }
