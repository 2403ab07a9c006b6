// Package aio moves file data: it is the only place that reads or writes it on the store.
//
// As in MPI-IO, a transfer is a request with a status of its own:
//
//	r := &aio.Request{Op: aio.Read, File: f, Offset: 4096, Buffers: buffers, Counts: counts}
//	engine.Submit(r)
//	status := r.Wait() // or r.Test(), or r.Cancel()
//
//	Submit ──> queue ──> progress loop ──> one of depth slots ──> system calls ──> status
//	Do ──────────────────────────────────────────^
//
// The calls are plain POSIX ones. io_uring would hand the same buffered calls to kernel threads,
// and container runtimes block it.
package aio

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// Engine runs a bounded number of requests at a time. It is safe for concurrent use.
type Engine struct {
	cycle   int
	queue   chan *Request
	slots   chan struct{} // holds a token for each request in flight
	running sync.WaitGroup
	open    atomic.Int64 // submitted and not completed

	admission sync.RWMutex
	closed    bool
}

// New returns an engine with at most depth calls in flight, each of at most cycle bytes.
func New(depth, cycle int) *Engine {
	e := &Engine{cycle: cycle, queue: make(chan *Request, depth), slots: make(chan struct{}, depth)}
	e.running.Go(e.progress)
	return e
}

// Depth returns the most requests that run at a time.
func (e *Engine) Depth() int { return cap(e.slots) }

// Do runs r on the caller's goroutine, which saves two wake-ups over Submit and Wait.
func (e *Engine) Do(r *Request) Status {
	e.slots <- struct{}{}
	defer func() { <-e.slots }()
	return r.transfer(e.cycle)
}

// Submit starts r, and waits only while the queue is full.
func (e *Engine) Submit(r *Request) {
	e.admission.RLock()
	defer e.admission.RUnlock()
	if r.begin(&e.open); e.closed {
		r.Cancel()
		return
	}
	e.queue <- r
}

// TrySubmit is Submit for a request that is not worth waiting for: it reports false if the queue is full.
func (e *Engine) TrySubmit(r *Request) bool {
	if !e.admission.TryRLock() {
		return false
	}
	defer e.admission.RUnlock()
	if e.closed {
		return false
	}
	r.begin(&e.open)
	select {
	case e.queue <- r:
		return true
	default:
		e.open.Add(-1)
		return false
	}
}

// progress starts queued requests, in order, as slots come free.
func (e *Engine) progress() {
	for r := range e.queue {
		e.slots <- struct{}{}
		e.running.Go(func() { e.run(r) })
	}
}

func (e *Engine) run(r *Request) {
	defer func() { <-e.slots }()
	if r.claimed.CompareAndSwap(false, true) {
		r.complete(r.transfer(e.cycle))
	}
}

// Close completes every submitted request, and cancels later ones. It reports those that nobody had waited for or canceled,
// since their owner may have given their buffers away.
func (e *Engine) Close() error {
	e.admission.Lock()
	leaked := e.open.Load()
	e.closed = true
	close(e.queue)
	e.admission.Unlock()
	e.running.Wait()
	if leaked > 0 {
		return fmt.Errorf("%d requests were still outstanding at close", leaked)
	}
	return nil
}
