package creds

import (
	"sync"

	"golang.org/x/sys/unix"
)

// Umask lends the process's umask to one value at a time. The store has to apply a caller's umask
// itself, since only it knows whether a default ACL overrides it. A process needs only one Umask.
type Umask struct {
	mu      sync.RWMutex
	mask    uint32
	applied bool
}

// Do calls fn under mask. Calls with the same mask run at the same time.
func (u *Umask) Do(mask uint32, fn func() error) error {
	u.mu.RLock()
	for !u.applied || u.mask != mask {
		u.mu.RUnlock()
		u.mu.Lock()
		unix.Umask(int(mask))
		u.mask, u.applied = mask, true
		u.mu.Unlock()
		u.mu.RLock()
	}
	defer u.mu.RUnlock()
	return fn()
}
