package cache

import (
	"math"
	"time"

	"sievefs/aio"
	"sievefs/internal/budget"
	"sievefs/internal/extent"
	"sievefs/internal/store"
)

// window is a page-aligned range that has been read ahead, or is being read. File.mu guards it.
type window struct {
	extent.Range
	buffer  []byte
	request aio.Request
	born    time.Time
	done    bool
	valid   extent.Range // empty until it is done, and after an error
	unread  int64
	dropped bool
}

const (
	// windowOverhead is about what a window and its request take besides the buffer.
	windowOverhead = 512
	// lifetime frees the budget that an idle reader holds, and bounds how stale a guess can be.
	lifetime = time.Second
)

func (w *window) memory() int64 { return int64(budget.Capacity(int(w.Len()))) + windowOverhead }

func (w *window) holds(offset int64) bool { return w.valid.Contains(extent.At(offset, 1)) }

// invalidateLocked keeps what lies after r, which a program that writes behind its reads has yet to come to.
func (f *File) invalidateLocked(w *window, r extent.Range) {
	if w.done && r.End < w.valid.End {
		w.valid.Start = max(w.valid.Start, r.End)
	} else {
		f.dropLocked(w)
	}
}

// windowAtLocked returns the window that holds offset, or else where the next one starts.
func (f *File) windowAtLocked(offset int64) (found *window, next int64) {
	next = math.MaxInt64
	f.windows.Ascend(offset+1, func(_ int64, w *window) bool {
		if w.Start <= offset {
			found = w
		}
		next = w.Start
		return false
	})
	return found, next
}

func (f *File) openWindowLocked(r extent.Range) bool {
	w := &window{Range: r, born: time.Now(), unread: r.Len()}
	f.evictLocked(w.memory())
	if !f.cache.reserve(w.memory()) {
		return false
	}
	w.buffer = f.cache.buffers.Get(int(r.Len()))
	w.request = aio.Request{
		Op: aio.Read, File: f.store.Reader(), Offset: r.Start, Buffers: [][]byte{w.buffer}, Counts: f.counts,
		OnDone: func(s aio.Status) { f.filled(w, s) },
	}
	if f.store.StreamsDirect && r.Len() >= store.LargeTransfer {
		w.request.File, w.request.Alignment = directIfPossible{f.store}, store.PageSize
	}
	f.held += w.memory()
	if !f.engine.TrySubmit(&w.request) {
		f.freeLocked(w)
		return false
	}
	f.store.BeginRead()
	f.fetching++
	f.requests.Add(1)
	f.windows.Set(w.End, w)
	f.order = append(f.order, w)
	if len(f.order) == 1 {
		f.expiry.Reset(lifetime)
	}
	return true
}

// directIfPossible leaves opening the O_DIRECT descriptor to a worker, since that may block.
type directIfPossible struct{ *store.File }

func (d directIfPossible) ReadAt(buffers [][]byte, offset int64) (int, error) {
	return d.Streamer(d.Reader()).ReadAt(buffers, offset)
}

func (d directIfPossible) WriteAt(buffers [][]byte, offset int64) (int, error) {
	return d.Streamer(d.Writer()).WriteAt(buffers, offset)
}

// filled ignores an error: the read that needs the bytes will go to the store, and meet it there.
func (f *File) filled(w *window, s aio.Status) {
	defer f.requests.Done()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.store.EndRead()
	f.fetching--
	w.done = true
	if s.Err == nil {
		w.valid = extent.At(w.Start, s.Bytes)
	}
	if w.dropped {
		f.freeLocked(w)
	}
}

// evictLocked drops the oldest windows until need more bytes fit in this file's share,
// which is twice what its readers are ahead.
func (f *File) evictLocked(need int64) {
	share := 2 * windowsAhead * (f.cache.window + windowOverhead)
	for len(f.order) > 0 && (f.order[0].dropped || f.held+need > share && f.order[0].done) {
		f.dropLocked(f.order[0])
		f.order = f.order[1:]
	}
}

func (f *File) expire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.order) > 0 && time.Since(f.order[0].born) >= lifetime {
		f.dropLocked(f.order[0])
		f.order = f.order[1:]
	}
	if len(f.order) > 0 {
		f.expiry.Reset(lifetime)
	}
}

// dropLocked makes a window unreachable. If it is still being read, filled frees it.
func (f *File) dropLocked(w *window) {
	if w.dropped {
		return
	}
	w.dropped = true
	f.windows.Delete(w.End)
	if w.done {
		f.freeLocked(w)
	}
}

func (f *File) freeLocked(w *window) {
	f.cache.buffers.Put(w.buffer)
	w.buffer, w.request.Buffers = nil, nil
	f.held -= w.memory()
	f.cache.release(w.memory())
}
