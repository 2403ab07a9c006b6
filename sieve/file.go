package sieve

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"sievefs/aio"
	"sievefs/cache"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/internal/store"
	"sievefs/lockmgr"
)

// Backing is what a File needs of the layers below.
type Backing struct {
	Store  *store.File
	Locks  *lockmgr.Locks
	Engine *aio.Engine
	Counts *stats.Set
	// Log returns a logger that names the file.
	Log func() *zap.Logger
	// LookUp has the store's client look the file up by its name, if it has one.
	LookUp func()
}

// File is the buffered state of one backing inode. It is safe for concurrent use, up to Close.
type File struct {
	Backing
	sieve     *Sieve
	clean     *cache.File
	delivered atomic.Int64 // the end of what this mount has put on the store; changed with the turn
	lastRead  atomic.Int64 // as Unix nanoseconds

	// turn has a token while the store is being changed, so that changes land in order.
	// Its holder alone may use watch and sync, or change inFlight (with mu too) and read it without mu.
	turn  chan struct{}
	watch watch
	sync  *syncing // set during Sync

	mu       sync.Mutex // never held across a call on the store
	dirty    layer
	inFlight layer
	appends  appendQueue
	trouble  trouble
	pace     pacing
	times    Times
	pattern  pattern
	detour   stats.Detour
	sealed   bool
	writing  bool // between BeginWriting and EndWriting
	altered  bool // by this mount, since it was opened
	alone    solitude
}

// Open returns the state of a file that has nothing buffered. seen is its stamp now, and
// before is what Finish returned when it was last open.
func (s *Sieve) Open(b Backing, seen store.Stamp, before Times) *File {
	f := &File{Backing: b, sieve: s, clean: s.cache.Open(b.Store, b.Engine, b.Counts), turn: make(chan struct{}, 1), times: before}
	f.watch.begin(seen, before.Settled)
	f.delivered.Store(before.Settled.Size)
	f.clean.SetSize(seen.Size)
	f.pace.timer = time.AfterFunc(time.Hour, f.aged)
	f.pace.timer.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[f] = struct{}{}
	return f
}

// Finish seals the file, flushes one last time, and gives up what still cannot be written.
func (f *File) Finish() Times {
	f.Seal()
	if f.Flush(context.Background()) != nil {
		f.giveUp()
	}
	return f.Times()
}

// Close follows Finish. No other call may be under way.
func (f *File) Close() {
	f.pace.flusher.Wait()
	f.clean.Close()
	f.sieve.mu.Lock()
	delete(f.sieve.files, f)
	f.sieve.mu.Unlock()
}

// Seal refuses writes from now on, and ends flushing in the background.
func (f *File) Seal() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sealed = true
	f.pace.timer.Stop()
}

func (f *File) exclusive() bool { return f.sieve.opts.Mode == options.ModeExclusive }

func (f *File) memoryLocked() int64 { return f.dirty.memory + f.inFlight.memory + f.appends.memory }

func (f *File) bufferedLocked() int64 { return f.dirty.bytes + f.inFlight.bytes + f.appends.bytes }

// endLocked returns the end of the last buffered byte that has its place.
func (f *File) endLocked() int64 { return max(f.dirty.span().End, f.inFlight.span().End) }

// truncateLocked forgets the bytes of l from size on, and frees their memory.
func (f *File) truncateLocked(l *layer, size int64) {
	before := l.memory
	l.truncate(size, &f.sieve.pool)
	f.sieve.memory.Release(before - l.memory)
	f.pace.progressed()
}
