package lockmgr

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/stats"
	"sievefs/internal/store"
)

// Lease is an internal lock, under which the mount changes bytes of the file.
type Lease struct {
	locks     *Locks
	id        uint64
	began     time.Time
	heartbeat atomic.Int64 // the time of the last sign of life, from began
	paused    atomic.Bool
}

var (
	// ErrContended says that gaps cannot be rewritten now, because of a lock that is not a flush's.
	ErrContended = errors.New("a program elsewhere has the range locked")
	// ErrDoubtful says that the server may have restarted, and forgotten the lease, since it was taken.
	ErrDoubtful = errors.New("the store paused while a lock was held")
)

// Lease waits for an internal lock on r. Writers of exact extents, and atomic readers, share a ReadLock.
func (l *Locks) Lease(ctx context.Context, r extent.Range, mode store.LockMode) (*Lease, error) {
	return l.lease(ctx, r, mode, func(time.Duration, error) error { return nil })
}

// LeaseGaps takes what a read-modify-write of r needs: the internal write lock, and a read lock on the
// real bytes, which programs that lock on the store itself respect. It waits only for other flushes.
func (l *Locks) LeaseGaps(ctx context.Context, r extent.Range) (*Lease, error) {
	const typicalFlush, longestFlush = 10 * time.Millisecond, 2 * time.Second
	lease, err := l.lease(ctx, r, store.WriteLock, func(waited time.Duration, _ error) error {
		if waited > longestFlush || waited > typicalFlush && l.outsiderCoversLocked(shadow(r)) {
			return ErrContended
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	err = l.setLocked(hold{Range: r, owner: owner{kindCourtesy, lease.id}, mode: store.ReadLock})
	l.mu.Unlock()
	if err != nil {
		lease.Release()
		if errors.Is(err, store.ErrLocked) {
			err = ErrContended
		}
		return nil, err
	}
	return lease, nil
}

func (l *Locks) lease(ctx context.Context, r extent.Range, mode store.LockMode, giveUp func(time.Duration, error) error) (*Lease, error) {
	lease := &Lease{locks: l}
	began, blocked := time.Now(), false
	err := l.await(ctx, func() error {
		if err := l.claimSlotLocked(); err != nil {
			return err
		}
		if mode == store.ReadLock {
			l.standIfBusyLocked()
		}
		l.leases++
		lease.id, lease.began = l.leases, time.Now()
		return l.setLocked(hold{Range: shadow(r), owner: owner{kindInternal, lease.id}, mode: mode})
	}, func(waited time.Duration, cause error) error {
		if !blocked {
			blocked = true
			l.blocked.Add(1)
		}
		return giveUp(waited, cause)
	})
	if blocked {
		l.blocked.Add(-1)
	}
	took := time.Since(began)
	l.counts.Observe(stats.PhaseLock, took)
	l.counts.Add(stats.LockWaitNanos, int64(took))
	if err != nil {
		return nil, err
	}
	return lease, nil
}

// Blocked reports whether a flush is waiting for someone else's lock, which can take for ever.
func (l *Locks) Blocked() bool { return l.blocked.Load() > 0 }

// outsiderCoversLocked reports whether r, among the mounts' own bytes, is under a program's whole-file lock.
func (l *Locks) outsiderCoversLocked(r extent.Range) bool {
	held, mode, err := l.mirror.TestLock(r, store.WriteLock)
	if err == nil && mode == store.Unlocked {
		return l.hiddenReaderLocked(probeSlot)
	}
	return err == nil && held.Start < MaxSize
}

// Check records a sign of life, and returns ErrDoubtful if there was ever none for long.
// A server cannot restart between two calls that succeed in quick succession.
func (le *Lease) Check() error {
	const quickestRestart = time.Second
	now := time.Since(le.began)
	if now-time.Duration(le.heartbeat.Swap(int64(now))) > quickestRestart {
		le.paused.Store(true)
	}
	if le.paused.Load() && le.locks.file.ForgetsLocks && le.locks.file.Coordinates() {
		return ErrDoubtful
	}
	return nil
}

// Release unlocks. Whatever was written under the lease must have reached the server.
func (le *Lease) Release() {
	l := le.locks
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = time.Now()
	// The courtesy lock goes first: programs elsewhere wait it out only while they see the internal one.
	for _, k := range []kind{kindCourtesy, kindInternal} {
		l.dropLocked(func(h hold) bool { return h.owner == owner{k, le.id} })
	}
}

// dropLocked releases the locks that match.
func (l *Locks) dropLocked(match func(hold) bool) {
	var where extent.Range
	for _, h := range l.held {
		if match(h) {
			where = where.Hull(h.onStore())
		}
	}
	if where.Empty() {
		return
	}
	next := slices.DeleteFunc(slices.Clone(l.held), match)
	_ = l.replaceLocked(next, where) // only taking a lock can fail
	_ = l.mirrorFlockLocked(next)
}
