package fs

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"sievefs/internal/control"
	"sievefs/internal/stats"
)

func (f *FS) openFiles() []*file {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.files))
}

// eachFile calls fn for each open file, keeping it open meanwhile.
func (f *FS) eachFile(fn func(*file)) {
	for _, open := range f.openFiles() {
		if open.retain() {
			fn(open)
			open.users.Done()
		}
	}
}

// eachFileAtOnce is eachFile for work that waits for the store.
func (f *FS) eachFileAtOnce(fn func(*file)) {
	var group errgroup.Group
	group.SetLimit(f.opts.QueueDepth)
	f.eachFile(func(open *file) {
		open.users.Add(1)
		group.Go(func() error {
			defer open.users.Done()
			fn(open)
			return nil
		})
	})
	_ = group.Wait() // none fails
}

// flushAll makes everything durable that has been written to a file that is still open.
func (f *FS) flushAll(ctx context.Context) (report control.FlushReport) {
	var mu sync.Mutex
	f.syncPages()
	for _, open := range f.openFiles() {
		open.node.awaitReleases()
	}
	f.eachFileAtOnce(func(open *file) {
		if !open.Store.Writer().Writable {
			return
		}
		err := f.collectPages(open)
		if err == nil {
			err = open.Sync(ctx, false)
		}
		if err != nil {
			mu.Lock()
			defer mu.Unlock()
			report.FailedFiles++
			report.Error = err.Error()
		}
	})
	report.LostBytes = f.counts.Get(stats.LostBytes)
	return report
}

// drain gets all data onto the store, and lets no more in. What cannot be written is reported lost.
func (f *FS) drain() {
	if f.pages.writers.Load() > 0 {
		f.syncPages()
		f.eachFileAtOnce(func(open *file) {
			if err := f.collectPages(open); err != nil {
				open.Log().Error("the kernel kept dirty pages", zap.Error(err))
			}
		})
	}
	f.mu.Lock()
	f.closing = true
	f.mu.Unlock()
	f.eachFile(func(open *file) { open.Seal() })
	f.eachFileAtOnce(func(open *file) {
		open.Finish()
		open.Locks.Close()
	})
}

// Snapshot returns the mount's statistics as the given user may see them. It never waits for the store.
func (f *FS) Snapshot(viewer uint32) stats.Snapshot {
	rewrites, reason := f.home.RewritesGaps()
	files := f.openFiles()
	s := stats.Snapshot{
		Totals: f.counts.Totals(), Phases: f.counts.Phases(), MemoryUsed: f.sieve.MemoryUsed(), MemoryLimit: f.opts.Memory,
		OpenFiles: len(files), Mode: string(f.opts.Mode), UptimeSeconds: time.Since(f.began).Seconds(),
		Store: stats.Store{
			Type: f.home.Type, Remote: f.home.Remote, RewritesGaps: rewrites, Reason: reason,
			CallSeconds: f.home.Costs.WriteCall().Seconds(), BytesPerSecond: f.home.Costs.BytesPerSecond(),
		},
	}
	lastUsed := make(map[*file]time.Time, len(files))
	for _, open := range files {
		summary := open.Summary()
		s.DirtyBytes += summary.Buffered
		lastUsed[open] = summary.LastUsed
		if summary.Failing {
			s.FailingFiles++
		}
	}
	slices.SortFunc(files, func(a, b *file) int { return lastUsed[b].Compare(lastUsed[a]) })
	s.Files = f.describe(files[:min(len(files), stats.MaxFiles)], viewer)
	return s
}

func (f *FS) describe(files []*file, viewer uint32) []stats.File {
	const longestPath = 200 // even if every byte needs escaping, MaxFiles of them fit in an answer
	own := map[*file]bool{}
	if viewer != 0 {
		f.handles.each(func(h *handle) bool {
			if h.uid == viewer {
				own[h.file] = true
			}
			return true
		})
	}
	described := make([]stats.File, 0, len(files))
	for _, open := range files {
		d := open.Describe(open.sizeWhenSeen.Load())
		d.Inode = f.inodeNumber(open.node.key.device, open.node.key.inode)
		if viewer == 0 || own[open] {
			if d.Path = f.pathOf(open.node); len(d.Path) > longestPath {
				d.Path = "..." + d.Path[len(d.Path)-longestPath:]
			}
		}
		described = append(described, d)
	}
	return described
}

// answer returns the value of one of package control's attributes, or nil for any other name.
func (f *FS) answer(ctx context.Context, name string, viewer uint32) ([]byte, error) {
	switch name {
	case control.StatsAttr:
		return json.Marshal(f.Snapshot(viewer))
	case control.FlushAttr:
		return json.Marshal(f.flushAll(ctx))
	}
	return nil, nil
}
