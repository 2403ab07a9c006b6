package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/store"
)

// Lookup finds a name. That a name is missing is not cached: another node may be about to create it.
func (f *FS) Lookup(_ <-chan struct{}, h *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	parent := f.tree.get(h.NodeId)
	return f.status(f.at(f.caller(h, parent), parent, func(dir int) error {
		if !f.retries.retrying(h.Pid) {
			return f.lookup(dir, link{parent, name}, out)
		}
		// The store's client may be holding on to a name that another node has removed. This makes it ask.
		_, _ = store.Stat(dir, name, store.Fresh)
		f.renaming.Lock()
		defer f.renaming.Unlock()
		err := f.lookup(dir, link{parent, name}, out)
		if err != nil {
			f.retries.end(h.Pid)
		} else if !out.IsDir() {
			f.retries.expect(h.Pid, f.tree.get(out.NodeId))
		}
		return err
	}))
}

func (f *FS) lookup(dir int, l link, out *fuse.EntryOut) error {
	if l.name == "." || l.name == ".." { // sent only for an NFS export, and ".." could lead outside
		return unix.ENOENT
	}
	for {
		if done, err := f.tryLookup(dir, l, out); done || err != nil {
			return err
		}
	}
}

// tryLookup reports false if the name may have gone to another file while it was being looked at.
func (f *FS) tryLookup(dir int, l link, out *fuse.EntryOut) (bool, error) {
	stat := func() (unix.Statx_t, error) { return store.Stat(dir, l.name, store.Cached) }
	var moves uint64
	f.tree.update(func() { moves = l.parent.moves })
	before := f.activity.Load()
	st, err := stat()
	if err != nil {
		return false, err
	}
	var n *node
	f.tree.update(func() {
		if l.parent.moves == moves {
			n = f.enterLocked(l, &st, func(known *node) bool { return known.settledAt.Load() <= before && f.outdatedLocked(known, &st) })
		}
	})
	if n == nil {
		return false, nil
	}
	if st, err = f.withBuffered(n, st, before, stat); err != nil || keyOf(&st) != n.key {
		f.tree.forget(n.id, 1)
		return false, err
	}
	f.fillEntry(out, n, &st)
	return true, nil
}

// enterNew counts a lookup of a file that has just been made, perhaps with the number of one just removed.
func (f *FS) enterNew(l link, st *unix.Statx_t) (n *node) {
	f.tree.update(func() { n = f.enterLocked(l, st, func(*node) bool { return true }) })
	return n
}

func (f *FS) enterLocked(l link, st *unix.Statx_t, outdated func(*node) bool) *node {
	n := f.tree.enterLocked(l, st, outdated)
	f.pruneIfOver(len(f.tree.byID))
	return n
}

// Forget drops the kernel's references to a node.
func (f *FS) Forget(id, lookups uint64) { f.tree.forget(id, lookups) }

// make calls create in the directory of a request, under the caller's umask, and enters what it made.
func (f *FS) make(h *fuse.InHeader, name string, umask uint32, out *fuse.EntryOut, create func(dir int) error) fuse.Status {
	parent := f.tree.get(h.NodeId)
	return f.status(f.at(f.caller(h, parent), parent, func(dir int) error {
		if err := f.umask.Do(umask, func() error { return create(dir) }); err != nil {
			return err
		}
		st, err := store.Stat(dir, name, store.Cached)
		if err == nil {
			f.fillEntry(out, f.enterNew(link{parent, name}, &st), &st)
		}
		return err
	}))
}

// Mkdir makes a directory.
func (f *FS) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(&in.InHeader, name, in.Umask, out, func(dir int) error { return unix.Mkdirat(dir, name, in.Mode) })
}

// Mknod makes a device, FIFO, socket or empty file.
func (f *FS) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(&in.InHeader, name, in.Umask, out, func(dir int) error {
		return unix.Mknodat(dir, name, f.modeFor(&in.InHeader, in.Mode), int(in.Rdev))
	})
}

// Symlink makes a symbolic link. The kernel follows it, never the daemon.
func (f *FS) Symlink(_ <-chan struct{}, h *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	const usualUmask = 0o022 // a symlink has no mode, and this one is least likely to wait
	return f.make(h, name, usualUmask, out, func(dir int) error { return unix.Symlinkat(target, dir, name) })
}

// Readlink returns a symbolic link's target.
func (f *FS) Readlink(_ <-chan struct{}, h *fuse.InHeader) ([]byte, fuse.Status) {
	target := make([]byte, unix.PathMax)
	err := f.on(h, func(fd int) error {
		n, err := unix.Readlinkat(fd, "", target)
		if err == nil {
			target = target[:n]
		}
		return err
	})
	if f.retries.retrying(h.Pid) { // the call goes on to the target
		f.retries.expect(h.Pid, nil)
	}
	return target, f.status(err)
}

// Link gives a file one more name, or an O_TMPFILE its first.
func (f *FS) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	old, parent := f.tree.get(in.Oldnodeid), f.tree.get(in.NodeId)
	return f.status(f.at(f.caller(&in.InHeader, old, parent), old, func(fd int) error {
		return f.atPath(parent, func(dir int) error {
			if err := unix.Linkat(unix.AT_FDCWD, store.PathOf(fd), dir, name, unix.AT_SYMLINK_FOLLOW); err != nil {
				return err
			}
			return f.lookup(dir, link{parent, name}, out)
		})
	}))
}

// Unlink removes a name. The data of an open file follows the inode.
func (f *FS) Unlink(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return f.remove(h, name, 0)
}

// Rmdir removes an empty directory.
func (f *FS) Rmdir(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return f.remove(h, name, unix.AT_REMOVEDIR)
}

func (f *FS) remove(h *fuse.InHeader, name string, flags int) fuse.Status {
	l := link{f.tree.get(h.NodeId), name}
	f.tree.child(l).awaitReleases()
	return f.status(f.at(f.caller(h, l.parent), l.parent, func(dir int) error {
		f.renaming.RLock()
		defer f.renaming.RUnlock()
		f.retries.await(h.Pid, f.tree.child(l))
		err := unix.Unlinkat(dir, name, flags)
		if err == nil {
			f.tree.unlink(f.tree.child(l), l)
		}
		return err
	}))
}

// Rename moves or exchanges names.
func (f *FS) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	from, to := link{f.tree.get(in.NodeId), oldName}, link{f.tree.get(in.Newdir), newName}
	f.tree.child(to).awaitReleases()
	return f.status(f.at(f.caller(&in.InHeader, from.parent, to.parent), from.parent, func(fromDir int) error {
		return f.atPath(to.parent, func(toDir int) error {
			f.renaming.RLock()
			defer f.renaming.RUnlock()
			f.retries.await(in.Pid, f.tree.child(to))
			err := unix.Renameat2(fromDir, oldName, toDir, newName, uint(in.Flags))
			if err == nil {
				f.tree.rename(from, to, in.Flags&unix.RENAME_EXCHANGE != 0)
			}
			return err
		})
	}))
}
