package fs

import (
	"context"
	"errors"
	"math/bits"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/creds"
	"sievefs/internal/store"
	"sievefs/lockmgr"
)

// cacheFor is how long the kernel may keep names and attributes. Opening and locking do not rely on them.
const cacheFor = time.Second

func (f *FS) fillEntry(out *fuse.EntryOut, n *node, st *unix.Statx_t) {
	out.NodeId = n.id
	out.SetEntryTimeout(cacheFor)
	out.SetAttrTimeout(cacheFor)
	f.fillAttr(&out.Attr, st)
}

func (f *FS) fillAttr(out *fuse.Attr, st *unix.Statx_t) {
	*out = fuse.Attr{
		Ino: f.inodeNumber(keyOf(st).device, st.Ino), Size: st.Size, Blocks: st.Blocks, Blksize: st.Blksize,
		Mode: uint32(st.Mode), Nlink: st.Nlink, Owner: fuse.Owner{Uid: st.Uid, Gid: st.Gid},
		Rdev:  uint32(unix.Mkdev(st.Rdev_major, st.Rdev_minor)),
		Atime: uint64(st.Atime.Sec), Atimensec: st.Atime.Nsec,
		Mtime: uint64(st.Mtime.Sec), Mtimensec: st.Mtime.Nsec,
		Ctime: uint64(st.Ctime.Sec), Ctimensec: st.Ctime.Nsec,
	}
}

// inodeNumber keeps files of different filesystems below the backing directory from looking like hard links.
func (f *FS) inodeNumber(device, inode uint64) uint64 {
	return inode ^ bits.Reverse64(device^f.tree.root.key.device)
}

// withBuffered returns n's attributes as programs should see them. st is from the store, and before is
// FS.activity from before it was read. It is read again if it may have missed data that has since left memory.
func (f *FS) withBuffered(n *node, st unix.Statx_t, before uint64, stat func() (unix.Statx_t, error)) (_ unix.Statx_t, err error) {
	for n.isRegular() {
		if open := n.use(); open != nil {
			defer open.users.Done()
			return open.Stat(stat)
		}
		if n.settledAt.Load() <= before {
			break
		}
		before = f.activity.Load()
		if st, err = stat(); err != nil {
			return st, err
		}
	}
	f.tree.update(func() {
		n.group = st.Gid
		if n.times != nil {
			n.times.Apply(&st)
		}
	})
	return st, nil
}

// GetAttr returns a node's attributes, with the size and times of its buffered writes.
func (f *FS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := f.tree.get(in.NodeId)
	return f.status(f.retries.note(in.Pid, f.getAttr(f.caller(&in.InHeader, n), n, out)))
}

func (f *FS) getAttr(who *creds.Identity, n *node, out *fuse.AttrOut) error {
	var st unix.Statx_t
	before := f.activity.Load()
	err := f.at(who, n, func(fd int) (err error) {
		stat := func() (unix.Statx_t, error) { return store.Stat(fd, "", store.Cached) }
		if st, err = stat(); err == nil {
			st, err = f.withBuffered(n, st, before, stat)
		}
		return err
	})
	if errors.Is(err, errNameless) && who == nil && n.isDir() { // a removed working directory still has attributes
		st, err = unix.Statx_t{Mode: unix.S_IFDIR | 0o755, Ino: n.key.inode}, nil
	}
	f.fillAttr(&out.Attr, &st)
	out.SetTimeout(cacheFor)
	return err
}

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

// Access is asked only where the kernel does not check permissions itself, so the daemon is the caller's own.
func (f *FS) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return f.status(f.on(&in.InHeader, func(fd int) error { return unix.Access(store.PathOf(fd), in.Mask) }))
}

// StatFs reports the store's space.
func (f *FS) StatFs(_ <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	var st unix.Statfs_t
	statfs := func(fd int) error { return unix.Fstatfs(fd, &st) }
	err := f.on(h, statfs)
	if errors.Is(err, errMoved) {
		err = statfs(f.root)
	}
	*out = fuse.StatfsOut{
		Blocks: st.Blocks, Bfree: st.Bfree, Bavail: st.Bavail, Files: st.Files, Ffree: st.Ffree,
		Bsize: uint32(st.Bsize), Frsize: uint32(st.Frsize), NameLen: uint32(st.Namelen),
	}
	return f.status(err)
}
