package fs

import (
	"errors"
	"sync"
	"time"
)

// retries knows the callers whose request has met a moved node. The kernel looks the path up again and
// repeats the call, but only once, so the second attempt must not be overtaken by the next rename.
type retries struct {
	mu       sync.Mutex
	callers  map[uint32]*time.Timer  // each to forget its caller
	expected map[*node]chan struct{} // looked up by such a caller, and not yet used
}

// retryTakes is ample for a caller to come back. Some never do, as when they hold a descriptor.
const retryTakes = 100 * time.Millisecond

// note records how a caller's request has ended, and returns err.
func (r *retries) note(pid uint32, err error) error {
	if !errors.Is(err, errMoved) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.callers == nil {
		r.callers, r.expected = map[uint32]*time.Timer{}, map[*node]chan struct{}{}
	}
	if r.callers[pid] == nil {
		r.callers[pid] = time.AfterFunc(time.Hour, func() { r.opened(pid, nil) })
	}
	r.callers[pid].Reset(10 * retryTakes)
	return err
}

func (r *retries) retrying(pid uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, known := r.callers[pid]
	return known
}

// expect makes a rename onto n, or its removal, wait for the repeated call.
func (r *retries) expect(n *node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.expected[n] == nil {
		opened := make(chan struct{})
		r.expected[n] = opened
		time.AfterFunc(retryTakes, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.expected[n] == opened {
				r.releaseLocked(n)
			}
		})
	}
}

// opened ends a caller's retry.
func (r *retries) opened(pid uint32, n *node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if timer := r.callers[pid]; timer != nil {
		timer.Stop()
		delete(r.callers, pid)
		r.releaseLocked(n)
	}
}

// release lets n be replaced again.
func (r *retries) release(n *node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.releaseLocked(n)
}

func (r *retries) releaseLocked(n *node) {
	if opened := r.expected[n]; opened != nil {
		close(opened)
		delete(r.expected, n)
	}
}

func (r *retries) await(n *node) {
	r.mu.Lock()
	opened := r.expected[n]
	r.mu.Unlock()
	if opened != nil {
		<-opened
	}
}
