// Package cache reads clean data: it sieves and prefetches for readers that follow a pattern.
//
// The kernel's page cache keeps what has been read. This package holds only what is about to be:
//
//	reads so far    x...x...x
//	cheap gaps                  [ one large window    ]
//	costly gaps                 [x] [x] [x] [x] [x] [x]   small requests, all in flight at once
//
// It knows nothing of dirty data. Whoever changes the backing file calls Invalidate.
package cache

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"sievefs/aio"
	"sievefs/internal/budget"
	"sievefs/internal/extent"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/internal/store"
)

// Cache is what the files of a mount share.
type Cache struct {
	policy  options.Sieving
	window  int64
	maxGap  int64
	memory  *budget.Budget
	held    atomic.Int64
	buffers budget.Pool[byte]
}

// New returns a cache that takes its memory from the mount's budget. No option may be left at zero.
func New(opts options.Options, memory *budget.Budget) *Cache {
	return &Cache{policy: opts.SieveReads, window: opts.ReadWindow, maxGap: opts.MaxGap, memory: memory}
}

// reserve counts the whole cache as one holder, and a greedy one, so that writers keep most of the budget.
func (c *Cache) reserve(n int64) bool {
	const deference = 2
	if !c.memory.TryReserve(n, deference*c.held.Load()) {
		return false
	}
	c.held.Add(n)
	return true
}

func (c *Cache) release(n int64) {
	c.held.Add(-n)
	c.memory.Release(n)
}

// File is the clean data of one backing file. It is safe for concurrent use, up to Close.
type File struct {
	cache    *Cache
	store    *store.File
	engine   *aio.Engine
	counts   *stats.Set
	requests sync.WaitGroup

	mu       sync.Mutex                // never held across a call on the store
	windows  btree.Map[int64, *window] // by End; they never overlap
	order    []*window                 // oldest first, dropped ones included
	held     int64
	fetching int
	size     int64 // nothing past it is fetched on a guess
	expiry   *time.Timer
	misses   map[int64]int64 // by read window: small reads that have gone to the store
}

// Open returns an empty cache for a file.
func (c *Cache) Open(file *store.File, engine *aio.Engine, counts *stats.Set) *File {
	f := &File{cache: c, store: file, engine: engine, counts: counts}
	f.expiry = time.AfterFunc(lifetime, f.expire)
	f.expiry.Stop()
	return f
}

// TryRead fills all of dst from windows that have arrived, or reports false. It never waits.
func (f *File) TryRead(dst []byte, offset int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for at, end := offset, offset+int64(len(dst)); at < end; {
		w, _ := f.windowAtLocked(at)
		if w == nil || !w.holds(at) {
			return false
		}
		at = w.valid.End
	}
	for n := 0; n < len(dst); {
		w, _ := f.windowAtLocked(offset + int64(n))
		n += f.copyLocked(w, dst[n:], offset+int64(n))
	}
	f.counts.Add(stats.CacheHits, 1)
	return true
}

// Read fills dst, and returns less than its length only at the end of the file.
func (f *File) Read(dst []byte, offset int64) (int, error) {
	n, hit := 0, true
	for n < len(dst) {
		copied, missing := f.fromWindow(dst[n:], offset+int64(n))
		n += copied
		if missing == 0 {
			continue
		}
		hit = false
		got, err := f.fromStore(dst[n:n+missing], offset+int64(n))
		if n += got; err != nil || got < missing {
			return n, err
		}
	}
	if hit {
		f.counts.Add(stats.CacheHits, 1)
	}
	return n, nil
}

// fromWindow copies the first bytes of dst from their window, once it has arrived,
// or returns how many of them no window has.
func (f *File) fromWindow(dst []byte, offset int64) (copied, missing int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	w, next := f.windowAtLocked(offset)
	switch {
	case w == nil:
		return 0, int(min(int64(len(dst)), next-offset))
	case !w.done:
		f.mu.Unlock()
		w.request.Wait()
		f.mu.Lock()
		return 0, 0
	case !w.holds(offset): // the file may have grown or changed since
		return 0, len(dst)
	}
	return f.copyLocked(w, dst, offset), 0
}

func (f *File) copyLocked(w *window, dst []byte, offset int64) int {
	n := copy(dst, extent.Range{Start: offset, End: w.valid.End}.Of(w.buffer, w.Start))
	if w.unread -= int64(n); w.unread <= 0 {
		f.dropLocked(w)
	}
	return n
}

func (f *File) fromStore(dst []byte, offset int64) (int, error) {
	f.readAround(extent.At(offset, len(dst)))
	f.store.BeginRead()
	defer f.store.EndRead()
	began := time.Now()
	status := f.engine.Do(&aio.Request{Op: aio.Read, File: f.store.Reader(), Offset: offset, Buffers: [][]byte{dst}, Counts: f.counts})
	if status.Err == nil && status.Bytes > 0 {
		f.store.Costs.ObserveSmallRead(status.Bytes, time.Since(began))
	}
	return status.Bytes, status.Err
}

// Invalidate forgets r, including reads of it that are under way.
func (f *File) Invalidate(r extent.Range) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r == extent.All {
		f.misses = nil
	}
	for r.Start < r.End {
		w, next := f.windowAtLocked(r.Start)
		if w != nil {
			f.invalidateLocked(w, r)
			next = w.End
		}
		r.Start = next
	}
}

// SetSize tells the cache how long the backing file is, so that it does not fetch past the end.
func (f *File) SetSize(size int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.size = size
}

// Close cancels the reads that have not begun, waits for the others, and frees all memory.
func (f *File) Close() {
	f.Invalidate(extent.All)
	f.mu.Lock()
	f.expiry.Stop()
	windows := f.order
	f.order = nil
	f.mu.Unlock()
	for _, w := range windows {
		w.request.Cancel()
	}
	f.requests.Wait()
}
