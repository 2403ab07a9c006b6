package fs

import (
	"errors"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/store"
)

// dirHandle is an open directory. Offsets are the store's own, so seekdir works as it does there.
type dirHandle struct {
	node *node
	fd   int

	mu      sync.Mutex
	buffer  []byte
	pending []byte // entries that have been read from the store and not yet listed
	offset  uint64 // of the first of them
}

// OpenDir opens a directory.
func (f *FS) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n := f.tree.get(in.NodeId)
	return f.status(f.caller(&in.InHeader, n).Do(func() error {
		found, err := f.locate(n, unix.O_RDONLY, store.Cached)
		if errors.Is(err, errNameless) {
			return unix.ENOENT
		}
		if err == nil {
			out.Fh = f.dirs.add(&dirHandle{node: n, fd: found.fd})
		}
		return err
	}))
}

// ReleaseDir closes a directory.
func (f *FS) ReleaseDir(in *fuse.ReleaseIn) { closeQuietly(f.dirs.remove(in.Fh).fd) }

// dupOpenDir reaches a directory that could not be located, if it is open. Otherwise it returns cause.
func (f *FS) dupOpenDir(n *node, cause error) (fd int, err error) {
	err = cause
	f.dirs.each(func(d *dirHandle) bool {
		if d.node == n {
			fd, err = unix.FcntlInt(uintptr(d.fd), unix.F_DUPFD_CLOEXEC, 0)
		}
		return d.node != n
	})
	return fd, err
}

// FsyncDir makes a directory's entries durable.
func (f *FS) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.status(store.Retry(func() error { return unix.Fsync(f.dirs.get(in.Fh).fd) }))
}

// ReadDir lists names.
func (f *FS) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.list(in, out.AddDirEntry)
}

// ReadDirPlus lists names with their attributes. The kernel asks for it while a program looks at them.
func (f *FS) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	d := f.dirs.get(in.Fh)
	return f.list(in, func(e fuse.DirEntry) bool {
		entry := out.AddDirLookupEntry(e)
		if entry != nil {
			_ = f.lookup(d.fd, link{d.node, e.Name}, entry) // the name is then listed without attributes
		}
		return entry != nil
	})
}

// list passes entries to add until it reports that the reply is full.
func (f *FS) list(in *fuse.ReadIn, add func(fuse.DirEntry) bool) fuse.Status {
	d := f.dirs.get(in.Fh)
	d.mu.Lock()
	defer d.mu.Unlock()
	return f.status(f.caller(&in.InHeader, d.node).Do(func() error {
		if in.Offset != d.offset {
			if _, err := unix.Seek(d.fd, int64(in.Offset), unix.SEEK_SET); err != nil {
				return err
			}
			d.pending, d.offset = nil, in.Offset
		}
		if err := d.fill(); err != nil {
			return err
		}
		for len(d.pending) > 0 {
			var e fuse.DirEntry
			length := e.Parse(d.pending)
			e.Ino = f.inodeNumber(d.node.key.device, e.Ino)
			if !add(e) {
				break
			}
			d.pending, d.offset = d.pending[length:], e.Off
		}
		return nil
	}))
}

// fill reads more entries if none are pending, and frees the buffer at the end of the directory.
func (d *dirHandle) fill() error {
	const bufferSize = 32 << 10
	if len(d.pending) > 0 {
		return nil
	}
	if d.buffer == nil {
		d.buffer = make([]byte, bufferSize)
	}
	return store.Retry(func() error {
		n, err := unix.Getdents(d.fd, d.buffer)
		if d.pending = d.buffer[:max(n, 0)]; n == 0 {
			d.buffer, d.pending = nil, nil
		}
		return err
	})
}
