package store

import (
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"sievefs/internal/extent"
)

// LockMode is the strength of a lock. A stronger one compares greater.
type LockMode int

// The lock modes.
const (
	Unlocked LockMode = iota
	ReadLock
	WriteLock
)

// ErrLocked says that someone else holds a lock in the way.
var ErrLocked = fmt.Errorf("locked elsewhere: %w", unix.EAGAIN)

// Type returns the mode as fcntl spells it.
func (m LockMode) Type() int16 { return [...]int16{unix.F_UNLCK, unix.F_RDLCK, unix.F_WRLCK}[m] }

// LockModeOf is the inverse of Type.
func LockModeOf(lockType int16) LockMode {
	switch lockType {
	case unix.F_RDLCK:
		return ReadLock
	case unix.F_WRLCK:
		return WriteLock
	}
	return Unlocked
}

// SetLock changes the descriptor's OFD lock on r. It never waits: on NFS a waiting call reports false
// deadlocks and can oversleep by 30 s. A read lock needs a readable descriptor, so others take a write lock.
func (d *Descriptor) SetLock(r extent.Range, mode LockMode) error {
	if mode == ReadLock && !d.Readable {
		mode = WriteLock
	}
	lock := flockOf(r, mode)
	return d.lockCall(func() error { return unix.FcntlFlock(uintptr(d.fd), unix.F_OFD_SETLK, &lock) })
}

// TestLock returns a lock of someone else's that SetLock would meet, or Unlocked.
func (d *Descriptor) TestLock(r extent.Range, mode LockMode) (extent.Range, LockMode, error) {
	found := unix.Flock_t{Type: unix.F_UNLCK}
	err := d.lockCall(func() error {
		lock := flockOf(r, mode)
		err := unix.FcntlFlock(uintptr(d.fd), unix.F_OFD_GETLK, &lock)
		if err == nil {
			found = lock
		}
		return err
	})
	held := extent.Range{Start: found.Start, End: found.Start + found.Len}
	if found.Len == 0 || held.End < 0 {
		held.End = math.MaxInt64
	}
	return held, LockModeOf(found.Type), err
}

// Flock changes the descriptor's flock(2) lock, without waiting.
func (d *Descriptor) Flock(mode LockMode) error {
	how := [...]int{unix.LOCK_UN, unix.LOCK_SH, unix.LOCK_EX}[mode]
	return d.lockCall(func() error { return unix.Flock(d.fd, how|unix.LOCK_NB) })
}

// lockCall succeeds on a store that has no locks at all, and from then on Coordinates says so.
// ENOLCK is not that: it is what a lock server's outage looks like.
func (d *Descriptor) lockCall(call func() error) error {
	if !d.file.HasLocks() {
		return nil
	}
	err := Retry(call)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EACCES):
		return ErrLocked
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EOPNOTSUPP):
		d.file.foundLockless()
		return nil
	}
	return fmt.Errorf("lock: %w", err)
}

func flockOf(r extent.Range, mode LockMode) unix.Flock_t {
	lock := unix.Flock_t{Type: mode.Type(), Start: r.Start, Len: r.Len()}
	if r.End == math.MaxInt64 {
		lock.Len = 0
	}
	return lock
}
