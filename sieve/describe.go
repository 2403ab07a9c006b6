package sieve

import (
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/stats"
)

// pattern is what the latest writes looked like, for people to see.
type pattern struct {
	last          extent.Range
	stride, trial int64
}

func (p *pattern) observe(r extent.Range) {
	step := r.Start - p.last.Start
	p.stride = 0
	if step == p.trial {
		p.stride = step
	}
	p.last, p.trial = r, step
}

// Summary is what a mount's totals need of each file.
type Summary struct {
	Buffered int64
	Failing  bool
	LastUsed time.Time
}

// Summary never waits for the store.
func (f *File) Summary() Summary {
	f.mu.Lock()
	defer f.mu.Unlock()
	used := time.Unix(0, max(f.lastRead.Load(), f.times.written.UnixNano(), 0))
	return Summary{f.bufferedLocked(), f.trouble.standing != nil, used}
}

// Describe returns the file's statistics, given its size when it was last seen. It never waits for the store.
func (f *File) Describe(size int64) stats.File {
	f.mu.Lock()
	defer f.mu.Unlock()
	d := stats.File{
		Totals: f.Counts.Totals(), Size: max(size, f.times.Settled.Size, f.endLocked(), f.appends.end), DirtyBytes: f.bufferedLocked(),
		RecordSize: f.pattern.last.Len(), Stride: f.pattern.stride, Detour: f.detour,
	}
	d.DirtyMap = f.dirtyMapLocked(d.Size)
	if f.trouble.standing != nil {
		d.Error = f.trouble.standing.Error()
	}
	return d
}

// dirtyMapLocked goes by chunks where it can, so that it is quick however many pieces there are.
func (f *File) dirtyMapLocked(size int64) string {
	cell := max(1, (size+stats.DirtyMapCells-1)/stats.DirtyMapCells)
	var dirty [stats.DirtyMapCells]int64
	add := func(r extent.Range) {
		for i := r.Start / cell; i*cell < r.End; i++ {
			dirty[i] += r.Intersect(extent.Range{Start: i * cell, End: (i + 1) * cell}).Len()
		}
	}
	for _, l := range [...]*layer{&f.inFlight, &f.dirty} {
		l.chunks.Scan(func(index int64, c *chunk) bool {
			whole := extent.At(index*chunkSize, chunkSize)
			if first := whole.Start / cell; first == (whole.End-1)/cell {
				dirty[first] += int64(len(c.data))
				return true
			}
			for part := range l.fragments(whole) {
				add(part)
			}
			return true
		})
	}
	add(extent.Range{Start: max(0, f.appends.end-f.appends.bytes), End: f.appends.end})
	digits := make([]byte, stats.DirtyMapCells)
	for i, n := range dirty {
		digits[i] = '0' + byte(min(9, (9*n+cell-1)/cell))
	}
	return string(digits)
}
