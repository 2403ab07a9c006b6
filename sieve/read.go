package sieve

import (
	"context"
	"time"

	"sievefs/aio"
	"sievefs/cache"
	"sievefs/internal/extent"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/internal/store"
	"sievefs/lockmgr"
)

// TryRead is Read if that needs no waiting, and otherwise reports false. Either way it lets the cache
// learn from the read, so call it first.
func (f *File) TryRead(dst []byte, offset int64, stream *cache.Stream) (int, bool) {
	if f.sieve.opts.Mode == options.ModeAtomic {
		return 0, false
	}
	r := extent.At(offset, len(dst))
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.appends.bytes > 0:
		return 0, false
	case f.coversLocked(r):
	case f.alone.valid && offset >= f.alone.dataEnd:
		// The kernel fills a page in a hole before it writes part of it, which shows the writer's way early.
		f.pace.revisits = f.pace.revisits || offset < f.alone.lastHole
		f.alone.lastHole = offset
		dst = dst[:max(0, min(r.End, max(f.alone.size, f.endLocked()))-offset)]
		clear(dst)
	default:
		f.clean.Expect(stream, r)
		// Under mu no flush can end, so the layers hide whatever one has made stale in the cache.
		if !f.clean.TryRead(dst, offset) {
			return 0, false
		}
	}
	f.overlayLocked(dst, offset)
	f.countRead(len(dst))
	return len(dst), true
}

// Read fills dst, and returns less than its length only at the end of the file.
func (f *File) Read(ctx context.Context, dst []byte, offset int64) (n int, err error) {
	if f.hasAppends() { // they have no place until they are flushed
		if err := f.Flush(ctx); err != nil {
			return 0, err
		}
	}
	if f.sieve.opts.Mode == options.ModeAtomic {
		n, err = f.readAtomically(ctx, dst, offset)
	} else {
		n, err = f.readLayers(dst, offset)
	}
	f.countRead(n)
	return n, err
}

func (f *File) countRead(n int) {
	f.lastRead.Store(time.Now().UnixNano())
	f.Counts.Add(stats.AppReads, 1)
	f.Counts.Add(stats.AppReadBytes, int64(n))
}

func (f *File) coversLocked(r extent.Range) bool {
	for !r.Empty() {
		before := r.Start
		for _, l := range [...]*layer{&f.dirty, &f.inFlight} {
			for part := range l.fragments(r) {
				if part.Start > r.Start {
					break
				}
				r.Start = part.End
			}
		}
		if r.Start == before {
			return false
		}
	}
	return true
}

func (f *File) overlayLocked(dst []byte, offset int64) {
	f.inFlight.overlay(dst, offset)
	f.dirty.overlay(dst, offset)
}

// readLayers copies the buffered bytes before it reads the store. The other way round, a flush
// between the two would take bytes from memory that the store had not shown yet.
func (f *File) readLayers(dst []byte, offset int64) (int, error) {
	r := extent.At(offset, len(dst))
	var buffered layer
	defer buffered.truncate(0, &f.sieve.pool)
	f.mu.Lock()
	for _, l := range [...]*layer{&f.inFlight, &f.dirty} {
		for part, data := range l.fragments(r) {
			buffered.write(data, part.Start, &f.sieve.pool)
		}
	}
	end := f.endLocked()
	f.mu.Unlock()

	n := len(dst)
	if buffered.bytes < r.Len() {
		stored, err := f.readStored(dst, offset)
		if err != nil {
			return 0, err
		}
		n = int(max(int64(stored), min(end, r.End)-offset))
		clear(dst[stored:n])
	}
	buffered.overlay(dst, offset)
	return n, nil
}

// readStored does not believe an end of the file that comes before bytes which this mount has put there.
func (f *File) readStored(dst []byte, offset int64) (int, error) {
	const tries = 3
	for range tries {
		n, err := f.clean.Read(dst, offset)
		if end := offset + int64(n); err != nil || n == len(dst) || f.confirmSize(end) <= end {
			return n, err
		}
		if err := f.Refresh(); err != nil {
			return 0, err
		}
	}
	return 0, errShortRead
}

// readAtomically reads the server's bytes while no write to them is under way on any node.
func (f *File) readAtomically(ctx context.Context, dst []byte, offset int64) (int, error) {
	r := extent.At(offset, len(dst)).Intersect(extent.Range{End: lockmgr.MaxSize})
	if r.Empty() {
		return 0, nil
	}
	lease, err := f.Locks.Lease(ctx, r, store.ReadLock)
	if err != nil {
		return 0, err
	}
	defer lease.Release()
	if err := f.Refresh(); err != nil {
		return 0, err
	}
	if !f.Store.Remote || f.Store.Direct() == nil {
		return f.clean.Read(dst, offset)
	}
	pages := r.Aligned(store.PageSize)
	buffer := f.sieve.pool.data.Get(int(pages.Len()))
	defer f.sieve.pool.data.Put(buffer)
	f.Store.BeginRead()
	defer f.Store.EndRead()
	n, err := f.readDirect(buffer, pages.Start)
	if found := r.Intersect(extent.At(pages.Start, n)); !found.Empty() {
		return copy(dst, found.Of(buffer, pages.Start)), err
	}
	return 0, err
}

// readDirect reads whole pages past this node's cache, which a lock does not refresh.
func (f *File) readDirect(buffer []byte, offset int64) (int, error) {
	status := f.Engine.Do(&aio.Request{
		Op: aio.Read, File: f.Store.Direct(), Offset: offset, Buffers: [][]byte{buffer}, Alignment: store.PageSize, Counts: f.Counts,
	})
	return status.Bytes, status.Err
}

// Refresh forgets what this node has cached of the file, so that reads see other nodes' writes.
// It does not go by timestamps, which on NFS miss half of a peer's writes.
func (f *File) Refresh() error {
	st, err := f.Store.Stat(store.Fresh)
	if err != nil {
		return err
	}
	return f.Forget(int64(st.Size))
}

// Forget is Refresh for a caller that has just had the file's size from the server.
func (f *File) Forget(size int64) error {
	err := f.Store.DropPages()
	f.clean.Invalidate(extent.All)
	f.clean.SetSize(size)
	return err
}
