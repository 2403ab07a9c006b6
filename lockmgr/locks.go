// Package lockmgr keeps the locks on one backing file: the mount's own, and those of its programs.
//
// All of them are OFD locks on one descriptor, where they would merge. So owners are arbitrated here,
// and the store is shown only their union. The lock bytes are laid out so that a flush never waits
// for a program, not even for its own:
//
//	0                          2^62 - 2^30      2^62                       2^63
//	| programs' locks, clamped | slots          | internal locks, at 2^62 + offset |
//
// A mount that has the file open for writing locks one slot, and an exclusive mount all but the first.
package lockmgr

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/stats"
	"sievefs/internal/store"
)

// Locks is the lock state of one backing file. It is safe for concurrent use.
type Locks struct {
	file   *store.File
	counts *stats.Set

	mu        sync.Mutex // held across calls on the store, none of which waits for a lock
	held      table
	mirror    *store.Descriptor // carries the union of held
	flocked   store.LockMode    // what flock(2) holds on the file's first descriptor
	unmatched bool              // an unlock failed, or the server may have forgotten: the mirror is in doubt
	changed   chan struct{}     // closed when held changes; nil while nobody waits
	waiting   map[owner]hold    // what blocked programs are asking for
	leases    uint64
	writing   presence
	standing  *time.Timer // set while there is a standing lock
	released  time.Time   // when the latest lease ended
	declined  time.Time   // when a standing lock could last not be had

	blocked atomic.Int32 // flushes that wait for a lock
}

// New returns the lock state of a file on which nothing is locked.
func New(file *store.File, counts *stats.Set) *Locks {
	return &Locks{file: file, counts: counts, mirror: file.Writer()}
}

// errHeldHere says that another owner on this mount is in the way.
var errHeldHere = errors.Join(errors.New("locked on this mount"), syscall.EAGAIN)

// setLocked locks, converts or unlocks h's range for h's owner, without waiting.
func (l *Locks) setLocked(h hold) error {
	if _, found := l.held.conflict(h); found {
		return errHeldHere
	}
	if err := l.repairLocked(); err != nil && h.mode != store.Unlocked { // h may lie within a lock that is in doubt
		return err
	}
	return l.replaceLocked(l.held.with(h), h.onStore())
}

// replaceLocked moves to a table that differs from the present one only within r.
// It fails only if a lock could not be had. A failed unlock is made up for later.
func (l *Locks) replaceLocked(next table, r extent.Range) error {
	repairErr := l.repairLocked()
	steps := changes(l.mirrored(l.held), l.mirrored(next), r)
	gains := slices.DeleteFunc(slices.Clone(steps), func(c change) bool { return c.to < c.from })
	if len(gains) > 0 && repairErr != nil {
		return repairErr
	}
	for i, c := range gains {
		if err := l.mirror.SetLock(c.Range, c.to); err != nil {
			for _, undo := range gains[:i] {
				l.weakenLocked(undo.Range, undo.from)
			}
			return err
		}
	}
	for _, c := range steps {
		if c.to < c.from {
			l.weakenLocked(c.Range, c.to)
		}
	}
	l.held = next
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
	return nil
}

// weakenLocked tries more than once, since other nodes wait for as long as the lock stays.
func (l *Locks) weakenLocked(r extent.Range, to store.LockMode) {
	const tries = 3
	for range tries {
		if l.mirror.SetLock(r, to) == nil {
			return
		}
	}
	l.unmatched = true
}

// mirrored returns the locks of t that the store sees as range locks.
func (l *Locks) mirrored(t table) table {
	return slices.DeleteFunc(slices.Clone(t), func(h hold) bool {
		if h.owner.kind == kindFlock {
			return !l.flockAsRangeLocked()
		}
		return h.owner.kind != kindRecord && !l.file.LocksReach
	})
}

// repairLocked sets the whole mirror anew, if it is in doubt or the file has a better descriptor for it.
// The new locks are taken before the old ones go, so that nobody gets in between.
func (l *Locks) repairLocked() error {
	old, next := l.mirror, l.file.Writer()
	if old == next && !l.unmatched {
		return nil
	}
	held := l.mirrored(l.held)
	moving := old != next && len(held) > 0
	if moving && !next.Readable { // its locks are all write locks, which the old ones would keep out
		_ = old.SetLock(extent.All, store.Unlocked)
	}
	for _, c := range changes(nil, held, extent.All) {
		if err := next.SetLock(c.Range, c.to); err != nil {
			return err
		}
	}
	l.mirror = next
	if moving {
		_ = old.SetLock(extent.All, store.Unlocked) // at worst they last until the file is closed
	}
	if l.unmatched {
		if err := l.unlockAllButLocked(held); err != nil {
			return err
		}
	}
	l.unmatched = false
	return nil
}

func (l *Locks) unlockAllButLocked(held table) error {
	everything := table{{Range: extent.All, owner: standingOwner, mode: store.WriteLock}}
	for _, c := range changes(held, everything, extent.All) {
		if c.from != store.Unlocked {
			continue
		}
		if err := l.mirror.SetLock(c.Range, store.Unlocked); err != nil {
			return err
		}
	}
	if l.flocked == store.Unlocked {
		return nil
	}
	return l.file.First().Flock(l.flocked) // where it is a range lock, it has just gone too
}

// Doubt has every lock set again before the next is taken: a restarted GlusterFS server forgets them silently.
func (l *Locks) Doubt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = l.held.with(hold{Range: extent.All, owner: standingOwner}) // the repair unlocks it
	l.unmatched = true
}

// Close drops every lock. Closing the file would too, but on GlusterFS only some milliseconds later.
func (l *Locks) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unmatched || len(l.mirrored(l.held)) > 0 {
		_ = l.mirror.SetLock(extent.All, store.Unlocked)
	}
	if l.standing != nil {
		l.standing.Stop()
	}
	l.held, l.standing = nil, nil
	_ = l.mirrorFlockLocked(nil)
}

// await calls try, with l.mu held, until it stops failing with EAGAIN or giveUp returns an error.
// It sleeps until the table changes if the obstacle is on this mount, and polls the store otherwise.
func (l *Locks) await(ctx context.Context, try func() error, giveUp func(waited time.Duration, cause error) error) error {
	const firstPause, longestPause = 200 * time.Microsecond, 20 * time.Millisecond
	began := time.Now()
	for {
		l.mu.Lock()
		err := try()
		if !errors.Is(err, syscall.EAGAIN) {
			l.mu.Unlock()
			return err
		}
		waited := time.Since(began)
		if err := giveUp(waited, err); err != nil {
			l.mu.Unlock()
			return err
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.mu.Unlock()

		var poll <-chan time.Time
		if !errors.Is(err, errHeldHere) {
			pause := min(firstPause+waited/8, longestPause)
			poll = time.After(pause/2 + rand.N(pause)) // out of step with the other nodes
		}
		select {
		case <-changed:
		case <-poll:
		case <-ctx.Done():
			return syscall.EINTR
		}
	}
}
