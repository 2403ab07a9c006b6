package sieve

import (
	"iter"

	"github.com/tidwall/btree"

	"sievefs/internal/extent"
)

// layer is a sparse set of a file's bytes. The zero value is empty. Only reading it is safe for concurrent use.
type layer struct {
	chunks btree.Map[int64, *chunk] // by offset / chunkSize; none is empty
	bytes  int64
	memory int64

	latest      *chunk // written last, to spare most writes the search
	latestIndex int64
}

// borrow returns a layer that holds data without a copy. It must not be written to or cleared.
func borrow(data []byte, offset int64) *layer {
	l := &layer{bytes: int64(len(data))}
	for index, part := range chunksOf(extent.At(offset, len(data))) {
		start := uint16(part.Start % chunkSize)
		l.chunks.Set(index, &chunk{pieces: []piece{{start: start, end: start + uint16(part.Len())}}, data: part.Of(data, offset)})
	}
	return l
}

// chunksOf cuts r at the edges of chunks.
func chunksOf(r extent.Range) iter.Seq2[int64, extent.Range] {
	return func(yield func(int64, extent.Range) bool) {
		for index := r.Start / chunkSize; index*chunkSize < r.End; index++ {
			if !yield(index, r.Intersect(extent.At(index*chunkSize, chunkSize))) {
				return
			}
		}
	}
}

func (l *layer) empty() bool { return l.bytes == 0 }

func (l *layer) find(index int64) *chunk {
	if l.latest != nil && l.latestIndex == index {
		return l.latest
	}
	c, _ := l.chunks.Get(index)
	return c
}

// growth returns the most that writing r can add to the layer's memory.
func (l *layer) growth(r extent.Range) (n int64) {
	for index, part := range chunksOf(r) {
		n += l.find(index).growth(int(part.Len()))
	}
	return n
}

func (l *layer) write(data []byte, offset int64, pool *chunkPool) {
	for index, part := range chunksOf(extent.At(offset, len(data))) {
		c := l.find(index)
		if c == nil {
			c = pool.get()
			l.chunks.Set(index, c)
		} else {
			l.account(c, -1)
		}
		c.write(int(part.Start%chunkSize), part.Of(data, offset), pool)
		l.account(c, +1)
		l.latest, l.latestIndex = c, index
	}
}

func (l *layer) account(c *chunk, sign int64) {
	l.bytes += sign * int64(len(c.data))
	l.memory += sign * c.memory()
}

func (l *layer) remove(index int64) *chunk {
	c, _ := l.chunks.Delete(index)
	l.account(c, -1)
	l.latest = nil
	return c
}

// moveTo hands the first chunks that r touches to an empty layer, up to a number of chunks and of bytes.
// It returns what is left of r.
func (l *layer) moveTo(dst *layer, r extent.Range, chunks int, bytes int64) extent.Range {
	for dst.chunks.Len() < chunks && dst.bytes < bytes {
		index := int64(-1)
		l.chunks.Ascend(r.Start/chunkSize, func(i int64, _ *chunk) bool { index = i; return false })
		if r.Empty() || index < 0 || index*chunkSize >= r.End {
			return extent.Range{}
		}
		c := l.remove(index)
		dst.chunks.Set(index, c)
		dst.account(c, +1)
		r.Start = (index + 1) * chunkSize
	}
	return r
}

// truncate forgets the bytes from size on.
func (l *layer) truncate(size int64, pool *chunkPool) {
	for l.span().End > size {
		index, c, _ := l.chunks.Max()
		if base := index * chunkSize; base+int64(c.pieces[0].start) >= size {
			pool.put(l.remove(index))
		} else {
			l.account(c, -1)
			c.truncate(int(size - base))
			l.account(c, +1)
		}
	}
}

// span returns the range from the first byte to the last.
func (l *layer) span() extent.Range {
	firstIndex, first, ok := l.chunks.Min()
	if !ok {
		return extent.Range{}
	}
	lastIndex, last, _ := l.chunks.Max()
	return extent.Range{
		Start: firstIndex*chunkSize + int64(first.pieces[0].start),
		End:   lastIndex*chunkSize + int64(last.pieces[len(last.pieces)-1].end),
	}
}

// fragments yields the bytes within r, in order. An extent that crosses chunks comes in several fragments.
func (l *layer) fragments(r extent.Range) iter.Seq2[extent.Range, []byte] {
	return func(yield func(extent.Range, []byte) bool) {
		l.chunks.Ascend(r.Start/chunkSize, func(index int64, c *chunk) bool {
			base := index * chunkSize
			for _, p := range c.pieces[c.firstReaching(int(max(0, r.Start-base))+1):] {
				whole := extent.Range{Start: base + int64(p.start), End: base + int64(p.end)}
				part := whole.Intersect(r)
				if part.Empty() || !yield(part, part.Of(c.data[p.at:], whole.Start)) {
					return false
				}
			}
			return true
		})
	}
}

// extents yields the longest runs of bytes within r, in order.
func (l *layer) extents(r extent.Range) iter.Seq[extent.Range] {
	return func(yield func(extent.Range) bool) {
		var run extent.Range
		for part := range l.fragments(r) {
			if !run.Empty() && part.Start != run.End {
				if !yield(run) {
					return
				}
				run = extent.Range{}
			}
			run = run.Hull(part)
		}
		if !run.Empty() {
			yield(run)
		}
	}
}

// buffers returns the bytes of an extent, without copying them.
func (l *layer) buffers(r extent.Range) (buffers [][]byte) {
	for _, data := range l.fragments(r) {
		buffers = append(buffers, data)
	}
	return buffers
}

// overlay copies the layer's bytes onto dst, which stands for the file from offset on.
func (l *layer) overlay(dst []byte, offset int64) {
	for part, data := range l.fragments(extent.At(offset, len(dst))) {
		copy(dst[part.Start-offset:], data)
	}
}
