package fs

import (
	"context"
	"math"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/creds"
	"sievefs/internal/extent"
	"sievefs/internal/store"
	"sievefs/lockmgr"
)

// onWriter makes a call on the file's writable descriptor, with a caller's rights.
func (open *file) onWriter(who *creds.Identity, call func(fd int) error) error {
	return who.Do(func() error { return store.Retry(func() error { return call(open.Store.Writer().Fd()) }) })
}

func (open *file) truncate(ctx context.Context, who *creds.Identity, size int64) error {
	return open.Truncate(ctx, size, func() error {
		return open.onWriter(who, func(fd int) error { return unix.Ftruncate(fd, size) })
	})
}

// Fallocate reserves space, or punches or zeroes a range.
func (f *FS) Fallocate(cancel <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	h, r := f.handles.get(in.Fh), extent.Range{Start: int64(in.Offset), End: int64(in.Offset + in.Length)}
	if r.Start >= lockmgr.MaxSize || r.End > lockmgr.MaxSize && in.Mode&unix.FALLOC_FL_KEEP_SIZE == 0 {
		return f.status(unix.EFBIG)
	}
	err := h.Allocate(interruptible(cancel), r, func() error {
		return h.onWriter(f.caller(&in.InHeader, h.node), func(fd int) error { return unix.Fallocate(fd, in.Mode, r.Start, r.Len()) })
	})
	return f.status(err)
}

// Lseek finds data and holes, as the store has them once the buffered writes are there.
func (f *FS) Lseek(cancel <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	h := f.handles.get(in.Fh)
	err := f.publish(interruptible(cancel), h.file)
	if err == nil {
		err = h.onWriter(nil, func(fd int) error {
			offset, err := unix.Seek(fd, int64(in.Offset), int(in.Whence))
			out.Offset = uint64(offset)
			return err
		})
	}
	return f.status(err)
}

// CopyFileRange has the store copy, or share, the bytes. After EOPNOTSUPP the kernel reads and writes them instead.
func (f *FS) CopyFileRange(cancel <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	const longest = math.MaxInt32 / store.PageSize / 8 * store.PageSize // peers wait for the lock meanwhile
	from, to, ctx := f.handles.get(in.FhIn), f.handles.get(in.FhOut), interruptible(cancel)
	r := extent.At(int64(in.OffOut), int(min(in.Len, longest)))
	if to.Store.CopiesUnsoundly || !to.Store.Coordinates() || from.Store.Volume != to.Store.Volume || r.End > lockmgr.MaxSize {
		return 0, fuse.ENOTSUP
	}
	if err := from.Flush(ctx); err != nil {
		return 0, f.status(err)
	}
	var copied int
	err := to.CopyInto(ctx, r, func() error {
		err := to.onWriter(f.caller(&in.InHeader, to.node), func(fd int) (err error) {
			source, target := int64(in.OffIn), r.Start
			copied, err = unix.CopyFileRange(from.Store.Reader().Fd(), &source, fd, &target, int(r.Len()), 0)
			return err
		})
		if err != nil {
			return err
		}
		return to.Store.Writer().Deliver()
	})
	return uint32(max(copied, 0)), f.status(err)
}

// Ioctl refuses, since an ioctl on the backing file could change it behind the buffers.
func (f *FS) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(unix.ENOTTY)
}
