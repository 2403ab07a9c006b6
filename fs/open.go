package fs

import (
	"context"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/cache"
	"sievefs/internal/creds"
	"sievefs/internal/options"
	"sievefs/internal/store"
	"sievefs/sieve"
)

// handle is one open of a file.
type handle struct {
	*file
	id     uint64
	who    *creds.Identity
	uid    uint32
	reads  bool
	writes bool
	// direct handles bypass the kernel's page cache.
	direct bool
	// keepPages is set if the kernel's pages are known to be current.
	keepPages bool

	told      sieve.Failures // guarded by the sieve.File
	stream    cache.Stream
	pageReads pageReads
}

// opening is a request to open a node.
type opening struct {
	node     *node
	who      *creds.Identity
	uid, pid uint32
	flags    int  // the program's
	internal bool // for one operation of the daemon's, not for the kernel
	// created is the descriptor and attributes of a file that this very request has made.
	created *located
}

func (o opening) reads() bool  { return o.flags&unix.O_ACCMODE != unix.O_WRONLY }
func (o opening) writes() bool { return o.flags&unix.O_ACCMODE != unix.O_RDONLY }

func interruptible(cancel <-chan struct{}) context.Context { return &fuse.Context{Cancel: cancel} }

// Open opens a regular file. The kernel follows O_TRUNC with a SETATTR.
func (f *FS) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n := f.tree.get(in.NodeId)
	h, err := f.open(interruptible(cancel), opening{node: n, who: f.caller(&in.InHeader, n), uid: in.Uid, pid: in.Pid, flags: int(in.Flags)})
	f.retries.end(in.Pid)
	if err != nil {
		return f.status(f.retries.note(in.Pid, err))
	}
	if !f.exclusive() {
		_ = f.server.InvalidateAttributes(n.id) // the size may be another node's by now; at worst it expires
	}
	h.describe(out)
	return fuse.OK
}

// describe leaves KEEP_CACHE out for the kernel to drop its pages, which another node may have made stale.
func (h *handle) describe(out *fuse.OpenOut) {
	out.Fh = h.id
	if h.direct {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES
	}
	if h.keepPages {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	}
}

func (f *FS) open(ctx context.Context, o opening) (*handle, error) {
	if o.writes() && f.opts.ReadOnly {
		return nil, unix.EROFS
	}
	n, before := o.node, f.activity.Load()
	found, flags, err := f.openBacking(o) // meanwhile the last close of the file may still be finishing
	if err != nil {
		return nil, err
	}
	n.opening.Lock()
	defer n.opening.Unlock()
	if n.settledAt.Load() > before {
		if found.st, err = store.Stat(found.fd, "", store.Fresh); err != nil {
			closeQuietly(found.fd)
			return nil, err
		}
	}
	open := n.file.Load()
	if open != nil && open.Store.Gone() {
		closeQuietly(found.fd)
		f.tree.retire(n)
		return nil, errMoved
	}
	if open != nil {
		open.Store.Adopt(found.fd, flags)
	} else if open, err = f.newFile(n, found, flags); err != nil {
		return nil, err
	}
	h, err := f.admit(ctx, open, o, found.st)
	if err != nil && open.handles == 0 {
		f.closeFile(open)
	}
	return h, err
}

// openBacking has the store check the caller's rights, even if the file is open already.
// A writer's descriptor is readable too if it can be, for the gaps.
func (f *FS) openBacking(o opening) (found located, flags int, err error) {
	if o.created != nil {
		return *o.created, unix.O_RDWR, nil
	}
	flags = unix.O_RDONLY
	if o.writes() {
		flags = unix.O_RDWR
	}
	err = o.who.Do(func() error {
		found, err = f.openNode(o.node, flags|o.flags&unix.O_NOATIME)
		if o.writes() && errors.Is(err, unix.EACCES) { // write-only
			flags = o.flags & unix.O_ACCMODE
			found, err = f.openNode(o.node, flags)
		}
		if o.writes() && errors.Is(err, unix.EPERM) { // append-only
			flags = o.flags & (unix.O_ACCMODE | unix.O_APPEND)
			found, err = f.openNode(o.node, flags)
		}
		return err
	})
	if errors.Is(err, unix.EACCES) && o.flags&execFlag != 0 && o.who != nil {
		found, err = f.openNode(o.node, flags) // running a program needs no right to read it, and the kernel has checked
	}
	return found, flags, err
}

// execFlag is the kernel's __FMODE_EXEC, which marks an open by execve.
const execFlag = 0x20

// openNode does not wait if a FIFO has taken the file's place, and reaches an unlinked file through its descriptor.
func (f *FS) openNode(n *node, flags int) (located, error) {
	found, err := f.locate(n, flags|unix.O_NONBLOCK|unix.O_NOCTTY, store.Fresh)
	if errors.Is(err, unix.EWOULDBLOCK) { // a file server's lease, which is worth waiting for
		return f.locate(n, flags, store.Fresh)
	}
	if !errors.Is(err, errNameless) {
		return found, err
	}
	if open := n.use(); open != nil {
		defer open.users.Done()
		if found.st, err = open.Store.Stat(store.Fresh); err == nil {
			found.fd, err = store.Reopen(open.Store.First().Fd(), flags)
		}
	}
	return found, err
}

// admit makes a handle for a file that st describes. The caller holds the node's opening.
func (f *FS) admit(ctx context.Context, open *file, o opening, st unix.Statx_t) (_ *handle, err error) {
	h := &handle{file: open, who: o.who, uid: o.uid, reads: o.reads(), writes: o.writes(), told: open.Failures()}
	// While an exclusive mount is writing, no other is.
	h.keepPages = o.created != nil || f.exclusive() && open.Writing()
	if h.writes && open.writers.Load() == 0 {
		defer func() {
			if err != nil {
				open.EndWriting()
			}
		}()
		open.Store.WriteAs(o.who)
		if st, err = open.BeginWriting(ctx, st, o.created != nil); err != nil {
			return nil, err
		}
	}
	if !h.keepPages {
		if h.direct, err = f.checkCurrent(o, &st); err != nil {
			return nil, err
		}
		if err := open.Forget(int64(st.Size)); err != nil {
			return nil, err
		}
	}
	h.direct = h.direct || f.wantsDirect(open, o)
	open.noteMode(st.Mode)
	open.sizeWhenSeen.Store(int64(st.Size))
	f.count(h, +1)
	h.id = f.handles.add(h)
	return h, nil
}

// wantsDirect reports whether a handle is better off, or only right, without the kernel's page cache.
func (f *FS) wantsDirect(open *file, o opening) bool {
	switch {
	case o.internal, f.opts.Mode == options.ModeAtomic:
		return true
	case !o.writes():
		return false
	case f.exclusive(): // the kernel would read each page that is written in part
		return !open.Store.Reader().Readable
	}
	// The page cache splits a write at a page's edge, which would tear an append.
	// For a writer whose pages nobody reads, it is only one more copy.
	return o.flags&unix.O_APPEND != 0 || !o.reads() && open.pageReaders.Load() == 0
}

// count adds a handle to its file's counts, or takes it away. The caller holds the node's opening.
func (f *FS) count(h *handle, change int32) {
	h.handles += int(change)
	if h.writes {
		h.writers.Add(change)
	}
	if h.reads || !h.direct { // even a direct handle can be mapped
		h.pageReaders.Add(change)
	}
	if h.writes && (h.reads || f.exclusive() && !h.direct) {
		h.pageWriters.Add(change)
		f.pages.count(change)
	}
}
