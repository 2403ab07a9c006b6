package fs

import (
	"context"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/creds"
	"sievefs/internal/store"
	"sievefs/lockmgr"
)

// SetAttr changes size, owner, mode and times, in the order in which none undoes another.
func (f *FS) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	n, ctx := f.tree.get(in.NodeId), interruptible(cancel)
	who := f.caller(&in.InHeader, n)
	if gid, ok := in.GetGID(); ok && who != nil && in.Pid == 0 { // see caller
		who.Groups = append(who.Groups, gid)
	}
	var err error
	if _, resize := in.GetSize(); resize {
		err = f.truncate(ctx, who, n, in)
		f.noteResized(n, in)
		in.Valid &^= fuse.FATTR_KILL_SUIDGID
		if in.Valid&fuse.FATTR_MTIME_NOW != 0 || in.Valid&fuse.FATTR_CTIME != 0 { // the store has set it
			in.Valid &^= fuse.FATTR_MTIME
		}
	} else if f.isKernelsOwnMtime(n, in) {
		in.Valid = 0
	}
	const others = fuse.FATTR_MODE | fuse.FATTR_UID | fuse.FATTR_GID | fuse.FATTR_ATIME | fuse.FATTR_MTIME | fuse.FATTR_KILL_SUIDGID
	if err == nil && in.Valid&others != 0 {
		err = f.afterFlush(ctx, n, func() error { return f.at(who, n, func(fd int) error { return f.setAttributes(fd, n, in) }) })
	}
	if err == nil {
		err = f.getAttr(who, n, out)
	}
	if in.Valid == 0 && errors.Is(err, errMoved) { // the kernel is passing on the ctime of a file just removed
		out.Mode, err = uint32(n.key.fileType), nil
	}
	return f.status(err)
}

// afterFlush calls set once n has nothing buffered.
func (f *FS) afterFlush(ctx context.Context, n *node, set func() error) error {
	open := n.use()
	if open == nil {
		return set()
	}
	defer open.users.Done()
	return open.SetAttributes(ctx, func() error {
		err := set()
		if st, statErr := open.Store.Stat(store.Cached); statErr == nil {
			open.noteMode(st.Mode)
		}
		return err
	})
}

func (f *FS) setAttributes(fd int, n *node, in *fuse.SetAttrIn) error {
	if in.Valid&(fuse.FATTR_UID|fuse.FATTR_GID|fuse.FATTR_KILL_SUIDGID) != 0 { // with neither ID, it only clears set-id bits
		uid, _ := in.GetUID()
		gid, _ := in.GetGID()
		if err := unix.Fchownat(fd, "", int(int32(uid)), int(int32(gid)), unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	if mode, ok := in.GetMode(); ok {
		if err := unix.Chmod(store.PathOf(fd), mode); err != nil {
			return err
		}
	}
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	if in.Valid&fuse.FATTR_ATIME_NOW != 0 && in.Mtime == in.Ctime && in.Mtimensec == in.Ctimensec {
		in.Valid |= fuse.FATTR_MTIME_NOW // with its writeback cache the kernel spells "now" out, which only an owner may
	}
	times := []unix.Timespec{
		timeToSet(in.Valid, fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
		timeToSet(in.Valid, fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}
	err := unix.UtimesNanoAt(unix.AT_FDCWD, store.PathOf(fd), times, 0)
	if err == nil && in.Valid&fuse.FATTR_MTIME != 0 {
		f.noteMtimeSet(fd, n, in)
	}
	return err
}

func timeToSet(valid, given, now uint32, seconds uint64, nanos uint32) unix.Timespec {
	switch {
	case valid&given == 0:
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	case valid&now != 0:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	}
	return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanos)}
}

// truncate opens the file for the purpose unless it comes with a writer's handle, so that it takes the same locks.
func (f *FS) truncate(ctx context.Context, who *creds.Identity, n *node, in *fuse.SetAttrIn) error {
	size := int64(in.Size)
	if size > lockmgr.MaxSize {
		return unix.EFBIG
	}
	var h *handle
	if id, ok := in.GetFh(); ok {
		h = f.handles.get(id)
	}
	if h == nil || !h.writes {
		var err error
		if h, err = f.open(ctx, opening{node: n, who: who, flags: unix.O_WRONLY, internal: true}); err != nil {
			return err
		}
		defer f.release(h)
	}
	return h.truncate(ctx, who, size)
}
