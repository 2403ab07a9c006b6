package fs

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"sievefs/internal/stats"
)

// The kernel holds dirty pages of its own: those of shared mappings, and in exclusive mode all of them.
// It sends them on close and fsync, but not before an unlock, and otherwise only after half a minute.

// publish gets everything that has been written to the file on this mount onto the store.
func (f *FS) publish(ctx context.Context, open *file) error {
	if err := f.collectPages(open); err != nil {
		return err
	}
	return open.Flush(ctx)
}

// collectPages returns once the kernel has handed over the file's dirty pages.
func (f *FS) collectPages(open *file) error {
	if open.pageWriters.Load() == 0 {
		return nil
	}
	if err := f.server.InvalidatePages(open.node.id, 0, 0); err != nil {
		return err
	}
	return f.server.AwaitPageWrites(open.node.id)
}

// syncPages has the kernel start on all of the mount's dirty pages, in large requests and keeping them cached.
// It reports false if the daemon cannot reach its own mount. A failed write has been reported already.
func (f *FS) syncPages() bool { return f.client.Do(func(root int) { _ = unix.Syncfs(root) }) }

// pageFlusher has the kernel hand its dirty pages over in good time, while any handle can make them.
type pageFlusher struct {
	fs      *FS
	writers atomic.Int32
	opened  chan struct{}
}

func (p *pageFlusher) start(f *FS) {
	p.fs, p.opened = f, make(chan struct{}, 1)
	go p.run()
}

func (p *pageFlusher) count(change int32) {
	if p.writers.Add(change); change > 0 {
		select {
		case p.opened <- struct{}{}:
		default:
		}
	}
}

// closely is how often a streaming writer's pages are collected in exclusive mode, so that flushing
// overlaps with its work.
const closely = 4 * time.Millisecond

func (p *pageFlusher) run() {
	leisurely := max(p.fs.opts.MaxAge/4, closely)
	soonest := leisurely
	if p.fs.exclusive() {
		soonest = closely
	}
	for p.await() {
		pause, due := soonest, time.Now().Add(leisurely)
		for p.writers.Load() > 0 {
			select {
			case <-p.fs.Done():
				return
			case <-p.opened:
				pause = soonest
				if time.Now().Before(due) {
					continue
				}
			case <-time.After(min(pause, time.Until(due))):
			}
			overdue := !time.Now().Before(due)
			if overdue {
				due = time.Now().Add(leisurely)
			}
			pause = min(2*pause, leisurely)
			if (overdue || p.streaming()) && p.collect(overdue) {
				pause = soonest
			}
		}
	}
}

// await returns once a handle has been opened for writing, or reports false at the end.
func (p *pageFlusher) await() bool {
	select {
	case <-p.opened:
		return true
	case <-p.fs.Done():
		return false
	}
}

// streaming reports whether some writer has been at work for a while, and none has gone back over its file.
// Collecting is for the whole mount, and would make such a one write everything many times.
func (p *pageFlusher) streaming() (streaming bool) {
	for _, open := range p.fs.openFiles() {
		if open.pageWriters.Load() > 0 {
			if !open.Streaming() {
				return false
			}
			streaming = streaming || time.Since(open.since) > 2*closely
		}
	}
	return streaming
}

// collect reports whether it brought in any data. Without syncPages it has to drop the pages,
// which is worth it only when they are overdue.
func (p *pageFlusher) collect(overdue bool) bool {
	before := p.fs.counts.Get(stats.AppWrites)
	if p.fs.syncPages() {
		return p.fs.counts.Get(stats.AppWrites) > before
	}
	if overdue {
		p.fs.eachFile(func(open *file) { _ = p.fs.collectPages(open) }) // the writer hears of a failed write from the kernel
	}
	return false
}
