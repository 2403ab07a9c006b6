package fs

import (
	"errors"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/creds"
	"sievefs/internal/store"
)

// openBeneath opens path without following any symlink, so that it cannot lead out of dir
// however the tree is changed meanwhile.
func openBeneath(dir int, path string, flags int) (fd int, err error) {
	if len(path) >= unix.PathMax {
		cut := strings.LastIndexByte(path[:unix.PathMax], '/')
		if dir, err = openBeneath(dir, path[:cut], unix.O_PATH|unix.O_DIRECTORY); err != nil {
			return -1, err
		}
		defer closeQuietly(dir)
		return openBeneath(dir, path[cut+1:], flags)
	}
	how := unix.OpenHow{Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	err = store.Retry(func() (err error) {
		fd, err = unix.Openat2(dir, path, &how)
		return err
	})
	return fd, err
}

// closeQuietly closes a descriptor through which nothing was written.
func closeQuietly(fd int) { _ = unix.Close(fd) }

// errMoved makes the kernel look the path up again, and repeat the call.
var errMoved = unix.ESTALE

// errNameless is errMoved for a node that has no name left to try.
var errNameless = errors.Join(errors.New("the file has no name"), errMoved)

// located is a descriptor of a node, with the attributes that showed it to be the right one.
type located struct {
	fd int
	st unix.Statx_t // not always set for a directory
}

// locate opens n by its names, dropping those that no longer lead to it.
func (f *FS) locate(n *node, flags int, freshness store.Freshness) (located, error) {
	for {
		r, ok := f.tree.route(n)
		if !ok {
			return located{}, errNameless
		}
		found, err := f.follow(r, n, flags, freshness)
		if !errors.Is(err, errMoved) {
			return found, err
		}
		// A rename through this mount may have reached the store and not yet the tree.
		f.renaming.Lock()
		now, _ := f.tree.route(n)
		f.renaming.Unlock()
		if now == r {
			if !n.isDir() { // a directory's name may be right and its parent's wrong
				f.tree.unlink(n, r.last)
			}
			if next, ok := f.tree.route(n); !ok || next == r {
				return located{}, errMoved
			}
		}
	}
}

// follow checks that the route has led to n. Where inode numbers do not last, as on sshfs, any directory
// has to do for a directory: a process cannot be made to look its working directory up again.
func (f *FS) follow(r route, n *node, flags int, freshness store.Freshness) (found located, err error) {
	if n.isDir() {
		flags |= unix.O_DIRECTORY
	}
	found.fd, err = openBeneath(f.root, r.path, flags)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP), errors.Is(err, unix.EISDIR), errors.Is(err, unix.ENXIO):
		return found, errMoved
	case err != nil, n.isDir() && (f.home.InodesVary || n.key.device != f.tree.root.key.device):
		return found, err
	}
	found.st, err = store.Stat(found.fd, "", freshness)
	if errors.Is(err, unix.ENOENT) || err == nil && keyOf(&found.st) != n.key {
		err = errMoved
	}
	if err != nil {
		closeQuietly(found.fd)
	}
	return found, err
}

// at calls fn with a descriptor of n, which may be an O_PATH one, and with the caller's rights.
func (f *FS) at(who *creds.Identity, n *node, fn func(fd int) error) error {
	if open := n.use(); open != nil {
		defer open.users.Done()
		return who.Do(func() error { return store.Retry(func() error { return fn(open.Store.First().Fd()) }) })
	}
	return who.Do(func() error { return f.atPath(n, fn) })
}

// atPath is at for a caller that has taken on the rights already.
func (f *FS) atPath(n *node, fn func(fd int) error) error {
	fd := f.root
	if n != f.tree.root {
		found, err := f.locate(n, unix.O_PATH, store.Cached)
		if err != nil && n.isDir() {
			found.fd, err = f.dupOpenDir(n, err)
		}
		if err != nil {
			return err
		}
		fd = found.fd
		defer closeQuietly(fd)
	}
	return store.Retry(func() error { return fn(fd) })
}

// on is at for the node and the caller of a request.
func (f *FS) on(h *fuse.InHeader, fn func(fd int) error) error {
	n := f.tree.get(h.NodeId)
	return f.retries.note(h.Pid, f.at(f.caller(h, n), n, fn))
}

// caller returns whose rights a request on the given nodes has.
func (f *FS) caller(h *fuse.InHeader, nodes ...*node) *creds.Identity {
	if f.self.Uid != 0 || h.Owner == f.self {
		return nil
	}
	groups, known := creds.GroupsOf(h.Pid)
	if !known && f.opts.AllowOther {
		// The caller is in another container. The kernel has checked the request against its real groups
		// already, so those that own the files involved let the store agree.
		groups = f.tree.groupsAlong(nodes)
	}
	return &creds.Identity{UID: h.Uid, GID: h.Gid, Groups: groups}
}

// modeFor keeps other users of an ordinary user's mount from making set-id programs, which would be that user's.
func (f *FS) modeFor(h *fuse.InHeader, mode uint32) uint32 {
	if f.self.Uid != 0 && h.Uid != f.self.Uid {
		return mode &^ (unix.S_ISUID | unix.S_ISGID)
	}
	return mode
}
