package fs

import (
	"context"
	"sync/atomic"
	"time"

	"sievefs/internal/stats"
	"sievefs/internal/transport"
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
	return f.server.InvalidatePages(open.node.id, 0, 0)
}

// pageFlusher has the kernel hand its dirty pages over in good time, while any handle can make them.
type pageFlusher struct {
	fs      *FS
	syncer  *transport.Syncer
	writers atomic.Int32
	opened  chan struct{}
}

func (p *pageFlusher) start(f *FS, syncer *transport.Syncer) {
	p.fs, p.syncer, p.opened = f, syncer, make(chan struct{}, 1)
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

func (p *pageFlusher) run() {
	// A streaming writer in exclusive mode is followed closely, so that flushing overlaps with its work.
	const closely = 4 * time.Millisecond
	leisurely := max(p.fs.opts.MaxAge/4, closely)
	soonest := leisurely
	if p.fs.exclusive() {
		soonest = closely
	}
	timer, pause, due := time.NewTimer(time.Hour), soonest, time.Time{}
	timer.Stop()
	for {
		select {
		case <-p.fs.Done():
			return
		case <-p.opened:
			if pause = soonest; !due.IsZero() && time.Until(due) < pause {
				continue
			}
		case <-timer.C:
			if due = (time.Time{}); p.writers.Load() == 0 {
				continue
			}
			if pause = min(2*pause, leisurely); p.collect(pause == leisurely) {
				pause = soonest
			}
		}
		due = time.Now().Add(pause)
		timer.Reset(pause)
	}
}

// collect reports whether it brought in more data from writers that have all kept moving forward.
// Without the syncer it has to drop the pages, which is worth it only when they are overdue.
func (p *pageFlusher) collect(overdue bool) (streaming bool) {
	before := p.fs.counts.Get(stats.AppWrites)
	synced := p.syncer.Sync()
	streaming = synced && p.fs.counts.Get(stats.AppWrites) > before
	if streaming || !synced && overdue {
		p.fs.eachFile(func(open *file) {
			streaming = streaming && open.Streaming()
			if !synced {
				_ = p.fs.collectPages(open) // the writer hears of a failed write from the kernel
			}
		})
	}
	return streaming
}
