package cache

import (
	"math"
	"sync"

	"sievefs/internal/extent"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/internal/store"
)

// Stream is the reading pattern of one open handle. The zero value is ready to use.
type Stream struct {
	mu       sync.Mutex
	detector detector
	covered  int // how many of the coming reads have been fetched
	caution  int // steps that a pattern must hold before it is believed; grows while guesses go unused
}

// windowsAhead is how many read windows a dense reader may be ahead of itself: enough to keep the
// store busy while the program works through the first.
const windowsAhead = 4

// Expect notes that r is being read through s, and starts fetching what will probably be read next.
// It never waits.
func (f *File) Expect(s *Stream, r extent.Range) {
	if !f.prefetches() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(r)
	if s.detector.period == 0 {
		return
	}
	// The lead doubles while the pattern holds, and is topped up by halves so that requests stay large.
	const growth = 4
	lead := min(growth*(s.detector.run-s.caution), f.longestLead(&s.detector))
	if lead <= 0 || s.covered > lead/2 {
		return
	}
	gap, pending := f.cheapGap(), extent.Range{}
	for ahead := s.covered + 1; ahead <= lead; ahead++ {
		next := s.detector.predict(ahead)
		joined := pending.Hull(next)
		if !pending.Empty() && (joined.Len()-pending.Len()-next.Len() > gap || joined.Len() > f.cache.window) {
			if !f.fetch(pending) {
				return
			}
			s.covered, joined = ahead-1, next
		}
		pending = joined
	}
	if f.fetch(pending) {
		s.covered = lead
	}
}

func (s *Stream) observe(r extent.Range) {
	const mostCaution = 32
	d := &s.detector
	run, sameLength := d.run, d.reads > 0 && d.recent(0).Len() == r.Len()
	switch continued := d.observe(r); {
	case continued && (sameLength || !d.adjoins(0)):
		s.covered = max(s.covered-1, 0)
		return
	case continued: // the guesses were in units of another length
	case s.covered > run-s.caution && s.covered > 0: // more guesses wasted than used
		s.caution = min(2*s.caution+1, mostCaution)
	case run > s.caution:
		s.caution /= 2
	}
	s.covered = 0
}

// longestLead returns how many reads ahead it is worth being: by bytes where they share windows,
// and by requests in flight where each needs its own.
func (f *File) longestLead(d *detector) int {
	step := d.predict(d.period+1).Start - d.predict(1).Start
	step, length := max(step, -step)/int64(d.period), d.recent(0).Len()
	byBytes := func(each int64) int { return int(max(1, windowsAhead*f.cache.window/max(each, store.PageSize))) }
	if step-length <= f.cheapGap() {
		return byBytes(step)
	}
	return min(byBytes(length), f.mostInFlight())
}

// mostInFlight leaves most of the engine to other files, in case this one stalls.
func (f *File) mostInFlight() int { return max(1, f.engine.Depth()/2) }

func (f *File) prefetches() bool {
	policy := f.cache.policy
	return policy == options.SieveAlways || policy == options.SieveAuto && f.store.Remote
}

// cheapGap returns the longest gap that costs less to read than another call does.
func (f *File) cheapGap() int64 {
	if f.cache.policy == options.SieveAlways {
		return f.cache.maxGap
	}
	return min(f.cache.maxGap, f.store.Costs.BytesPerRead())
}

// fetch starts reading the parts of r that no window has. It reports false if there is no room to.
func (f *File) fetch(r extent.Range) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	r = r.Intersect(extent.Range{End: f.size})
	if r.Empty() {
		return true
	}
	for r = r.Aligned(store.PageSize); !r.Empty(); {
		w, next := f.windowAtLocked(r.Start)
		if w != nil {
			r.Start = w.End
			continue
		}
		part := extent.Range{Start: r.Start, End: min(r.End, next, r.Start+f.cache.window)}
		if f.fetching >= f.mostInFlight() || !f.openWindowLocked(part) {
			return false
		}
		f.counts.Add(stats.Prefetches, 1)
		r.Start = part.End
	}
	return true
}

// readAround serves readers that follow no pattern. Once their small reads within one window have cost
// as much as all of it would, the rest is fetched into the store's own page cache, which can keep it longer.
func (f *File) readAround(r extent.Range) {
	const remembered, fewest = 4096, 3
	if !f.prefetches() || r.Len() > f.cache.window/16 {
		return
	}
	around := extent.At(extent.RoundDown(r.Start, f.cache.window), int(f.cache.window))
	f.mu.Lock()
	if f.misses == nil || len(f.misses) >= remembered {
		f.misses = map[int64]int64{}
	}
	f.misses[around.Start]++
	due := f.misses[around.Start] >= max(fewest, f.cache.window/max(1, f.store.Costs.BytesPerRead()))
	if due {
		f.misses[around.Start] = math.MinInt64
	}
	f.mu.Unlock()
	if due {
		f.store.WillNeed(around)
	}
}
