package aio

import (
	"errors"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"sievefs/internal/stats"
)

// File is where data goes and comes from. Each method is one system call, which may move fewer
// bytes than it was given, and is safe for concurrent use.
type File interface {
	ReadAt(buffers [][]byte, offset int64) (int, error)
	WriteAt(buffers [][]byte, offset int64) (int, error)
}

// Op is the direction of a transfer.
type Op int

// The directions.
const (
	Read Op = iota
	Write
)

// Status is the outcome of a request. A read that meets the end of the file has a short Bytes and no Err.
type Status struct {
	Bytes int
	Err   error
}

// ErrCanceled is the error of a request that was canceled before it began.
var ErrCanceled = errors.New("request canceled")

// Request moves contiguous bytes of a file to or from buffers, which it owns until it completes.
type Request struct {
	Op      Op
	File    File
	Offset  int64
	Buffers [][]byte
	// Alignment is set for an O_DIRECT read, which cannot go on from an odd offset.
	// A count that is no multiple of it is the end of the file.
	Alignment int
	Counts    *stats.Set
	// OnDone, if set, is called once the status is known and before Wait returns.
	OnDone func(Status)

	claimed atomic.Bool   // by a worker or by Cancel
	open    *atomic.Int64 // the engine's count of outstanding requests
	done    chan struct{}
	status  Status
}

// Test returns the status of a submitted request, if it has completed.
func (r *Request) Test() (Status, bool) {
	select {
	case <-r.done:
		return r.status, true
	default:
		return Status{}, false
	}
}

// Wait returns the status of a submitted request, once it has completed.
func (r *Request) Wait() Status {
	<-r.done
	return r.status
}

// Cancel completes a submitted request with ErrCanceled, and reports false if it has already begun.
func (r *Request) Cancel() bool {
	if !r.claimed.CompareAndSwap(false, true) {
		return false
	}
	r.complete(Status{Err: ErrCanceled})
	return true
}

func (r *Request) begin(open *atomic.Int64) {
	r.done, r.open = make(chan struct{}), open
	open.Add(1)
}

func (r *Request) complete(s Status) {
	r.status = s
	r.open.Add(-1)
	if r.OnDone != nil {
		r.OnDone(s)
	}
	close(r.done)
}

// transfer posts the request in calls of at most cycle bytes, and posts again what a call leaves.
func (r *Request) transfer(cycle int) Status {
	var moved int
	for {
		part := slice(r.Buffers, moved, cycle)
		if len(part) == 0 {
			return Status{Bytes: moved}
		}
		n, err := r.call(part, r.Offset+int64(moved))
		moved += n
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return Status{moved, err}
		case n == 0 && r.Op == Write:
			return Status{moved, io.ErrShortWrite}
		case n == 0, r.Alignment > 0 && moved%r.Alignment != 0:
			return Status{Bytes: moved}
		}
	}
}

func (r *Request) call(part [][]byte, offset int64) (int, error) {
	move, phase, calls, bytes := r.File.ReadAt, stats.PhaseRead, stats.BackingReads, stats.BackingReadBytes
	if r.Op == Write {
		move, phase, calls, bytes = r.File.WriteAt, stats.PhaseWrite, stats.BackingWrites, stats.BackingWriteBytes
	}
	began := time.Now()
	n, err := move(part, offset)
	n = max(n, 0)
	r.Counts.Observe(phase, time.Since(began))
	r.Counts.Add(calls, 1)
	r.Counts.Add(bytes, int64(n))
	return n, err
}

// maxBuffers is the kernel's IOV_MAX.
const maxBuffers = 1024

// slice returns up to limit bytes of buffers, after the first skip.
func slice(buffers [][]byte, skip, limit int) [][]byte {
	var part [][]byte
	for _, b := range buffers {
		if skip >= len(b) {
			skip -= len(b)
			continue
		}
		b = b[skip:min(len(b), skip+limit)]
		part = append(part, b)
		skip, limit = 0, limit-len(b)
		if limit == 0 || len(part) == maxBuffers {
			break
		}
	}
	return part
}
