package sieve

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"sievefs/internal/extent"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/lockmgr"
)

// Write is one write of a program's.
type Write struct {
	Data   []byte
	Offset int64
	// Append puts the data at the end of the file as it is when flushed. Offset is then where that seems to be.
	Append bool
	// Through has the data on the store before the call returns.
	Through bool
	// Late marks a page from the kernel's cache. The program's call has long returned, so to refuse it is to lose it.
	Late bool
}

func (w Write) extent() extent.Range { return extent.At(w.Offset, len(w.Data)) }

var errSealed = fmt.Errorf("the mount is shutting down: %w", syscall.EROFS)

// TryWrite buffers w if that needs no waiting, and allocates nothing for it. Otherwise call Write.
func (f *File) TryWrite(w Write) bool {
	if f.writesThrough(w) || w.extent().End > lockmgr.MaxSize {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.refusalLocked(w) == nil && f.bufferLocked(w)
}

// Write buffers w, waiting for memory if it has to. Only ctx or the file's own flush can end the wait.
func (f *File) Write(ctx context.Context, w Write) error {
	err := f.write(ctx, w)
	if err != nil && w.Late {
		f.reportLost(w.extent(), int64(len(w.Data)), err)
	}
	return err
}

func (f *File) write(ctx context.Context, w Write) error {
	if w.extent().End > lockmgr.MaxSize {
		return syscall.EFBIG
	}
	for !f.writesThrough(w) {
		buffered, progress, err := f.bufferOrFlush(w)
		if buffered || err != nil {
			return err
		}
		if progress == nil {
			break // other files hold the budget, and they may never give it back
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return syscall.EINTR
		}
	}
	return f.writeThrough(ctx, w)
}

func (f *File) writesThrough(w Write) bool {
	return w.Through || f.sieve.opts.Mode == options.ModeAtomic
}

// bufferOrFlush buffers w, or else returns a channel that is closed once a flush has made room.
func (f *File) bufferOrFlush(w Write) (buffered bool, progress <-chan struct{}, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.refusalLocked(w); err != nil {
		return false, nil, err
	}
	if f.bufferLocked(w) {
		return true, nil, nil
	}
	if f.bufferedLocked() == 0 || f.trouble.standing != nil {
		return false, nil, f.trouble.standing
	}
	if f.appends.bytes == 0 {
		f.detour = stats.DetourMemory
	}
	f.flushSoonLocked(extent.All)
	return false, f.pace.progress(), nil
}

func (f *File) refusalLocked(w Write) error {
	switch {
	case f.sealed:
		return errSealed
	case w.Late:
		return nil
	}
	return f.trouble.standing
}

// bufferLocked reports false if there is no room for w, or if appends must get their place first.
func (f *File) bufferLocked(w Write) bool {
	if !w.Append && f.appends.bytes > 0 {
		return false
	}
	held := f.memoryLocked()
	var reserved int64
	if w.Append {
		reserved = f.appends.growth(len(w.Data))
	} else {
		reserved = f.dirty.growth(w.extent())
	}
	if reserved > 0 && !f.sieve.memory.TryReserve(reserved, held) {
		return false
	}
	if w.Append {
		f.appends.add(w, &f.sieve.pool.data)
	} else {
		f.dirty.write(w.Data, w.Offset, &f.sieve.pool)
	}
	if unused := held + reserved - f.memoryLocked(); unused > 0 {
		f.sieve.memory.Release(unused)
	}
	f.countLocked(w)
	f.paceLocked(w, reserved > 0)
	return true
}

func (f *File) countLocked(w Write) {
	f.times.written = time.Now()
	f.times.shown = false
	f.pattern.observe(w.extent())
	f.Counts.Add(stats.AppWrites, 1)
	f.Counts.Add(stats.AppWriteBytes, int64(len(w.Data)))
}

// writeThrough writes from the caller's buffer, after everything that was written before.
func (f *File) writeThrough(ctx context.Context, w Write) error {
	return f.afterFlush(ctx, func() error {
		f.mu.Lock()
		err := f.refusalLocked(w)
		if err == nil {
			f.countLocked(w)
		}
		f.mu.Unlock()
		if err != nil {
			return err
		}
		if w.Append {
			_, err = f.landAppends(ctx, [][]byte{w.Data})
		} else {
			err = f.land(ctx, borrow(w.Data, w.Offset))
		}
		if err != nil && !interrupted(err) {
			f.reportFailure(err)
		}
		return err
	})
}
