package fs

import (
	"errors"
	"math/bits"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/creds"
	"sievefs/internal/store"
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
