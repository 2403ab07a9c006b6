package store

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"sievefs/internal/creds"
)

// File is one backing inode, however many programs have it open. It is safe for concurrent use, up to Close.
//
// Its descriptors are those that programs' opens produced, since a file that has been unlinked, or was
// created read-only, cannot be opened again.
type File struct {
	*Volume

	first          *Descriptor
	reader, writer atomic.Pointer[Descriptor]
	writingAs      atomic.Pointer[creds.Identity]

	reading             atomic.Int32
	lastRead, lastWrite atomic.Int64 // when the one ended and the other began, as Unix nanoseconds

	mu     sync.Mutex
	owned  []*Descriptor       // none is closed before the file is, so a call in flight never loses its own
	extras map[int]*Descriptor // reopened on demand, by flags; nil where the store refused
}

// NewFile takes over fd, which was opened with flags.
func NewFile(v *Volume, fd, flags int) *File {
	f := &File{Volume: v, extras: map[int]*Descriptor{}}
	f.Adopt(fd, flags)
	f.first = f.owned[0]
	return f
}

// Adopt takes over another descriptor of the inode, and keeps it if it allows more than those before.
// Calls must not overlap.
func (f *File) Adopt(fd, flags int) {
	d, writer := newDescriptor(f, fd, flags), f.writer.Load()
	asReader := d.Readable && f.reader.Load() == nil
	asWriter := d.Writable && (writer == nil || writer.appendOnly() && !d.appendOnly())
	if !asReader && !asWriter {
		_ = unix.Close(fd) // nothing was written through it
		return
	}
	f.mu.Lock()
	f.owned = append(f.owned, d)
	f.mu.Unlock()
	if asReader {
		f.reader.Store(d)
	}
	if asWriter {
		if f.WidensWrites && !f.Coordinates() {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_DIRECT) // NFS refuses it only beside O_APPEND
		}
		f.writer.Store(d)
	}
}

// WriteAs names the user whose quota and rights the writes from now on fall under.
func (f *File) WriteAs(id *creds.Identity) {
	if f.writingAs.Load() != id {
		f.writingAs.Store(id)
	}
}

// Reader returns a descriptor to read from. Where none allows that, reads fail with EBADF.
func (f *File) Reader() *Descriptor { return f.orFirst(f.reader.Load()) }

// BeginRead and EndRead surround each read that may run beside a flush. See Deliver.
func (f *File) BeginRead() { f.reading.Add(1) }

// EndRead follows BeginRead.
func (f *File) EndRead() {
	f.lastRead.Store(max(f.lastRead.Load(), time.Now().UnixNano()))
	f.reading.Add(-1)
}

// Writer returns a descriptor to write to. It is also the one that holds the range locks.
func (f *File) Writer() *Descriptor { return f.orFirst(f.writer.Load()) }

// First returns the descriptor that stays the same for the life of the File.
func (f *File) First() *Descriptor { return f.first }

func (f *File) orFirst(d *Descriptor) *Descriptor {
	if d == nil {
		return f.first
	}
	return d
}

// Direct returns a descriptor that bypasses this node's page cache, or nil if there is none to be had.
func (f *File) Direct() *Descriptor {
	access := unix.O_RDONLY
	if f.Writer().Writable {
		access = unix.O_RDWR
	}
	direct, _ := f.extra(access | unix.O_DIRECT) // callers have a slower way
	return direct
}

// Streamer returns the faster descriptor for a large aligned transfer: Direct, or else usual.
func (f *File) Streamer(usual *Descriptor) *Descriptor {
	if f.StreamsDirect {
		if direct := f.Direct(); direct != nil {
			return direct
		}
	}
	return usual
}

// Appender returns a descriptor whose writes go to the end of the file, whatever offset they name.
func (f *File) Appender() (*Descriptor, error) {
	appender := *f.Writer()
	if f.ServerAppends {
		flags := unix.O_WRONLY | unix.O_APPEND
		if f.SplitsAppends {
			flags |= unix.O_DIRECT
		}
		own, err := f.extra(flags)
		if err != nil {
			return nil, fmt.Errorf("open for appending: %w", err)
		}
		if own != nil {
			appender = *own
		}
	}
	appender.appends = true
	return &appender, nil
}

// extra returns a descriptor that is opened on first use, or nil if the store will never allow it.
// An error may pass.
func (f *File) extra(flags int) (*Descriptor, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	d, tried := f.extras[flags]
	if tried {
		return d, nil
	}
	err := f.writingAs.Load().Do(func() error {
		fd, err := Reopen(f.first.fd, flags)
		if err == nil {
			d = newDescriptor(f, fd, flags)
			f.owned = append(f.owned, d)
		}
		return err
	})
	var errno unix.Errno
	refusals := []unix.Errno{unix.EACCES, unix.EPERM, unix.EINVAL, unix.ENOENT, unix.ESTALE, unix.EOPNOTSUPP}
	if err != nil && (!errors.As(err, &errno) || !slices.Contains(refusals, errno)) {
		return nil, err
	}
	f.extras[flags] = d
	return d, nil
}

// Dead reports whether err calls for Reconnect.
func (f *File) Dead(err error) bool {
	return f.DeadDescriptor != nil && errors.Is(err, f.DeadDescriptor)
}

// Reconnect puts a new open file under each descriptor, after the client has lost its server:
// GlusterFS never revives one that held locks, nor sshfs any. The locks go with the old ones.
func (f *File) Reconnect() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, d := range f.owned {
		flags, err := unix.FcntlInt(uintptr(d.fd), unix.F_GETFL, 0)
		if err != nil {
			continue
		}
		fd, err := Reopen(d.fd, flags&(unix.O_ACCMODE|unix.O_DIRECT|unix.O_APPEND))
		if err != nil {
			continue // the next call on d fails, and says why
		}
		_ = unix.Dup3(fd, d.fd, unix.O_CLOEXEC) // likewise
		_ = unix.Close(fd)
	}
}

// Close closes every descriptor.
func (f *File) Close() error {
	var errs []error
	for _, d := range f.owned {
		errs = append(errs, unix.Close(d.fd))
	}
	return errors.Join(errs...)
}
