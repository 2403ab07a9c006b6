package store

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"sievefs/internal/creds"
	"sievefs/internal/extent"
)

// PageSize is the alignment that O_DIRECT transfers are given. It suits every common device.
const PageSize = 4096

// PageAligned reports whether a buffer begins a page.
func PageAligned(buffer []byte) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(buffer)))%PageSize == 0
}

// File is one backing inode, however many programs have it open. It is safe for concurrent use, up to Close.
//
// Its descriptors are those that programs' opens produced, since a file that has been unlinked, or was
// created read-only, cannot be opened again.
type File struct {
	*Volume

	first          *Descriptor
	reader, writer atomic.Pointer[Descriptor]
	writingAs      atomic.Pointer[creds.Identity]
	lastRead       atomic.Int64 // as Unix nanoseconds

	mu     sync.Mutex
	owned  []*Descriptor       // none is closed before the file is, so a call in flight never loses its own
	extras map[int]*Descriptor // reopened on demand, by flags; nil where the store refused
}

// Descriptor is one way in to a File.
type Descriptor struct {
	Readable, Writable bool

	file    *File
	fd      int
	appends bool
	direct  bool // its writes are always followed by a Deliver of the file's Writer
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
	access := flags & unix.O_ACCMODE
	d := &Descriptor{Readable: access != unix.O_WRONLY, Writable: access != unix.O_RDONLY, file: f, fd: fd}
	asReader, asWriter := d.Readable && f.reader.Load() == nil, d.Writable && f.writer.Load() == nil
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

// NoteRead is called for each read that may run beside a flush. See Deliver.
func (f *File) NoteRead() { f.lastRead.Store(time.Now().UnixNano()) }

// readLately errs on the long side, since the kernel's readahead outlasts the call that began it.
func (f *File) readLately() bool { return time.Since(time.Unix(0, f.lastRead.Load())) < time.Second }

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
	if f.Writer().Writable {
		return f.extra(unix.O_RDWR | unix.O_DIRECT)
	}
	return f.extra(unix.O_RDONLY | unix.O_DIRECT)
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
func (f *File) Appender() *Descriptor {
	d := f.Writer()
	if f.ServerAppends {
		flags := unix.O_WRONLY | unix.O_APPEND
		if !f.Coordinates() {
			flags |= unix.O_DIRECT // the page cache would split a record, and no lock holds the halves together
		}
		if own := f.extra(flags); own != nil {
			d = own
		}
	}
	return &Descriptor{Writable: true, file: f, fd: d.fd, appends: true}
}

func (f *File) extra(flags int) *Descriptor {
	f.mu.Lock()
	defer f.mu.Unlock()
	d, tried := f.extras[flags]
	if tried {
		return d
	}
	_ = f.writingAs.Load().Do(func() error { // callers have a slower way that needs no descriptor
		fd, err := Reopen(f.first.fd, flags)
		if err == nil {
			access := flags & unix.O_ACCMODE
			d = &Descriptor{Readable: access != unix.O_WRONLY, Writable: access != unix.O_RDONLY, file: f, fd: fd, direct: flags&unix.O_DIRECT != 0}
			f.owned = append(f.owned, d)
		}
		return err
	})
	f.extras[flags] = d
	return d
}

// Reconnect puts a new open file under each descriptor, after the client has lost its server:
// GlusterFS never revives one that held locks. It reports whether the range locks are gone with it.
func (f *File) Reconnect() (replaced bool) {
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
		if unix.Dup3(fd, d.fd, unix.O_CLOEXEC) == nil && d == f.Writer() {
			replaced = true
		}
		_ = unix.Close(fd)
	}
	return replaced
}

// Stat returns the attributes on the store.
func (f *File) Stat(freshness Freshness) (unix.Statx_t, error) {
	return Stat(f.Writer().fd, "", freshness)
}

// DropPages makes this node's client forget what it has cached of the file's data.
func (f *File) DropPages() error {
	if !f.Remote {
		return nil
	}
	return unix.Fadvise(f.first.fd, 0, 0, unix.FADV_DONTNEED)
}

// WillNeed has this node's client start reading r into its cache.
func (f *File) WillNeed(r extent.Range) {
	const readahead = 128 << 10 // the kernel takes no more from one call
	f.NoteRead()
	for at := r.Start; at < r.End; at += readahead {
		_ = unix.Fadvise(f.Reader().fd, at, min(readahead, r.End-at), unix.FADV_WILLNEED) // only a hint
	}
}

// Settle returns the server's attributes, and lets no stale data be read next, even on a store that CachesBlindly.
// GlusterFS takes new attributes from the answer to an fsync, and keeps a small file for a second.
func (f *File) Settle() (unix.Statx_t, error) {
	const smallFile, keptFor = 64 << 10, 1100 * time.Millisecond
	before, err := f.Stat(Fresh)
	if err != nil || !f.CachesBlindly {
		return before, err
	}
	if err := f.Writer().Sync(true); err != nil {
		return before, err
	}
	after, err := f.Stat(Fresh)
	if err == nil && before.Size <= smallFile && !StampOf(&before).SameContent(StampOf(&after)) {
		time.Sleep(keptFor)
	}
	return after, err
}

// Close closes every descriptor.
func (f *File) Close() error {
	var errs []error
	for _, d := range f.owned {
		errs = append(errs, unix.Close(d.fd))
	}
	return errors.Join(errs...)
}

// Fd returns the descriptor's number, for calls that move no data.
func (d *Descriptor) Fd() int { return d.fd }

// ReadAt is one preadv.
func (d *Descriptor) ReadAt(buffers [][]byte, offset int64) (int, error) {
	return unix.Preadv(d.fd, buffers, offset)
}

// WriteAt is one pwritev, with the writer's rights.
func (d *Descriptor) WriteAt(buffers [][]byte, offset int64) (n int, err error) {
	flags := 0
	if d.appends {
		flags = unix.RWF_APPEND
	}
	err = d.file.writingAs.Load().Do(func() (err error) {
		n, err = unix.Pwritev2(d.fd, buffers, offset, flags)
		return err
	})
	return n, err
}

// Deliver returns once the server has every write made through d, though perhaps not yet on its disk.
//
// On GlusterFS a read can overtake a write, and leave the size and mtime from before it in the client's
// cache, so that the file seems to end early. The answer to an fsync replaces them.
func (d *Descriptor) Deliver() error {
	switch {
	case !d.file.Remote:
		return nil
	case !d.file.CloseDelivers:
		return d.Sync(true)
	}
	duplicate, err := unix.FcntlInt(uintptr(d.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.Close(duplicate)
	}
	overtaken := err == nil && d.file.CachesBlindly && d.file.readLately() && !d.direct
	if overtaken || errors.Is(err, unix.EMFILE) || errors.Is(err, unix.EINTR) {
		return d.Sync(true)
	}
	if err != nil {
		return fmt.Errorf("deliver writes: %w", err)
	}
	return nil
}

// Sync makes the file durable.
func (d *Descriptor) Sync(dataOnly bool) error {
	call := unix.Fsync
	if dataOnly {
		call = unix.Fdatasync
	}
	if err := Retry(func() error { return call(d.fd) }); err != nil {
		return fmt.Errorf("sync: %w", err)
	}
	return nil
}
