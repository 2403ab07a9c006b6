package fs

import (
	"errors"
	"sync"
	"time"
)

// retries knows the callers whose request has met a moved node. The kernel looks the path up again and
// repeats the call, but only once, so the second attempt must not be overtaken by the next rename.
type retries struct {
	mu      sync.Mutex
	callers map[uint32]*retry
}

type retry struct {
	node   *node // that the caller has looked up since
	expiry *time.Timer
	over   chan struct{}
}

// retryTakes is ample for a caller to come back. Some never do, as when all that they wanted was attributes.
const retryTakes = 250 * time.Millisecond

// note begins a caller's retry if err calls for one, and returns err.
func (r *retries) note(pid uint32, err error) error {
	if errors.Is(err, errMoved) {
		r.expect(pid, nil)
	}
	return err
}

func (r *retries) retrying(pid uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.callers[pid] != nil
}

// expect makes a rename onto n, or its removal, wait for the caller's repeated call.
func (r *retries) expect(pid uint32, n *node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endLocked(pid)
	next := &retry{node: n, over: make(chan struct{})}
	next.expiry = time.AfterFunc(retryTakes, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.callers[pid] == next {
			r.endLocked(pid)
		}
	})
	if r.callers == nil {
		r.callers = map[uint32]*retry{}
	}
	r.callers[pid] = next
}

// end follows the repeated call.
func (r *retries) end(pid uint32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endLocked(pid)
}

func (r *retries) endLocked(pid uint32) {
	if old := r.callers[pid]; old != nil {
		old.expiry.Stop()
		close(old.over)
		delete(r.callers, pid)
	}
}

// await waits for the callers that are expected at n. The one that is renaming is evidently done.
func (r *retries) await(renamer uint32, n *node) {
	var waits []chan struct{}
	r.mu.Lock()
	for pid, c := range r.callers {
		if n != nil && c.node == n && pid != renamer {
			waits = append(waits, c.over)
		}
	}
	r.mu.Unlock()
	for _, over := range waits {
		<-over
	}
}
