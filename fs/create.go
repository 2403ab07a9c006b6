package fs

import (
	"context"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/store"
)

// Create makes and opens a file. If another node has made it first, it is opened as the program asked.
func (f *FS) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	ctx, l := interruptible(cancel), link{f.tree.get(in.NodeId), name}
	for {
		err := f.create(ctx, in, l, out)
		if !errors.Is(err, unix.EEXIST) || in.Flags&unix.O_EXCL != 0 {
			return f.status(err)
		}
		if err = f.openExisting(ctx, in, l, out); !errors.Is(err, unix.ENOENT) {
			return f.status(err)
		}
		if ctx.Err() != nil {
			return fuse.EINTR
		}
	}
}

// Tmpfile makes and opens a file that has no name.
func (f *FS) Tmpfile(cancel <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return f.status(f.create(interruptible(cancel), in, link{parent: f.tree.get(in.NodeId)}, out))
}

// create makes the file l, or an unnamed one if l has no name.
func (f *FS) create(ctx context.Context, in *fuse.CreateIn, l link, out *fuse.CreateOut) error {
	parent, name, flags := l.parent, l.name, unix.O_CREAT|unix.O_EXCL
	if name == "" {
		l, name, flags = link{}, ".", unix.O_TMPFILE
	}
	who := f.caller(&in.InHeader, parent)
	var made located
	err := f.at(who, parent, func(dir int) error {
		return f.umask.Do(in.Umask, func() (err error) {
			made.fd, err = unix.Openat(dir, name, flags|unix.O_RDWR|unix.O_CLOEXEC, f.modeFor(&in.InHeader, in.Mode)&^unix.S_IFMT)
			return err
		})
	})
	if err != nil {
		return err
	}
	if made.st, err = store.Stat(made.fd, "", store.Cached); err != nil {
		closeQuietly(made.fd)
		return err
	}
	n := f.enterNew(l, &made.st)
	h, err := f.open(ctx, opening{node: n, who: who, uid: in.Uid, pid: in.Pid, flags: int(in.Flags), created: &made})
	if err != nil {
		f.tree.forget(n.id, 1)
		return err
	}
	f.fillEntry(&out.EntryOut, n, &made.st)
	h.describe(&out.OpenOut)
	return nil
}

// openExisting does what the kernel would have done if its lookup had found the file.
func (f *FS) openExisting(ctx context.Context, in *fuse.CreateIn, l link, out *fuse.CreateOut) error {
	who := f.caller(&in.InHeader, l.parent)
	if err := f.at(who, l.parent, func(dir int) error { return f.lookup(dir, l, &out.EntryOut) }); err != nil {
		return err
	}
	n := f.tree.get(out.NodeId)
	err := error(errMoved)
	var h *handle
	// The kernel checks no rights to a file that it believes new, so a guess at the caller's groups will not do.
	if n.isRegular() && (who == nil || in.Pid != 0) {
		h, err = f.open(ctx, opening{node: n, who: who, uid: in.Uid, pid: in.Pid, flags: int(in.Flags)})
	}
	if err == nil && in.Flags&unix.O_TRUNC != 0 && h.writes {
		if err = h.truncate(ctx, who, 0); err != nil {
			f.release(h)
		}
		out.Size = 0
	}
	if err != nil {
		f.tree.forget(n.id, 1)
		return err
	}
	h.describe(&out.OpenOut)
	return nil
}
