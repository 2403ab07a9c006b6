// Package stats counts what a mount does, and defines the JSON in which it is reported.
package stats

import (
	"sync/atomic"
	"time"
)

// Counter names one of the totals that are kept for a mount and for each open file.
type Counter int

// The counters. Totals documents each.
const (
	AppWrites Counter = iota
	AppWriteBytes
	AppReads
	AppReadBytes
	BackingWrites
	BackingWriteBytes
	BackingReads
	BackingReadBytes
	SievedSpans
	GapBytesRead
	GapBytesWritten
	CacheHits
	Prefetches
	LockWaitNanos
	FlushErrors
	LostBytes
	counters
)

// Totals are the counters' values at one moment.
type Totals struct {
	AppWrites         int64 `json:"app_writes"` // write requests from the kernel
	AppWriteBytes     int64 `json:"app_write_bytes"`
	AppReads          int64 `json:"app_reads"` // read requests that the page cache did not answer
	AppReadBytes      int64 `json:"app_read_bytes"`
	BackingWrites     int64 `json:"backing_writes"` // write calls on the store
	BackingWriteBytes int64 `json:"backing_write_bytes"`
	BackingReads      int64 `json:"backing_reads"` // read calls on the store
	BackingReadBytes  int64 `json:"backing_read_bytes"`
	SievedSpans       int64 `json:"sieved_spans"`      // spans written in one piece, gaps included
	GapBytesRead      int64 `json:"gap_bytes_read"`    // read only to be written back
	GapBytesWritten   int64 `json:"gap_bytes_written"` // written although no program wrote them
	CacheHits         int64 `json:"cache_hits"`        // reads answered from prefetched data
	Prefetches        int64 `json:"prefetches"`        // backing reads made on a guess
	LockWaitNanos     int64 `json:"lock_wait_ns"`      // spent getting internal locks
	FlushErrors       int64 `json:"flush_errors"`
	LostBytes         int64 `json:"lost_bytes"` // given up after their flush had failed
}

// Set is a set of counters that is safe for concurrent use. The zero value belongs to a mount.
type Set struct {
	values [counters]atomic.Int64
	mount  *Set // nil in the mount's own set
	phases [phases]histogram
}

// ForFile returns an empty set whose counts are also added to s.
func (s *Set) ForFile() *Set { return &Set{mount: s} }

// Add adds n to a counter.
func (s *Set) Add(c Counter, n int64) {
	for ; s != nil; s = s.mount {
		s.values[c].Add(n)
	}
}

// Get returns a counter's value.
func (s *Set) Get(c Counter) int64 { return s.values[c].Load() }

// Observe records how long one call on the store took.
func (s *Set) Observe(p Phase, took time.Duration) {
	if s.mount != nil {
		s = s.mount
	}
	s.phases[p].observe(took)
}

// Totals returns the counters' values.
func (s *Set) Totals() Totals {
	return Totals{
		AppWrites: s.Get(AppWrites), AppWriteBytes: s.Get(AppWriteBytes),
		AppReads: s.Get(AppReads), AppReadBytes: s.Get(AppReadBytes),
		BackingWrites: s.Get(BackingWrites), BackingWriteBytes: s.Get(BackingWriteBytes),
		BackingReads: s.Get(BackingReads), BackingReadBytes: s.Get(BackingReadBytes),
		SievedSpans: s.Get(SievedSpans), GapBytesRead: s.Get(GapBytesRead), GapBytesWritten: s.Get(GapBytesWritten),
		CacheHits: s.Get(CacheHits), Prefetches: s.Get(Prefetches), LockWaitNanos: s.Get(LockWaitNanos),
		FlushErrors: s.Get(FlushErrors), LostBytes: s.Get(LostBytes),
	}
}

// Phases returns the histograms of a mount's set.
func (s *Set) Phases() Phases {
	return Phases{Lock: s.phases[PhaseLock].read(), Read: s.phases[PhaseRead].read(), Write: s.phases[PhaseWrite].read()}
}
