package fs

import (
	"sync"

	"golang.org/x/sys/unix"

	"sievefs/internal/extent"
	"sievefs/internal/store"
)

// In exclusive mode the kernel reads each page that is written in part, one at a time and never ahead.
// For a writer that moves steadily through an existing file, the daemon asks it to read ahead.

// pageReads is what one handle's reads of single pages have looked like. The zero value has seen none.
type pageReads struct {
	mu     sync.Mutex
	next   int64
	streak int
	lead   int64 // doubles for as long as the writer keeps to its way
	until  int64 // the end of what has been asked for
}

// observe returns what is worth reading ahead after a read of the page at offset.
func (p *pageReads) observe(offset int64) extent.Range {
	const steady, near, firstLead, longestLead = 8, 2 * store.PageSize, 1 << 20, 8 << 20
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case offset >= p.next && offset <= p.next+near:
		p.streak++
	case offset < p.next || offset > p.until+near: // not merely past the pages that were read ahead
		p.streak, p.lead, p.until = 0, 0, 0
	}
	p.next = offset + store.PageSize
	if p.streak < steady || offset < p.until {
		return extent.Range{}
	}
	p.lead = min(max(firstLead, 4*p.lead), longestLead)
	p.until = p.next + p.lead
	return extent.Range{Start: p.next, End: p.until}
}

func (f *FS) preload(n *node, r extent.Range) {
	if r.Empty() || f.preloading.Swap(true) {
		return
	}
	go func() {
		defer f.preloading.Store(false)
		way, ok := f.tree.route(n)
		if !ok {
			return
		}
		f.client.Do(func(root int) {
			if fd, err := openBeneath(root, way.path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY); err == nil {
				store.WillNeed(fd, r)
				closeQuietly(fd)
			}
		})
	}()
}
