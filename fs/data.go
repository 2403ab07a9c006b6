package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/store"
	"sievefs/lockmgr"
	"sievefs/sieve"
)

// TryWrite is the path of nearly every write.
func (f *FS) TryWrite(in *fuse.WriteIn, data []byte) (taken bool) {
	f.handles.with(in.Fh, func(h *handle) { // so no reader can open the file between the test and the write
		if w := h.writeOf(in, data); !h.bypassesReaders(w) && !h.syncs(in) {
			h.Store.WriteAs(h.who)
			taken = h.TryWrite(w)
		}
	})
	return taken
}

// Write takes the writes that have to wait.
func (f *FS) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h, ctx := f.handles.get(in.Fh), interruptible(cancel)
	w := h.writeOf(in, data)
	h.Store.WriteAs(h.who)
	if h.setID.Load() && in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 { // the writer may have fewer rights than the opener
		_ = unix.Fchownat(h.Store.Writer().Fd(), "", -1, -1, unix.AT_EMPTY_PATH) // a daemon that may not has its write clear them
	}
	err := h.Write(ctx, w)
	if err == nil && h.syncs(in) {
		err = h.Sync(ctx, in.Flags&unix.O_SYNC != unix.O_SYNC)
	}
	if err != nil {
		if !w.Late {
			err = h.report(err)
		}
		return 0, f.status(err)
	}
	if h.bypassesReaders(w) {
		err = f.server.InvalidatePages(h.node.id, w.Offset, int64(len(data)))
	}
	if h.setID.Load() {
		f.refreshMode(h.file)
	}
	return uint32(len(data)), f.status(err)
}

// Writev is Write as go-fuse offers it. The transport never splits a request.
func (f *FS) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	return f.Write(cancel, in, data[0])
}

// writeOf goes by the request's flags rather than the handle's, since fcntl can change them.
func (h *handle) writeOf(in *fuse.WriteIn, data []byte) sieve.Write {
	w := sieve.Write{Data: data, Offset: int64(in.Offset), Late: in.WriteFlags&fuse.WRITE_CACHE != 0}
	if !w.Late {
		w.Append = in.Flags&unix.O_APPEND != 0
		w.Through = in.Flags&unix.O_DIRECT != 0 || h.setID.Load()
	}
	return w
}

// bypassesReaders reports whether w goes past pages that the kernel may have cached. Older kernels leave them stale.
func (h *handle) bypassesReaders(w sieve.Write) bool {
	return h.direct && !w.Late && h.pageReaders.Load() > 0
}

// syncs reports whether a write must be made durable. After one through its cache, the kernel sends an FSYNC.
func (h *handle) syncs(in *fuse.WriteIn) bool { return h.direct && in.Flags&unix.O_DSYNC != 0 }

// refreshMode follows a write that may have made the store clear set-id bits.
func (f *FS) refreshMode(open *file) {
	if st, err := open.Store.Stat(store.Fresh); err == nil {
		open.noteMode(st.Mode)
	}
	_ = f.server.InvalidateAttributes(open.node.id) // at worst they expire
}

// TryRead answers from dirty and prefetched data.
func (f *FS) TryRead(in *fuse.ReadIn, dst []byte) (int, bool) {
	if in.Offset >= lockmgr.MaxSize {
		return 0, true
	}
	h := f.handles.get(in.Fh)
	if f.exclusive() && h.writes && !h.direct && len(dst) <= store.PageSize && in.Flags&unix.O_DIRECT == 0 {
		f.preload(h.node, h.pageReads.observe(int64(in.Offset)))
	}
	return h.TryRead(dst, int64(in.Offset), &h.stream)
}

// Read takes the reads that need the store. The kernel takes a short count for the end of the file.
func (f *FS) Read(cancel <-chan struct{}, in *fuse.ReadIn, dst []byte) (fuse.ReadResult, fuse.Status) {
	h, ctx, n := f.handles.get(in.Fh), interruptible(cancel), 0
	err := h.Reviving(ctx, func() (err error) {
		n, err = h.Read(ctx, dst, int64(in.Offset))
		return err
	})
	return fuse.ReadResultData(dst[:n]), f.status(err)
}

// Fsync makes all of the file's data durable, whoever wrote it.
func (f *FS) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	const dataOnly = 1
	h := f.handles.get(in.Fh)
	return f.status(h.report(h.Sync(interruptible(cancel), in.FsyncFlags&dataOnly != 0)))
}
