package lockmgr

import (
	"context"
	"errors"
	"math"
	"slices"
	"syscall"
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/store"
)

// Lock is a program's lock, or its request for one.
type Lock struct {
	extent.Range
	Mode   store.LockMode
	Flock  bool   // flock(2), which on this mount is independent of fcntl, as on a local disk
	Owner  uint64 // a process for fcntl locks, an open file for OFD locks and flock
	Handle uint64
	PID    uint32
}

func (k Lock) hold() hold {
	h := hold{Range: k.Range, owner: owner{kindRecord, k.Owner}, mode: k.Mode, handle: k.Handle, pid: k.PID}
	if k.Flock {
		h.Range, h.owner.kind = extent.All, kindFlock
	}
	return h
}

// Set takes, converts or drops a program's lock. Unless it may wait, it returns EAGAIN if the lock is taken.
func (l *Locks) Set(ctx context.Context, k Lock, wait bool) error {
	h := k.hold()
	defer l.stopWaiting(h.owner)
	lastTry := false
	return l.await(ctx, func() error {
		if k.Flock {
			return l.flockLocked(h)
		}
		return l.setLocked(h)
	}, func(waited time.Duration, cause error) error {
		heldHere := errors.Is(cause, errHeldHere)
		switch {
		case wait && heldHere && !k.Flock:
			return l.startWaitingLocked(h)
		case wait, !heldHere && l.passingLocked(h, waited, &lastTry):
			return nil
		}
		return syscall.EAGAIN
	})
}

// passingLocked reports whether what keeps h out on the store is about to go by itself: the lock of a
// file that another node has just closed, or the courtesy lock of a flush, which no program can know of.
func (l *Locks) passingLocked(h hold, waited time.Duration, lastTry *bool) bool {
	const closeLag, longestFlush = 5 * time.Millisecond, 5 * time.Second
	if waited < closeLag {
		return l.file.Remote || h.owner.kind == kindFlock
	}
	if waited > longestFlush || h.mode != store.WriteLock {
		return false
	}
	held, mode, err := l.mirror.TestLock(shadow(h.onStore()), store.ReadLock)
	if err == nil && mode == store.WriteLock && held.Start > MaxSize {
		*lastTry = false
		return true
	}
	*lastTry = !*lastTry // a flush may have ended between the try and the test
	return *lastTry
}

// startWaitingLocked returns EDEADLK if h's owner would wait, through others, for itself.
func (l *Locks) startWaitingLocked(h hold) error {
	wanted := h
	for range len(l.waiting) + 1 {
		blocker, blocked := l.held.conflict(wanted)
		if blocked && blocker.owner == h.owner {
			return syscall.EDEADLK
		}
		var waits bool
		if wanted, waits = l.waiting[blocker.owner]; !blocked || !waits {
			break
		}
	}
	if l.waiting == nil {
		l.waiting = map[owner]hold{}
	}
	l.waiting[h.owner] = h
	return nil
}

func (l *Locks) stopWaiting(o owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.waiting, o)
}

// flockLocked converts a lock by dropping it first, as the kernel does, so that two readers can both upgrade.
func (l *Locks) flockLocked(h hold) error {
	if h.mode != store.ReadLock {
		l.dropLocked(func(old hold) bool { return old.owner == h.owner && old.mode != h.mode })
	}
	if _, found := l.held.conflict(h); found {
		return errHeldHere
	}
	next := l.held.with(h)
	if err := l.mirrorFlockLocked(next); err != nil {
		return err
	}
	return l.replaceLocked(next, h.onStore())
}

// flockAsRangeLocked reports whether flock is shown to the store as a clamped range lock.
// Passed on as it is, it would cover the internal locks there.
func (l *Locks) flockAsRangeLocked() bool {
	return l.file.FlockIsRange && l.flocked == store.Unlocked
}

// mirrorFlockLocked has flock(2) hold what t needs and a range lock cannot stand for:
// anything where the two are independent, and a write lock on a file that is open only for reading.
func (l *Locks) mirrorFlockLocked(t table) error {
	mode := store.Unlocked
	for _, h := range t {
		if h.owner.kind == kindFlock {
			mode = max(mode, h.mode)
		}
	}
	if mode == l.flocked || l.flockAsRangeLocked() && (mode < store.WriteLock || l.file.Writer().Writable) {
		return nil
	}
	err := l.file.First().Flock(mode)
	if err == nil || mode == store.Unlocked {
		l.flocked = mode
		l.unmatched = l.unmatched || l.file.FlockIsRange && mode == store.Unlocked // it took the range locks with it
	}
	return err
}

// Test returns a lock that keeps k out. Its Mode is Unlocked if there is none.
func (l *Locks) Test(k Lock) (Lock, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, found := l.held.conflict(k.hold()); found {
		return Lock{Range: other.Range, Mode: other.mode, PID: other.pid}, nil
	}
	held, mode, err := l.mirror.TestLock(clamp(k.Range), k.Mode)
	if held.End >= MaxSize {
		held.End = math.MaxInt64
	}
	return Lock{Range: held, Mode: mode}, err
}

// Selector picks the locks that a close releases.
type Selector func(hold) bool

// OwnedBy selects a process's fcntl locks, which go when it closes any descriptor of the file.
func OwnedBy(process uint64) Selector {
	return func(h hold) bool { return h.owner == owner{kindRecord, process} }
}

// TakenThrough selects the locks that go with the last descriptor of an open file.
func TakenThrough(handle uint64) Selector {
	return func(h hold) bool { return h.handle == handle }
}

// Holds reports whether any lock is selected.
func (l *Locks) Holds(s Selector) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.held, s)
}

// Drop releases the selected locks.
func (l *Locks) Drop(s Selector) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropLocked(s)
}

// Weakens reports whether k gives up any of its owner's locks, or may.
func (l *Locks) Weakens(k Lock) bool {
	h := k.hold()
	return l.Holds(func(old hold) bool {
		return old.owner == h.owner && old.Overlaps(h.Range) && (h.mode < old.mode || k.Flock && h.mode != old.mode)
	})
}
