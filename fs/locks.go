package fs

import (
	"context"
	"math"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/extent"
	"sievefs/internal/store"
	"sievefs/lockmgr"
)

// lockOf converts a request, in which the end is inclusive.
func lockOf(in *fuse.LkIn) lockmgr.Lock {
	return lockmgr.Lock{
		Range: extent.Range{Start: int64(min(in.Lk.Start, math.MaxInt64-1)), End: int64(min(in.Lk.End+1, math.MaxInt64))},
		Mode:  store.LockModeOf(int16(in.Lk.Typ)), Flock: in.LkFlags&fuse.LK_FLOCK != 0,
		Owner: in.Owner, Handle: in.Fh, PID: in.Lk.Pid,
	}
}

// GetLk reports a lock that would keep the caller's out, on this node or another.
func (f *FS) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	h := f.handles.get(in.Fh)
	h.node.awaitReleases()
	found, err := h.Locks.Test(lockOf(in))
	out.Lk = fuse.FileLock{Start: uint64(found.Start), End: uint64(found.End), Typ: uint32(found.Mode.Type()), Pid: found.PID}
	if found.End < math.MaxInt64 {
		out.Lk.End--
	}
	return f.status(err)
}

// SetLk takes or drops a lock without waiting.
func (f *FS) SetLk(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.status(f.setLock(interruptible(cancel), in, false))
}

// SetLkw waits for a lock until the caller gets a signal.
func (f *FS) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.status(f.setLock(interruptible(cancel), in, true))
}

// setLock makes a lock carry data: what was written under it is on the store before it goes,
// and what other nodes wrote is seen once it is held. If the data cannot be written, the lock stays.
func (f *FS) setLock(ctx context.Context, in *fuse.LkIn, wait bool) error {
	h, lock := f.handles.get(in.Fh), lockOf(in)
	if lock.Mode == store.Unlocked || h.Locks.Weakens(lock) {
		if err := f.publish(ctx, h.file); err != nil {
			return err
		}
	}
	if lock.Mode == store.Unlocked {
		return h.Locks.Set(ctx, lock, false)
	}
	h.node.awaitReleases()
	if lock.Flock && lock.Mode == store.WriteLock {
		f.prepareFlock(h.file)
	}
	if err := h.Reviving(ctx, func() error { return h.Locks.Set(ctx, lock, wait) }); err != nil {
		return err
	}
	err := f.refresh(h.file)
	if err != nil {
		lock.Mode = store.Unlocked
		_ = h.Locks.Set(ctx, lock, false) // unlocking does not fail
	}
	return err
}

// prepareFlock gets a writable descriptor for an exclusive flock on a file that is open only for reading,
// as flock(1) takes one. Without it the lock cannot be clamped, and would hold up the command's own writes.
func (f *FS) prepareFlock(open *file) {
	if !open.Store.FlockIsRange || open.Store.Writer().Writable || f.opts.ReadOnly {
		return
	}
	open.node.opening.Lock()
	defer open.node.opening.Unlock()
	if fd, err := store.Reopen(open.Store.First().Fd(), unix.O_RDWR); err == nil {
		open.Store.Adopt(fd, unix.O_RDWR)
	}
}

// refresh drops every cache between the server and the programs on this mount.
func (f *FS) refresh(open *file) error {
	if f.exclusive() && open.writers.Load() > 0 {
		return nil
	}
	if err := open.Refresh(); err != nil {
		return err
	}
	return f.server.InvalidatePages(open.node.id, 0, 0)
}
