package store

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// PageSize is the alignment that O_DIRECT transfers are given. It suits every common device.
const PageSize = 4096

// PageAligned reports whether a buffer begins a page.
func PageAligned(buffer []byte) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(buffer)))%PageSize == 0
}

// Descriptor is one way in to a File.
type Descriptor struct {
	Readable, Writable bool

	file    *File
	fd      int
	flags   int  // that it was opened with
	appends bool // it is an Appender
}

func newDescriptor(f *File, fd, flags int) *Descriptor {
	access := flags & unix.O_ACCMODE
	return &Descriptor{Readable: access != unix.O_WRONLY, Writable: access != unix.O_RDONLY, file: f, fd: fd, flags: flags}
}

// appendOnly reports whether d would send any write to the end of the file.
func (d *Descriptor) appendOnly() bool { return d.flags&unix.O_APPEND != 0 }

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
	} else if d.appendOnly() {
		return 0, unix.EPERM
	}
	d.file.lastWrite.Store(time.Now().UnixNano())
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
	if err == nil && d.overtaken() || errors.Is(err, unix.EMFILE) || errors.Is(err, unix.EINTR) {
		return d.Sync(true)
	}
	if err != nil {
		return fmt.Errorf("deliver writes: %w", err)
	}
	return nil
}

// overtaken is false for the O_DIRECT descriptor, whose Deliver is always followed by the Writer's.
func (d *Descriptor) overtaken() bool {
	f := d.file
	return f.CachesBlindly && d.flags&unix.O_DIRECT == 0 && (f.reading.Load() > 0 || f.lastRead.Load() >= f.lastWrite.Load())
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
