package stats

import (
	"sync/atomic"
	"time"
)

// Phase names a kind of call on the store whose duration is recorded.
type Phase int

// The phases of a flush.
const (
	PhaseLock Phase = iota
	PhaseRead
	PhaseWrite
	phases
)

// The buckets' bounds grow fourfold from a cached call (16 µs) to a stalled one (17 s).
const (
	buckets    = 11
	firstBound = 16 * time.Microsecond
)

func bound(bucket int) time.Duration { return firstBound << (2 * bucket) }

// Phases holds a histogram for each Phase.
type Phases struct {
	Lock  Histogram `json:"lock"`
	Read  Histogram `json:"read"`
	Write Histogram `json:"write"`
}

// Histogram is a distribution of durations.
type Histogram struct {
	Count   uint64   `json:"count"`
	Seconds float64  `json:"seconds"`
	Buckets []Bucket `json:"buckets"`
}

// Bucket counts all the calls that took at most UpToSeconds.
type Bucket struct {
	UpToSeconds float64 `json:"le"`
	Count       uint64  `json:"count"`
}

type histogram struct {
	counts [buckets + 1]atomic.Uint64 // the last has no bound
	nanos  atomic.Int64
}

func (h *histogram) observe(took time.Duration) {
	bucket := 0
	for bucket < buckets && took > bound(bucket) {
		bucket++
	}
	h.counts[bucket].Add(1)
	h.nanos.Add(int64(took))
}

func (h *histogram) read() Histogram {
	out := Histogram{Seconds: time.Duration(h.nanos.Load()).Seconds()}
	for bucket := range buckets {
		out.Count += h.counts[bucket].Load()
		out.Buckets = append(out.Buckets, Bucket{bound(bucket).Seconds(), out.Count})
	}
	out.Count += h.counts[buckets].Load()
	return out
}
