package sieve

import (
	"time"

	"golang.org/x/sys/unix"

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
	stored := f.confirmSize(int64(st.Size))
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
