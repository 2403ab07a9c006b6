package lockmgr

import (
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/store"
)

// A standing lock covers all of the internal bytes for a moment, so that leases within it cost no call.
// It serves a small file from its creation to its close, and a program that syncs after every write.
// It is never prolonged, and not taken while a peer is writing, so a peer waits for it at most once.
const standsFor = 40 * time.Millisecond

var standingOwner = owner{kind: kindStanding}

// standLocked takes the standing lock from the byte at start on, together with what else is in with.
func (l *Locks) standLocked(with table, start int64, mode store.LockMode) error {
	everything := extent.Range{Start: start, End: extent.All.End}
	err := l.replaceLocked(with.with(hold{Range: everything, owner: standingOwner, mode: mode}), everything)
	if err == nil {
		l.standing = time.AfterFunc(standsFor, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.standing = nil
			l.dropLocked(func(h hold) bool { return h.owner == standingOwner })
		})
	}
	return err
}

// standIfBusyLocked is called before a shared lease.
func (l *Locks) standIfBusyLocked() {
	const inQuickSuccession = standsFor / 8
	if l.standing != nil || l.writing != announced || time.Since(l.released) > inQuickSuccession || time.Since(l.declined) < standsFor {
		return
	}
	if l.peerWritingLocked() || l.standLocked(l.held, shadowBase, store.ReadLock) != nil {
		l.declined = time.Now()
	}
}
