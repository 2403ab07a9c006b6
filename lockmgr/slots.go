package lockmgr

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/store"
)

// presence is what the slots should say about this mount.
type presence int

const (
	absent      presence = iota
	unannounced          // writing, but an outsider's lock or an error has kept it from its slot so far
	announced
)

// ErrBusy says that exclusive mode, here or on another mount, forbids writing the file now.
var ErrBusy = fmt.Errorf("another mount has the file open for writing, and one of the two is exclusive: %w", syscall.EBUSY)

// releaseLag is how long another mount may keep its slot after close has returned there:
// the kernel reports the last close to a daemon in the background.
const releaseLag = 250 * time.Millisecond

// BeginWriting tells other mounts that this one has the file open for writing, or returns ErrBusy.
// For a file that it has just created, the same call takes a standing lock.
func (l *Locks) BeginWriting(ctx context.Context, exclusive, created bool) error {
	err := l.await(ctx, func() error {
		claim := slotHold(exclusive)
		if created && l.standing == nil && l.standLocked(l.held.with(claim), claim.Start, claim.mode) == nil {
			l.writing = announced
			return nil
		}
		if exclusive {
			return l.takeLocked(claim)
		}
		l.writing = max(l.writing, unannounced)
		err := l.claimSlotLocked()
		if errors.Is(err, ErrBusy) {
			return store.ErrLocked
		}
		return nil // the first flush tries again, and can wait or fail
	}, func(waited time.Duration, _ error) error {
		if waited > releaseLag {
			return ErrBusy
		}
		return nil
	})
	if err != nil {
		l.EndWriting()
	}
	return err
}

// EndWriting undoes BeginWriting.
func (l *Locks) EndWriting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writing = absent
	l.dropLocked(func(h hold) bool { return h.owner.kind == kindSlot || h.owner == standingOwner })
}

// slotHold returns what a mount locks. A shared mount's slot is a read lock where the descriptor allows,
// so that it can lie under an outsider's shared flock, and is chosen at random for where it does not.
func slotHold(exclusive bool) hold {
	if exclusive {
		return hold{Range: extent.Range{Start: probeSlot.End, End: slots.End}, owner: owner{kind: kindSlot}, mode: store.WriteLock}
	}
	return hold{Range: extent.At(probeSlot.End+rand.Int64N(slotCount-1), 1), owner: owner{kind: kindSlot}, mode: store.ReadLock}
}

// claimSlotLocked takes a shared mount's slot, if one is due.
func (l *Locks) claimSlotLocked() error {
	if l.writing != unannounced {
		return nil
	}
	slot := slotHold(false)
	err := l.takeLocked(slot)
	if errors.Is(err, store.ErrLocked) && !l.outsiderCoversLocked(slot.Range) {
		if err = l.takeLocked(slot); errors.Is(err, store.ErrLocked) { // the outsider may just have left
			return ErrBusy
		}
	}
	return err
}

func (l *Locks) takeLocked(slot hold) error {
	err := l.setLocked(slot)
	if err == nil {
		l.writing = announced
	}
	return err
}

// PeerWriting reports whether another mount has the file open for writing.
func (l *Locks) PeerWriting() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.peerWritingLocked()
}

func (l *Locks) peerWritingLocked() bool {
	held, mode, err := l.mirror.TestLock(slots, store.WriteLock)
	if err == nil && mode == store.Unlocked {
		return l.hiddenReaderLocked(slotHold(true).Range)
	}
	return err == nil && held.Start >= MaxSize
}

// hiddenReaderLocked finds another node's read lock on r where TestLock cannot, by trying for a write lock.
func (l *Locks) hiddenReaderLocked(r extent.Range) bool {
	if !l.file.HidesReaders {
		return false
	}
	before := l.held
	err := l.replaceLocked(append(slices.Clone(before), hold{Range: r, owner: owner{kind: kindSlot}, mode: store.WriteLock}), r)
	if err == nil {
		_ = l.replaceLocked(before, r) // only taking a lock can fail
	}
	return errors.Is(err, store.ErrLocked)
}
