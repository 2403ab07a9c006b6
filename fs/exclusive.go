package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/store"
)

// With its writeback cache on, the kernel keeps a regular file's size and mtime itself, and ignores ours.
// The only way to show it another node's change is to give the file a new node.

// outdatedLocked reports whether the kernel's idea of n is wrong, and cannot be put right.
func (f *FS) outdatedLocked(n *node, st *unix.Statx_t) bool {
	if !f.exclusive() || !n.isRegular() {
		return false
	}
	if open := n.file.Load(); open != nil && (open.writers.Load() > 0 || open.Summary().Buffered > 0) {
		return false
	}
	return !n.believed.SameContent(store.StampOf(st))
}

// checkCurrent decides the fate of an open that has found st, before it counts as a writer.
// An outdated node is refused, so that the kernel looks it up again. The kernel does that only once,
// so a reader of a file that keeps changing is then let in, past the page cache and its wrong size.
func (f *FS) checkCurrent(o opening, st *unix.Statx_t) (bypassCache bool, err error) {
	if !f.exclusive() {
		return false, nil
	}
	var outdated bool
	f.tree.update(func() { outdated = f.outdatedLocked(o.node, st) })
	if !outdated || !o.writes() && f.retries.retrying(o.pid) {
		return outdated, nil
	}
	return false, errMoved
}

// isKernelsOwnMtime reports whether a SETATTR only passes on the time that the kernel has kept,
// as it does on close and after each rename or unlink. The store keeps its own.
func (f *FS) isKernelsOwnMtime(n *node, in *fuse.SetAttrIn) (own bool) {
	if !f.exclusive() || in.Valid&^fuse.FATTR_FH != fuse.FATTR_MTIME|fuse.FATTR_CTIME {
		return false
	}
	mtime := unix.StatxTimestamp{Sec: int64(in.Mtime), Nsec: in.Mtimensec}
	f.tree.update(func() {
		if in.Valid&fuse.FATTR_FH != 0 { // utimes never names a handle
			n.kernelMtime = mtime
		}
		own = mtime == n.kernelMtime
	})
	return own
}

// noteResized follows the kernel, which takes the time of a truncate for the file's mtime.
func (f *FS) noteResized(n *node, in *fuse.SetAttrIn) {
	f.tree.update(func() { n.kernelMtime = unix.StatxTimestamp{Sec: int64(in.Mtime), Nsec: in.Mtimensec} })
}

// noteMtimeSet keeps a program's utimes from looking like another node's change.
func (f *FS) noteMtimeSet(fd int, n *node, in *fuse.SetAttrIn) {
	if !f.exclusive() {
		return
	}
	if st, err := store.Stat(fd, "", store.Fresh); err == nil {
		f.tree.update(func() {
			n.believed.Mtime, n.kernelMtime = st.Mtime, unix.StatxTimestamp{Sec: int64(in.Mtime), Nsec: in.Mtimensec}
		})
	}
}
