package fs

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"

	"sievefs/lockmgr"
)

// Flush comes with every close, and is the last chance to return an error.
func (f *FS) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	h := f.handles.get(in.Fh)
	locks := lockmgr.OwnedBy(in.LockOwner)
	locked := h.Locks.Holds(locks)
	var err error
	if h.writes || locked {
		err = h.report(h.Flush(interruptible(cancel)))
	}
	if locked {
		h.Locks.Drop(locks)
	}
	return f.status(err)
}

// report returns err, or else a failed flush that the handle has not heard of.
func (h *handle) report(err error) error {
	if untold := h.Untold(&h.told); err == nil && h.writes {
		return untold
	}
	return err
}

// Release follows the last close of a handle, and its last munmap. It is answered at once: the kernel
// allows only a few such requests at a time, and the WRITEs that a release may wait for are among them.
func (f *FS) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h := f.handles.get(in.Fh)
	h.countReleasing(+1)
	f.tree.update(func() { h.node.lookups++ }) // so that an open meanwhile finds this node, and its locks
	go func() {
		f.release(h)
		h.countReleasing(-1)
		f.tree.forget(h.node.id, 1)
	}()
}

func (f *FS) release(h *handle) {
	f.handles.remove(h.id)
	locks := lockmgr.TakenThrough(h.id)
	if h.Locks.Holds(locks) {
		_ = f.publish(context.Background(), h.file) // kept for the next close, or reported lost
		h.Locks.Drop(locks)
	} else if h.writes {
		_ = h.Flush(context.Background()) // likewise
	}
	h.node.opening.Lock()
	defer h.node.opening.Unlock()
	if h.writes && h.writers.Load() == 1 {
		f.tree.update(func() { h.node.believed = h.Settled(h.node.believed) })
		h.node.settledAt.Store(f.activity.Add(1))
	}
	f.count(h, -1)
	if h.handles == 0 {
		f.closeFile(h.file)
	} else if h.writes && h.writers.Load() == 0 {
		h.EndWriting()
	}
}
