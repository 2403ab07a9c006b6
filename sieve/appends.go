package sieve

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"sievefs/aio"
	"sievefs/internal/budget"
	"sievefs/internal/extent"
	"sievefs/internal/store"
)

// appendQueue holds O_APPEND writes, which get their place only when they are flushed.
// They are later than all of the file's other buffered bytes.
type appendQueue struct {
	buffers [][]byte // a write is never split between two
	landing int      // how many of the first buffers a flush is writing; they take no more
	bytes   int64
	memory  int64
	queued  int64 // bytes that no flush has touched
	end     int64 // where the latest seemed to end
}

// appendBuffer is sshfs's largest request. With no lock, only what goes in one request stays whole.
const appendBuffer = 32 << 10

// open returns the buffer that n more bytes would join, or nil.
func (q *appendQueue) open(n int) *[]byte {
	if last := len(q.buffers) - 1; last >= q.landing && len(q.buffers[last])+n <= appendBuffer {
		return &q.buffers[last]
	}
	return nil
}

func (q *appendQueue) growth(n int) int64 {
	if b := q.open(n); b != nil {
		return int64(max(0, budget.Capacity(len(*b)+n)-cap(*b)))
	}
	return int64(budget.Capacity(n))
}

func (q *appendQueue) add(w Write, pool *budget.Pool[byte]) {
	n := len(w.Data)
	q.memory += q.growth(n)
	b := q.open(n)
	if b == nil {
		q.buffers = append(q.buffers, nil)
		b = &q.buffers[len(q.buffers)-1]
	}
	*b = append(pool.Grow(*b, len(*b)+n), w.Data...)
	q.bytes, q.queued, q.end = q.bytes+int64(n), q.queued+int64(n), w.extent().End
}

// remove drops the first n bytes, and returns the memory that this frees.
func (q *appendQueue) remove(n int64, pool *budget.Pool[byte]) (freed int64) {
	q.bytes -= n
	for len(q.buffers) > 0 && int64(len(q.buffers[0])) <= n {
		n -= int64(len(q.buffers[0]))
		freed += int64(cap(q.buffers[0]))
		pool.Put(q.buffers[0])
		q.buffers[0], q.buffers = nil, q.buffers[1:]
	}
	if n > 0 {
		q.buffers[0] = q.buffers[0][:copy(q.buffers[0], q.buffers[0][n:])]
	}
	q.memory, q.queued, q.landing = q.memory-freed, q.bytes, 0
	if q.bytes == 0 {
		q.end = 0
	}
	return freed
}

func (f *File) hasAppends() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.appends.bytes > 0
}

func (f *File) drainAppends(ctx context.Context) error {
	f.mu.Lock()
	buffers := append([][]byte(nil), f.appends.buffers...)
	f.appends.landing, f.appends.queued = len(buffers), 0
	seemed := extent.Range{Start: f.appends.end - f.appends.bytes, End: f.appends.end}
	f.mu.Unlock()

	done, err := f.landAppends(ctx, buffers)
	if done.unsure {
		f.reportLost(seemed, done.bytes, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.removeAppendsLocked(done.bytes)
	return err
}

func (f *File) removeAppendsLocked(n int64) {
	f.sieve.memory.Release(f.appends.remove(n, &f.sieve.pool.data))
	f.pace.progressed()
}

// errUnrepeatable marks a failure after which some of the bytes are, or may be, in the file.
var errUnrepeatable = errors.New("appends were cut short")

// appended is how far a series of appends has got. Its bytes must not be sent again.
type appended struct {
	bytes  int64
	unsure bool // the store took them, and then could not say whether they arrived
}

// landAppends writes buffers at the end of the file, under a lock that keeps every other mount away.
func (f *File) landAppends(ctx context.Context, buffers [][]byte) (done appended, err error) {
	err = f.persist(func(int) error {
		if err := f.checkUnchanged(); err != nil {
			return err
		}
		lease, err := f.Locks.Lease(ctx, extent.All, store.WriteLock)
		if err != nil {
			return err
		}
		f.mayHoldData(extent.All.End)
		defer f.restamp()
		defer lease.Release()
		before, err := f.Store.Stat(store.Fresh) // also corrects the client's idea of the end
		if err != nil {
			return err
		}
		appender, err := f.Store.Appender()
		if err != nil {
			return err
		}
		done.bytes, err = f.appendTo(appender, buffers, int64(before.Size))
		// The client has cached the bytes where it guessed that they would go.
		err = errors.Join(err, appender.Deliver(), f.Forget(int64(before.Size)))
		if err == nil {
			f.delivered.Store(max(f.delivered.Load(), int64(before.Size)+done.bytes))
		}
		if err != nil && done.bytes > 0 && f.Store.Remote {
			done = f.arrived(buffers, int64(before.Size), done.bytes)
		}
		if err != nil && done.bytes > 0 {
			return fmt.Errorf("%w: %w", errUnrepeatable, err)
		}
		return err
	})
	return done, err
}

// arrived finds out how many of the sent bytes follow start in the file. A client that writes behind
// reports a failure without saying which write it was.
func (f *File) arrived(buffers [][]byte, start, sent int64) appended {
	unsure := appended{bytes: sent, unsure: true}
	st, err := f.Store.Stat(store.Fresh)
	grown := extent.Range{Start: start, End: int64(st.Size)}
	if err != nil || grown.Len() < 0 || grown.Len() > sent {
		return unsure
	}
	for rest := grown; !rest.Empty(); buffers = buffers[1:] {
		want := buffers[0][:min(int64(len(buffers[0])), rest.Len())]
		found := make([]byte, len(want))
		if n, err := f.clean.Read(found, rest.Start); err != nil || !bytes.Equal(found[:n], want) {
			return unsure
		}
		rest.Start += int64(len(want))
	}
	return appended{bytes: grown.Len()}
}

// appendTo names the offset too, for a store that ignores the wish to append.
func (f *File) appendTo(appender *store.Descriptor, buffers [][]byte, end int64) (sent int64, err error) {
	perCall := len(buffers)
	if !f.Store.Coordinates() {
		perCall = 1
	}
	for ; len(buffers) > 0 && err == nil; buffers = buffers[perCall:] {
		status := f.Engine.Do(&aio.Request{Op: aio.Write, File: appender, Offset: end + sent, Buffers: buffers[:perCall], Counts: f.Counts})
		sent, err = sent+int64(status.Bytes), status.Err
	}
	return sent, err
}
