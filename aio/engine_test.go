package aio

import (
	"bytes"
	"io"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"sievefs/internal/stats"
)

// memoryFile moves at most limit bytes in a call, and first returns each of faults.
type memoryFile struct {
	gate chan struct{} // if set, a call waits to receive from it

	mu           sync.Mutex
	data         []byte
	limit        int
	faults       []error
	calls        []int
	inside, peak int
}

func (m *memoryFile) ReadAt(buffers [][]byte, offset int64) (int, error) {
	return m.move(buffers, offset, func(buffer, file []byte) int { return copy(buffer, file) })
}

func (m *memoryFile) WriteAt(buffers [][]byte, offset int64) (int, error) {
	return m.move(buffers, offset, func(buffer, file []byte) int { return copy(file, buffer) })
}

func (m *memoryFile) move(buffers [][]byte, offset int64, transfer func(buffer, file []byte) int) (n int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.gate != nil {
		m.inside++
		m.peak = max(m.peak, m.inside)
		m.mu.Unlock()
		<-m.gate
		m.mu.Lock()
		m.inside--
	}
	if len(m.faults) > 0 {
		err, m.faults = m.faults[0], m.faults[1:]
		if err != nil {
			return -1, err
		}
	}
	file := m.data[offset:min(len(m.data), int(offset)+m.limit)]
	for _, buffer := range buffers {
		n += transfer(buffer, file[n:])
	}
	m.calls = append(m.calls, n)
	return n, nil
}

func request(op Op, f File, offset int64, buffers ...[]byte) *Request {
	return &Request{Op: op, File: f, Offset: offset, Buffers: buffers, Counts: &stats.Set{}}
}

func do(t *testing.T, cycle int, r *Request) Status {
	e := New(1, cycle)
	defer func() { require.NoError(t, e.Close()) }()
	return e.Do(r)
}

func TestShortAndInterruptedTransfersAreReposted(t *testing.T) {
	f := &memoryFile{data: bytes.Repeat([]byte("."), 12), limit: 3, faults: []error{nil, syscall.EINTR}}
	r := request(Write, f, 1, []byte("abcd"), nil, []byte("efghij"))
	require.Equal(t, Status{Bytes: 10}, do(t, 100, r))
	require.Equal(t, ".abcdefghij.", string(f.data))
	require.EqualValues(t, 5, r.Counts.Get(stats.BackingWrites))
	require.EqualValues(t, 10, r.Counts.Get(stats.BackingWriteBytes))
}

func TestNoCallExceedsTheCycle(t *testing.T) {
	f := &memoryFile{data: make([]byte, 10), limit: 10}
	require.Equal(t, Status{Bytes: 10}, do(t, 4, request(Write, f, 0, make([]byte, 3), make([]byte, 7))))
	require.Equal(t, []int{4, 4, 2}, f.calls)
}

func TestAReadPastTheEndReturnsTheTrueCount(t *testing.T) {
	f, buffer := &memoryFile{data: []byte("abcdefg"), limit: 2}, make([]byte, 10)
	require.Equal(t, Status{Bytes: 5}, do(t, 100, request(Read, f, 2, buffer)))
	require.Equal(t, "cdefg", string(buffer[:5]))
}

func TestADirectReadIsNotRepostedAtAnOddOffset(t *testing.T) {
	f := &memoryFile{data: make([]byte, 7), limit: 4}
	r := request(Read, f, 0, make([]byte, 16))
	r.Alignment = 4
	require.Equal(t, Status{Bytes: 7}, do(t, 100, r))
	require.Equal(t, []int{4, 3}, f.calls)
}

func TestAFailedWriteSaysHowFarItGot(t *testing.T) {
	f := &memoryFile{data: make([]byte, 8), limit: 3, faults: []error{nil, syscall.ENOSPC}}
	require.Equal(t, Status{3, syscall.ENOSPC}, do(t, 100, request(Write, f, 0, make([]byte, 8))))
	require.Equal(t, Status{2, io.ErrShortWrite}, do(t, 100, request(Write, f, 6, make([]byte, 8))))
}

func TestAFullQueueMakesCallersWaitAndDropsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const depth, count = 2, 20
		e, f := New(depth, 100), &memoryFile{data: make([]byte, count), limit: 1, gate: make(chan struct{})}
		var callers sync.WaitGroup
		for i := range count {
			callers.Go(func() {
				r := request(Write, f, int64(i), []byte{1})
				e.Submit(r)
				r.Wait()
			})
		}
		synctest.Wait()
		require.False(t, e.TrySubmit(request(Read, f, 0, []byte{0})))
		close(f.gate)
		callers.Wait()
		require.Equal(t, depth, f.peak)
		require.Equal(t, bytes.Repeat([]byte{1}, count), f.data)
		require.NoError(t, e.Close())
	})
}

func TestOnlyARequestThatHasNotBegunCanBeCanceled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, f := New(1, 100), &memoryFile{data: []byte(".."), limit: 1, gate: make(chan struct{})}
		running, queued := request(Write, f, 0, []byte("a")), request(Write, f, 1, []byte("b"))
		e.Submit(running)
		e.Submit(queued)
		synctest.Wait()
		_, done := running.Test()
		require.False(t, done)
		require.False(t, running.Cancel())
		require.True(t, queued.Cancel())
		status, done := queued.Test()
		require.True(t, done)
		require.ErrorIs(t, status.Err, ErrCanceled)
		close(f.gate)
		require.Equal(t, Status{Bytes: 1}, running.Wait())
		require.NoError(t, e.Close())
		require.Equal(t, "a.", string(f.data))
	})
}

func TestCloseDrainsAndReportsWhatWasOutstanding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, f := New(1, 100), &memoryFile{data: []byte("."), limit: 1, gate: make(chan struct{})}
		e.Submit(request(Write, f, 0, []byte("a")))
		closed := make(chan error)
		go func() { closed <- e.Close() }()
		synctest.Wait()
		close(f.gate)
		require.ErrorContains(t, <-closed, "1 requests were still outstanding")
		late := request(Write, f, 0, []byte("b"))
		e.Submit(late)
		require.ErrorIs(t, late.Wait().Err, ErrCanceled)
		require.Equal(t, "a", string(f.data))
	})
}
