package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// background keeps count of the requests that the kernel may send with nobody waiting. It sends at most
// maxBackground at a time, and holds a page's second write back until the first has been answered.
type background struct {
	gate sync.RWMutex // shared from before a request is read until it has been counted

	taken, answered atomic.Uint64
	pageWrites      atomic.Uint64 // taken so far
	lastMarker      atomic.Uint64
	markers         sync.Map // channels to close, by marker

	mu      sync.Mutex
	writing map[uint64]int // page writes that are being served, by node
}

// ticket is a request's entry in the counts.
type ticket struct {
	counted bool
	pagesOf uint64 // the node, for a page write
}

func (b *background) take(request []byte) (t ticket) {
	switch header := as[fuse.InHeader](request); {
	case header.Opcode == opWrite && as[fuse.WriteIn](request).WriteFlags&fuse.WRITE_CACHE != 0:
		t.pagesOf = header.NodeId
		b.pageWrites.Add(1)
		b.countWriting(t.pagesOf, +1)
	case header.Opcode != opRead && header.Opcode != opRelease:
		return t
	}
	b.taken.Add(1)
	t.counted = true
	return t
}

func (b *background) finish(t ticket) {
	if t.pagesOf != 0 {
		b.countWriting(t.pagesOf, -1)
	}
	if t.counted {
		b.answered.Add(1)
	}
}

func (b *background) countWriting(node uint64, change int) (writing int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.writing == nil {
		b.writing = map[uint64]int{}
	}
	writing = b.writing[node] + change
	if b.writing[node] = writing; writing == 0 {
		delete(b.writing, node)
	}
	return writing
}

// AwaitPageWrites returns once the writes of a node's pages that the kernel has begun have been answered.
// Before Linux 6.16 a page counts as written as soon as it is queued, so InvalidatePages does not wait for it.
//
// It sends a marker through the kernel's queue until one comes back with no such write near it.
func (s *Server) AwaitPageWrites(node uint64) error {
	const pause, waitsForPagesFrom = 200 * time.Microsecond, 44 // protocol 7.44 came with Linux 6.16
	s.countInvalidating(+1)
	defer s.countInvalidating(-1)
	b := &s.background
	for !s.ended() && s.kernelMinor.Load() < waitsForPagesFrom {
		answered, pageWrites := b.answered.Load(), b.pageWrites.Load()
		idle := b.countWriting(node, 0) == 0
		if err := s.passMarker(node); err != nil {
			return err
		}
		b.gate.Lock()
		quiet := idle && b.pageWrites.Load() == pageWrites && b.taken.Load()-answered < maxBackground
		b.gate.Unlock()
		if quiet {
			break
		}
		time.Sleep(pause)
	}
	return nil
}

// passMarker returns once every request that was queued before the call has been read.
// The marker is the kernel's answer to a request for none of the node's pages.
func (s *Server) passMarker(node uint64) error {
	marker, back := s.background.lastMarker.Add(1), make(chan struct{})
	s.background.markers.Store(marker, back)
	defer s.background.markers.Delete(marker)
	if known, err := s.tell(fuse.NOTIFY_RETRIEVE_CACHE, fuse.NotifyRetrieveOut{NotifyUnique: marker, Nodeid: node}); !known {
		return err
	}
	select {
	case <-back:
	case <-s.done:
	}
	return nil
}

func (b *background) markerReturned(marker uint64) {
	if back, ok := b.markers.LoadAndDelete(marker); ok {
		close(back.(chan struct{}))
	}
}
