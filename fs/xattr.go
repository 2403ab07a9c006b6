package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/store"
	"sievefs/internal/transport"
)

// GetXAttr reads an extended attribute. On the root it also answers package control's requests.
func (f *FS) GetXAttr(cancel <-chan struct{}, h *fuse.InHeader, name string, dst []byte) (uint32, fuse.Status) {
	if h.NodeId == transport.RootID {
		if value, err := f.answer(interruptible(cancel), name, h.Uid); value != nil || err != nil {
			if copy(dst, value) < len(value) {
				err = unix.ERANGE
			}
			return uint32(len(value)), f.status(err)
		}
	}
	var n int
	err := f.on(h, func(fd int) (err error) {
		n, err = unix.Getxattr(store.PathOf(fd), name, dst)
		return err
	})
	return uint32(max(n, 0)), f.status(err)
}

// ListXAttr lists a node's extended attributes.
func (f *FS) ListXAttr(_ <-chan struct{}, h *fuse.InHeader, dst []byte) (uint32, fuse.Status) {
	var n int
	err := f.on(h, func(fd int) (err error) {
		n, err = unix.Listxattr(store.PathOf(fd), dst)
		return err
	})
	return uint32(max(n, 0)), f.status(err)
}

// SetXAttr flushes first, or a late write would remove the file capabilities that it sets.
func (f *FS) SetXAttr(cancel <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	n := f.tree.get(in.NodeId)
	err := f.afterFlush(interruptible(cancel), n, func() error {
		return f.on(&in.InHeader, func(fd int) error { return unix.Setxattr(store.PathOf(fd), name, value, int(in.Flags)) })
	})
	if err == nil {
		_ = f.server.InvalidateAttributes(n.id) // an ACL changes the mode; at worst it expires
	}
	return f.status(err)
}

// RemoveXAttr removes an extended attribute.
func (f *FS) RemoveXAttr(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	remove := func(fd int) error { return unix.Removexattr(store.PathOf(fd), name) }
	if name == "security.capability" { // the kernel asks in any writer's name, and has refused a program that may not
		return f.status(f.at(nil, f.tree.get(h.NodeId), remove))
	}
	return f.status(f.on(h, remove))
}
