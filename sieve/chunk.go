package sieve

import (
	"slices"
	"sort"
	"sync"
	"unsafe"

	"sievefs/internal/budget"
)

// chunkSize bounds what an insertion has to move, and lets a piece fit in six bytes.
const chunkSize = 32 << 10

// chunkOverhead is about what a chunk and its place in the tree take.
const chunkOverhead = 96

// piece is a run of dirty bytes, by offsets within its chunk.
type piece struct {
	start, end uint16
	at         uint16 // where its bytes are in the chunk's data
}

// chunk holds the dirty bytes of one aligned chunkSize of a file, packed, so that gaps take no memory:
//
//	file    ..aaa.....bb....cccc..      pieces  {2,5,0} {10,12,3} {16,20,5}
//	data    aaabbcccc
//
// Pieces are sorted, and neither overlap nor touch.
type chunk struct {
	pieces []piece
	data   []byte
}

// chunkPool recycles chunks and their slices, so that a steady writer allocates nothing.
type chunkPool struct {
	chunks sync.Pool
	pieces budget.Pool[piece]
	data   budget.Pool[byte]
}

func (p *chunkPool) get() *chunk {
	if c, ok := p.chunks.Get().(*chunk); ok {
		return c
	}
	return &chunk{}
}

func (p *chunkPool) put(c *chunk) {
	p.pieces.Put(c.pieces)
	p.data.Put(c.data)
	*c = chunk{}
	p.chunks.Put(c)
}

func chunkMemory(pieces, bytes int) int64 {
	return int64(chunkOverhead + pieces*int(unsafe.Sizeof(piece{})) + bytes)
}

func (c *chunk) memory() int64 { return chunkMemory(cap(c.pieces), cap(c.data)) }

// growth returns the most that writing n bytes can add to c's memory. A nil chunk is one yet to be made.
func (c *chunk) growth(n int) int64 {
	if c == nil {
		return chunkMemory(budget.Capacity(1), budget.Capacity(n))
	}
	pieces := max(cap(c.pieces), budget.Capacity(len(c.pieces)+1))
	bytes := max(cap(c.data), budget.Capacity(min(len(c.data)+n, chunkSize)))
	return chunkMemory(pieces, bytes) - c.memory()
}

// firstReaching returns the index of the first piece that ends at or after offset.
func (c *chunk) firstReaching(offset int) int {
	if last := len(c.pieces) - 1; last < 0 || int(c.pieces[last].end) < offset {
		return last + 1
	}
	return sort.Search(len(c.pieces), func(i int) bool { return int(c.pieces[i].end) >= offset })
}

// position returns where the bytes of piece i are, or would be, in data.
func (c *chunk) position(i int) int {
	if i == len(c.pieces) {
		return len(c.data)
	}
	return int(c.pieces[i].at)
}

// write puts p at offset, merging it with the pieces that it overlaps or touches.
func (c *chunk) write(offset int, p []byte, pool *chunkPool) {
	start, end := offset, offset+len(p)
	first := c.firstReaching(start)
	after := first
	for after < len(c.pieces) && int(c.pieces[after].start) <= end {
		after++
	}
	keptTail := 0
	if first < after {
		start = min(start, int(c.pieces[first].start))
		keptTail = max(0, int(c.pieces[after-1].end)-end)
	} else {
		c.pieces = pool.pieces.Grow(c.pieces, len(c.pieces)+1)
	}
	end += keptTail
	at, oldEnd := c.position(first), c.position(after)

	if added := (end - start) - (oldEnd - at); added > 0 {
		length := len(c.data)
		c.data = pool.data.Grow(c.data, length+added)[:length+added]
		copy(c.data[oldEnd-keptTail+added:], c.data[oldEnd-keptTail:length])
		for i := after; i < len(c.pieces); i++ {
			c.pieces[i].at += uint16(added)
		}
	}
	copy(c.data[at+offset-start:], p)
	c.pieces = slices.Replace(c.pieces, first, after, piece{uint16(start), uint16(end), uint16(at)})
}

// truncate forgets the bytes from offset on.
func (c *chunk) truncate(offset int) {
	keep := c.firstReaching(offset + 1)
	length := c.position(keep)
	if keep < len(c.pieces) && int(c.pieces[keep].start) < offset {
		c.pieces[keep].end = uint16(offset)
		length += offset - int(c.pieces[keep].start)
		keep++
	}
	c.pieces, c.data = c.pieces[:keep], c.data[:length]
}
