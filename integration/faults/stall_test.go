package faults

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
	"sievefs/internal/stats"
)

// flood is several times the smallest budget.
var flood = rig.Records{Size: 3000, Stride: 4000, Count: 2000, Seed: 5}

// requireOthersGoOn writes, reads, lists and removes another file, and asks for statistics.
func requireOthersGoOn(t *testing.T, s *store, m *rig.Daemon) {
	t.Helper()
	var content []byte
	require.NoError(t, start(func() (err error) {
		if err := flood.WriteFile(m.Path("other")); err != nil {
			return err
		}
		content, err = os.ReadFile(m.Path("other"))
		return err
	}).wait(t, "writing and reading another file"))
	require.NoError(t, rig.Compare(flood.Apply(nil), content))
	rig.RequireFile(t, s.path("other"), content)
	require.NoError(t, start(func() error { return os.Remove(m.Path("other")) }).wait(t, "removing another file"))
	require.NoError(t, start(func() error {
		_, err := rig.ReadStats(m.Dir)
		return err
	}).wait(t, "asking for statistics"))
}

func TestStalledFileDelaysNoOtherAndCompletesLater(t *testing.T) {
	for _, call := range []Call{callLock, callRead, callWrite, callSync, callUnlock, callStat} {
		t.Run(string(call), func(t *testing.T) {
			s := newStore(t)
			// There are more spans than places in the queue, and the file must not take them all.
			m := s.mount("--sieve-writes", "always", "--window", "4KiB", "--queue-depth", "4")
			records := rig.Records{Size: 64, Stride: 256, Count: 400}
			want := records.Apply(s.create("f", records.End()))
			f := rig.Open(t, m.Path("f"), os.O_WRONLY)
			require.NoError(t, records.Write(f))
			s.inject(t, Fault{File: "f", Calls: []Call{call}, Stall: true})
			closing := start(f.Close)
			rig.Await(t, "the flush has stalled", func() bool { return len(s.report().Hits) > 0 })

			requireOthersGoOn(t, s, m)
			s.heal()
			require.NoError(t, closing.wait(t, "closing the file that stalled"))
			rig.RequireFile(t, s.path("f"), want)
		})
	}
}

func TestStatsAnswerWhileTheWholeStoreIsStalled(t *testing.T) {
	s := newStore(t)
	m := s.mount()
	s.create("f", oldSize)
	writer := rig.Command(t, "dd", "of="+m.Path("f"), "bs=5", "conv=notrunc,fsync", "status=none")
	input, err := writer.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	_, err = input.Write([]byte("hello"))
	require.NoError(t, err)
	rig.Await(t, "the write is buffered", func() bool { return m.Stats().DirtyBytes == 5 })

	s.inject(t, Fault{Stall: true})
	require.NoError(t, input.Close())
	rig.Await(t, "the flush has stalled", func() bool { return len(s.report().Hits) > 0 })
	var output []byte
	require.NoError(t, start(func() (err error) {
		output, err = rig.Command(t, rig.Binary(), "stats", "--json", m.Dir).Output()
		return err
	}).wait(t, "sievefs stats"))
	require.Regexp(t, `"dirty_bytes": ?5,`, string(output))
	s.heal()
	require.NoError(t, writer.Wait())
}

// awaitMemoryLimit waits until a writer has had to wait for the budget, and the flush that would
// make room has stalled.
func awaitMemoryLimit(t *testing.T, s *store, m *rig.Daemon) {
	t.Helper()
	rig.Await(t, "the writer waits for memory", func() bool {
		files := m.Stats().Files
		return len(s.report().Hits) > 0 && len(files) == 1 && files[0].Detour == stats.DetourMemory
	})
}

func TestStalledFileThatHasFilledTheBudgetDelaysNoOther(t *testing.T) {
	s := newStore(t)
	m := s.mount("--memory", "2MiB")
	f := rig.Open(t, m.Path("f"), os.O_WRONLY|os.O_CREATE)
	s.inject(t, Fault{File: "f", Calls: []Call{callWrite}, Stall: true})
	writing := start(func() error { return errors.Join(flood.Write(f), f.Close()) })
	awaitMemoryLimit(t, s, m)

	requireOthersGoOn(t, s, m)
	require.False(t, writing.done())
	s.heal()
	require.NoError(t, writing.wait(t, "writing the file that stalled"))
	rig.RequireFile(t, s.path("f"), flood.Apply(nil))
}

func TestFileOverQuotaHoldsUpNoOther(t *testing.T) {
	for _, mode := range []string{"shared", "exclusive"} {
		t.Run(mode, func(t *testing.T) {
			s := newStore(t)
			m := s.mount("--mode", mode, "--memory", "2MiB")
			m.AllowLog(`"f"`)
			f := rig.Open(t, m.Path("f"), os.O_WRONLY|os.O_CREATE)
			s.inject(t, Fault{File: "f", Calls: []Call{callWrite}, Errno: unix.EDQUOT})
			writing := start(func() error { return errors.Join(flood.Write(f), f.Sync()) })
			require.ErrorIs(t, writing.wait(t, "writing over quota"), unix.EDQUOT)

			requireOthersGoOn(t, s, m)
			m.Signal(unix.SIGTERM)
			requireExitAfterLoss(t, m)
		})
	}
}

func TestWriterAtTheMemoryLimitCanBeInterrupted(t *testing.T) {
	s := newStore(t)
	m := s.mount("--memory", "1MiB")
	f := rig.Open(t, m.Path("f"), os.O_WRONLY|os.O_CREATE)
	s.inject(t, Fault{File: "f", Calls: []Call{callWrite}, Stall: true})

	// Each record lies in one page, so that a write is accepted whole or not at all.
	records, accepted := rig.Records{Size: 2000, Stride: 2048, Count: 10000}, int64(0)
	var thread atomic.Int64
	writing := start(func() error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread.Store(int64(unix.Gettid()))
		for ; accepted < records.Count; accepted++ {
			if _, err := unix.Pwrite(int(f.Fd()), records.Record(accepted), records.At(accepted)); err != nil {
				return err
			}
		}
		return nil
	})
	awaitMemoryLimit(t, s, m)
	rig.Await(t, "a signal ends the wait", func() bool {
		_ = unix.Tgkill(os.Getpid(), int(thread.Load()), unix.SIGURG) // which the Go runtime catches and ignores
		return writing.done()
	})
	require.ErrorIs(t, <-writing, unix.EINTR)
	require.LessOrEqual(t, m.Stats().MemoryUsed, m.Stats().MemoryLimit)

	s.heal()
	require.NoError(t, f.Close())
	records.Count = accepted
	rig.RequireFile(t, s.path("f"), records.Apply(nil))
}

func TestCallersWaitWhenTheRequestQueueIsFull(t *testing.T) {
	const depth, files = 2, 12
	s := newStore(t)
	m := s.mount("--queue-depth", fmt.Sprint(depth), "--sieve-writes", "never")
	s.inject(t, Fault{Calls: []Call{callRead, callWrite}, Delay: 2 * time.Millisecond})
	records := rig.Records{Size: 64, Stride: 256, Count: 30}
	var writers []task
	for i := range files {
		writers = append(writers, start(func() error { return records.WriteFile(m.Path(fmt.Sprint(i))) }))
	}
	for i, writer := range writers {
		require.NoError(t, writer.wait(t, "writing"))
		rig.RequireFile(t, s.path(fmt.Sprint(i)), records.Apply(nil))
	}
	require.Equal(t, depth, s.report().Peak, "the most calls in flight")
}
