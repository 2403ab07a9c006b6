package sieve

import (
	"fmt"
	"syscall"

	"golang.org/x/sync/errgroup"

	"sievefs/aio"
	"sievefs/internal/extent"
	"sievefs/internal/stats"
	"sievefs/internal/store"
)

// runLanes shares the steps among lanes. Steps that adjoin stay in one lane and in order,
// so that a reader on another node never finds zeros in a file that is written sequentially.
func (b *batch) runLanes() error {
	chains := make(chan []step, len(b.steps))
	for first, i := 0, 1; i <= len(b.steps); i++ {
		if i == len(b.steps) || b.steps[i].Start != b.steps[i-1].End {
			chains <- b.steps[first:i]
			first = i
		}
	}
	close(chains)
	buffers := b.scratch
	if buffers == nil {
		buffers = make([][]byte, min(b.exactLanes(), len(chains)))
	}
	var lanes errgroup.Group
	for _, buffer := range buffers[1:] {
		lanes.Go(func() error { return b.runLane(chains, buffer) })
	}
	err := b.runLane(chains, buffers[0])
	if other := lanes.Wait(); err == nil {
		err = other
	}
	return err
}

func (b *batch) exactLanes() int {
	if b.Store.WritesBehind {
		return 1
	}
	return exactLanes
}

func (b *batch) runLane(chains <-chan []step, buffer []byte) error {
	for chain := range chains {
		for _, s := range chain {
			if err := b.runStep(s, buffer); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *batch) runStep(s step, buffer []byte) error {
	if s.method == exact {
		for e := range b.data.extents(s.Range) {
			if err := b.writeExtent(e); err != nil {
				return err
			}
		}
		return nil
	}
	pages := s.Aligned(store.PageSize)
	buffer = buffer[:pages.Len()]
	if s.method == fill {
		clear(buffer)
	} else if err := b.readGaps(s, buffer, pages.Start); err != nil {
		return err
	}
	b.data.overlay(s.Of(buffer, pages.Start), s.Start)
	b.Counts.Add(stats.SievedSpans, 1)
	b.Counts.Add(stats.GapBytesWritten, s.Len()-s.dirty)
	return b.write(s.Range, func(r extent.Range) [][]byte { return [][]byte{r.Of(buffer, pages.Start)} }, true)
}

// errShortRead is never made up for with zeros: they would replace another node's bytes.
var errShortRead = fmt.Errorf("the store returned less than it had just been given: %w", syscall.EIO)

// readGaps reads the server's bytes of a span. Taking the lock has not refreshed this client, which
// may believe in a shorter file. Writing the last extent first corrects its idea of the size, and
// clears GlusterFS's cache of small files.
func (b *batch) readGaps(s step, buffer []byte, offset int64) error {
	if err := b.writeExtent(s.last); err != nil {
		return err
	}
	n, err := b.readDirect(buffer, offset)
	b.calls.Add(1)
	b.moved.Add(int64(n))
	switch {
	case err != nil:
		return fmt.Errorf("read %v: %w", s.Range, err)
	case offset+int64(n) < s.End:
		return errShortRead
	}
	b.Counts.Add(stats.GapBytesRead, s.Len()-s.dirty)
	return nil
}

// writeExtent writes dirty bytes from where they lie. Chunks are packed, so only full ones are aligned.
func (b *batch) writeExtent(e extent.Range) error { return b.write(e, b.data.buffers, false) }

// write writes r. Its middle goes past the page cache if it is long enough for that to be faster.
func (b *batch) write(r extent.Range, bytesOf func(extent.Range) [][]byte, pageAligned bool) error {
	unit := int64(chunkSize)
	if pageAligned {
		unit = store.PageSize
	}
	middle := extent.Range{Start: extent.RoundDown(r.Start+unit-1, unit), End: extent.RoundDown(r.End, unit)}
	if !b.Store.StreamsDirect || middle.Len() < store.LargeTransfer || !store.PageAligned(bytesOf(middle)[0]) {
		return b.writeTo(b.Store.Writer(), r, bytesOf)
	}
	streamer := b.Store.Streamer(b.Store.Writer())
	b.streamer.Store(streamer)
	if err := b.writeTo(b.Store.Writer(), extent.Range{Start: r.Start, End: middle.Start}, bytesOf); err != nil {
		return err
	}
	if err := b.writeTo(streamer, middle, bytesOf); err != nil {
		return err
	}
	return b.writeTo(b.Store.Writer(), extent.Range{Start: middle.End, End: r.End}, bytesOf)
}

func (b *batch) writeTo(d *store.Descriptor, r extent.Range, bytesOf func(extent.Range) [][]byte) error {
	if r.Empty() {
		return nil
	}
	if err := b.checkLease(); err != nil {
		return err
	}
	b.calls.Add(1)
	b.moved.Add(r.Len())
	status := b.Engine.Do(&aio.Request{Op: aio.Write, File: d, Offset: r.Start, Buffers: bytesOf(r), Counts: b.Counts})
	if status.Err != nil {
		return fmt.Errorf("write %v: %w", r, status.Err)
	}
	return nil
}

func (b *batch) checkLease() error {
	if !b.wary {
		return nil
	}
	return b.lease.Check()
}
