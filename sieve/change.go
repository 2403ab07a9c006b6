package sieve

import (
	"context"
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/store"
)

// Truncate calls truncate, which sets the backing file's size, and then forgets the buffered bytes past it.
// It does not need a flush to succeed first, so it can free a full disk.
func (f *File) Truncate(ctx context.Context, size int64, truncate func() error) error {
	return f.inTurn(ctx, func() error {
		if f.hasAppends() {
			if err := f.drain(ctx, extent.All); interrupted(err) || err != nil && !f.cutsAllAppends(size) {
				return err
			}
		}
		f.delivered.Store(min(f.delivered.Load(), size))
		if err := f.underLease(ctx, extent.All, truncate); err != nil {
			return err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.truncateLocked(&f.dirty, size)
		f.truncateLocked(&f.inFlight, size)
		f.removeAppendsLocked(f.appends.bytes)
		f.alone.dataEnd = min(f.alone.dataEnd, size)
		f.pace.restart()
		f.times.shown, f.times.written = false, time.Now()
		if f.bufferedLocked() == 0 {
			f.trouble.standing = nil
		}
		return nil
	})
}

// cutsAllAppends reports whether appends that could not be flushed would all lie past size.
func (f *File) cutsAllAppends(size int64) bool {
	st, err := f.Store.Stat(store.Fresh)
	f.mu.Lock()
	defer f.mu.Unlock()
	return err == nil && size <= max(int64(st.Size), f.endLocked())
}

// CopyInto flushes, and then calls copyBytes, which has the store itself put data within r.
func (f *File) CopyInto(ctx context.Context, r extent.Range, copyBytes func() error) error {
	return f.Allocate(ctx, r, func() error {
		f.mayHoldData(r.End)
		return copyBytes()
	})
}

// Allocate flushes, and then calls change, which may turn bytes within r into zeros.
func (f *File) Allocate(ctx context.Context, r extent.Range, change func() error) error {
	return f.afterFlush(ctx, func() error {
		f.mu.Lock()
		f.times.shown = false
		f.mu.Unlock()
		return f.underLease(ctx, r, change)
	})
}

// underLease keeps other mounts from a read-modify-write of r, which would undo the change.
func (f *File) underLease(ctx context.Context, r extent.Range, change func() error) error {
	return f.persist(func(int) error {
		if err := f.checkUnchanged(); err != nil {
			return err
		}
		lease, err := f.Locks.Lease(ctx, r, store.ReadLock)
		if err != nil {
			return err
		}
		defer f.restamp()
		defer lease.Release()
		defer f.clean.Invalidate(r)
		return change()
	})
}

// SetAttributes flushes, and then calls set. A later flush would undo the times and the set-id bits.
func (f *File) SetAttributes(ctx context.Context, set func() error) error {
	return f.afterFlush(ctx, func() error {
		if f.Store.Writer().Writable && f.checkUnchanged() != nil {
			return set() // a new stamp would hide the outsider's change
		}
		before := f.Times()
		defer func() {
			f.restamp()
			f.mu.Lock()
			defer f.mu.Unlock()
			f.times.shown = before.shown && before.Settled.Mtime == f.times.Settled.Mtime
			f.times.ownCtime = true
		}()
		return set()
	})
}
