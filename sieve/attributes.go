package sieve

import (
	"time"

	"golang.org/x/sys/unix"

	"sievefs/internal/extent"
	"sievefs/internal/stats"
	"sievefs/internal/store"
)

// Times keeps a flush from moving a modification time that a program has seen. It outlives the open file.
type Times struct {
	// Settled is the stamp that this mount's latest change left on the store.
	Settled store.Stamp

	written  time.Time // of the latest write
	shown    bool      // written has been given out as the mtime
	ownCtime bool      // the attributes have been changed since
}

// Apply puts the time of the latest write into st, if that was shown and the store still has what it left.
func (t Times) Apply(st *unix.Statx_t) {
	if !t.shown || st.Mtime != t.Settled.Mtime {
		return
	}
	if st.Ctime == t.Settled.Ctime && !t.ownCtime {
		st.Ctime = timestamp(t.written)
	}
	st.Mtime = timestamp(t.written)
}

func timestamp(t time.Time) unix.StatxTimestamp {
	return unix.StatxTimestamp{Sec: t.Unix(), Nsec: uint32(t.Nanosecond())}
}

func timeOf(t unix.StatxTimestamp) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }

// Times returns what the file knows about its times.
func (f *File) Times() Times {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.times
}

// Settled returns the stamp of the content that programs have written: unaltered if they have not,
// and the zero Stamp if the store does not have it.
func (f *File) Settled(unaltered store.Stamp) store.Stamp {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.trouble.lost || f.bufferedLocked() > 0:
		return store.Stamp{}
	case f.altered:
		return f.times.Settled
	}
	return unaltered
}

// Stat returns what stat returns, with the size and times of the buffered writes put in.
// It looks at those before and after, since a flush may end or a write begin in between.
func (f *File) Stat(stat func() (unix.Statx_t, error)) (unix.Statx_t, error) {
	f.mu.Lock()
	end, wasDirty := max(f.endLocked(), f.appends.end), f.bufferedLocked() > 0
	f.mu.Unlock()
	st, err := stat()
	if err != nil {
		return st, err
	}
	stored := int64(st.Size)
	f.clean.SetSize(stored)

	f.mu.Lock()
	defer f.mu.Unlock()
	size := max(end, f.appends.end, max(stored, f.endLocked())+f.appends.queued)
	st.Size = uint64(size)
	if buffered := f.bufferedLocked(); wasDirty || buffered > 0 {
		// Programs take a file with fewer blocks than bytes for sparse, and one with none for empty.
		const blockSize = 512
		st.Blocks = max(st.Blocks, min(st.Blocks+uint64(buffered+blockSize-1)/blockSize, (st.Size+blockSize-1)/blockSize))
		st.Mtime, st.Ctime = timestamp(f.times.written), timestamp(f.times.written)
		f.times.shown, f.times.ownCtime = true, false
	} else {
		f.times.Apply(&st)
	}
	return st, nil
}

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
