package sieve

import (
	"context"
	"sync"
	"time"

	"sievefs/internal/extent"
)

// pacing decides when a file is flushed without being asked to. File.mu guards it.
type pacing struct {
	timer *time.Timer
	armed bool

	wanted   extent.Range // what the flusher is to do next
	flushing bool
	flusher  sync.WaitGroup
	waiters  chan struct{}

	// A writer that moves forward has its windows flushed behind it, until it comes back to one.
	streamed extent.Range
	started  bool
	revisits bool
}

// progress returns a channel that is closed when memory has been freed or a flush has failed.
func (p *pacing) progress() <-chan struct{} {
	if p.waiters == nil {
		p.waiters = make(chan struct{})
	}
	return p.waiters
}

func (p *pacing) progressed() {
	if p.waiters != nil {
		close(p.waiters)
		p.waiters = nil
	}
}

// restart gives a writer that has synced the benefit of the doubt again.
func (p *pacing) restart() { p.started, p.revisits = false, false }

// leftBehind returns the windows that a write of r shows to be finished.
func (p *pacing) leftBehind(r extent.Range, window int64) extent.Range {
	if !p.started {
		start := extent.RoundDown(r.Start, window)
		p.streamed, p.started = extent.Range{Start: start, End: start}, true
	}
	// Programs keep updating a header, which says nothing about the rest.
	const header = 64 << 10
	p.revisits = p.revisits || r.End > header && r.Start < p.streamed.End
	if p.revisits || r.End-p.streamed.End < window {
		return extent.Range{}
	}
	finished := extent.Range{Start: p.streamed.End, End: extent.RoundDown(r.End, window)}
	p.streamed.End = finished.End
	return finished
}

// paceLocked starts whatever flush the write w makes due.
func (f *File) paceLocked(w Write, grew bool) {
	// The rest of --max-age is for the kernel to hand its pages over, and for the flush itself.
	f.armLocked(f.sieve.opts.MaxAge / 2)
	if w.Append {
		if f.appends.bytes >= f.sieve.opts.Window {
			f.flushSoonLocked(extent.All)
		}
	} else {
		f.flushSoonLocked(f.pace.leftBehind(w.extent(), f.sieve.opts.Window))
	}
	if grew {
		if 2*f.memoryLocked() > f.sieve.memory.Free() { // two thirds of the way to this file's limit
			f.flushSoonLocked(extent.All)
		}
		f.sieve.relieve()
	}
}

func (f *File) armLocked(delay time.Duration) {
	if !f.pace.armed && !f.sealed {
		f.pace.armed = true
		f.pace.timer.Reset(delay)
	}
}

func (f *File) disarmLocked() {
	f.pace.armed = false
	f.pace.timer.Stop()
}

// aged is the timer's function. It is also what retries a failed flush.
func (f *File) aged() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pace.armed = false
	f.startFlusherLocked(extent.All)
}

func (f *File) flushIfHolding(share int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.memoryLocked() > share {
		f.flushSoonLocked(extent.All)
	}
}

// flushSoonLocked has r flushed in the background. A failing file is left to its timer.
func (f *File) flushSoonLocked(r extent.Range) {
	if !r.Empty() && f.trouble.standing == nil {
		f.startFlusherLocked(r)
	}
}

func (f *File) startFlusherLocked(r extent.Range) {
	f.pace.wanted = f.pace.wanted.Hull(r)
	if !f.pace.flushing && !f.sealed {
		f.pace.flushing = true
		f.pace.flusher.Go(f.flushWanted)
	}
}

func (f *File) flushWanted() {
	for {
		f.mu.Lock()
		r := f.pace.wanted
		f.pace.wanted, f.pace.flushing = extent.Range{}, !r.Empty()
		f.mu.Unlock()
		if r.Empty() {
			return
		}
		_ = f.inTurn(context.Background(), func() error { return f.drain(context.Background(), r) }) // trouble keeps the error
	}
}

// Streaming reports whether the file's writers have so far only moved forward.
func (f *File) Streaming() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.pace.revisits
}
