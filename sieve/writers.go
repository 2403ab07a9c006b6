package sieve

import (
	"context"

	"golang.org/x/sys/unix"

	"sievefs/internal/store"
)

// BeginWriting precedes a file's first writer, which has found st. It returns the attributes as they
// are once no exclusive mount elsewhere can change them, or lockmgr.ErrBusy. Call EndWriting either way.
func (f *File) BeginWriting(ctx context.Context, st unix.Statx_t, created bool) (unix.Statx_t, error) {
	err := f.inTurn(ctx, func() (err error) {
		f.mu.Lock()
		f.writing = true
		retrying := f.bufferedLocked() > 0
		f.mu.Unlock()
		if retrying { // the earlier writers' claim still stands
			return nil
		}
		if err := f.Locks.BeginWriting(ctx, f.exclusive(), created); err != nil {
			return err
		}
		if f.exclusive() && !created { // whole pages will be written, so what they are filled from must be right
			if st, err = f.Store.Settle(); err != nil {
				return err
			}
		}
		seen := store.StampOf(&st)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.watch.begin(seen, f.times.Settled)
		f.altered, f.alone = false, solitude{valid: f.exclusive(), size: seen.Size, dataEnd: seen.Size}
		return nil
	})
	return st, err
}

// EndWriting follows the last writer. Other mounts are told once nothing is left to retry.
func (f *File) EndWriting() {
	f.mu.Lock()
	f.writing, f.alone.valid = false, false
	f.mu.Unlock()
	f.withdrawIfDone()
}

// withdrawIfDone cannot overtake a BeginWriting: its caller has the turn, or is the one that would call that.
func (f *File) withdrawIfDone() {
	f.mu.Lock()
	done := !f.writing && f.bufferedLocked() == 0
	f.mu.Unlock()
	if done {
		f.Locks.EndWriting()
	}
}

// Writing reports whether the file has a writer, or data of one that is gone.
func (f *File) Writing() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writing || f.bufferedLocked() > 0
}
