package faults

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// oldSize is that of each file before a flush. Every pattern but the appends begins inside it, and
// all end beyond it.
const oldSize = 10000

var (
	strided = rig.Records{Offset: 100, Size: 64, Stride: 256, Count: 80, Seed: 1}
	sparse  = rig.Records{Offset: 100, Size: 64, Stride: 6000, Count: 3, Seed: 2}
	dense   = rig.Records{Offset: 100, Size: 1000, Stride: 1000, Count: 20, Seed: 3}
	tail    = rig.Records{Offset: oldSize, Size: 1000, Stride: 1000, Count: 20, Seed: 4}
)

// flushPath is one of the ways in which data reaches the store.
type flushPath struct {
	name    string
	flags   []string
	open    int // beside O_WRONLY
	records rig.Records
	uses    []Call // beside those that every flush makes
}

var flushPaths = []flushPath{
	{name: "read-modify-write", flags: []string{"--sieve-writes", "always"}, records: strided, uses: []Call{callRead}},
	{name: "several windows", flags: []string{"--sieve-writes", "always", "--window", "8KiB", "--cycle", "4KiB"}, records: strided, uses: []Call{callRead}},
	{name: "exact extents", flags: []string{"--sieve-writes", "never"}, records: sparse},
	{name: "no gaps", flags: []string{"--cycle", "8KiB"}, records: dense},
	{name: "append", flags: []string{"--cycle", "8KiB"}, open: os.O_APPEND, records: tail},
	{name: "exclusive", flags: []string{"--mode", "exclusive"}, records: strided},
}

func (p flushPath) write(f *os.File) error {
	if p.open&os.O_APPEND == 0 {
		return p.records.Write(f)
	}
	for i := range p.records.Count {
		if _, err := f.Write(p.records.Record(i)); err != nil {
			return err
		}
	}
	return nil
}

func eachFault(t *testing.T, test func(t *testing.T, fault Fault)) {
	t.Helper()
	for _, errno := range []syscall.Errno{unix.EIO, unix.ENOSPC, unix.EDQUOT, unix.ESTALE, unix.EINTR, unix.ENOLCK} {
		t.Run(unix.ErrnoName(errno), func(t *testing.T) { test(t, Fault{Errno: errno, Once: true}) })
	}
	t.Run("short", func(t *testing.T) { test(t, Fault{Short: true, Once: true}) })
}

// eachCall runs trial on a new file with the fault on the first call that it matches, then on the
// second, and so on until there is no such call. It returns how many there were.
func (s *store) eachCall(fault Fault, trial func(fault Fault, old []byte)) int {
	for ; ; fault.Skip++ {
		fault.File = fmt.Sprintf("trial-%d-%v-%d", fault.Errno, fault.Calls, fault.Skip)
		trial(fault, s.create(fault.File, oldSize))
		if len(s.report().Hits) == 0 {
			return fault.Skip
		}
	}
}

// eachCallOfEachKind counts each kind by itself, so that none is passed over when the number of the
// others varies. It returns the kinds that occurred.
func (s *store) eachCallOfEachKind(fault Fault, trial func(fault Fault, old []byte)) (struck []Call) {
	for _, kind := range []Call{callLock, callTest, callStat, callRead, callWrite, callSetattr, callSync, callClose, callUnlock} {
		fault.Calls = []Call{kind}
		if s.eachCall(fault, trial) > 0 {
			struck = append(struck, kind)
		}
	}
	return struck
}

// requireOldOrNew requires each byte of a file to be as it was or as it should become.
func requireOldOrNew(t *testing.T, path string, old, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(got), len(old))
	require.LessOrEqual(t, len(got), len(want))
	allowed := slices.Concat(old, make([]byte, len(got)-len(old)))
	for i := range got {
		if got[i] == want[i] {
			allowed[i] = want[i]
		}
	}
	require.NoError(t, rig.Compare(allowed, got), path)
}

// requireNoFlushLock requires that no lock is left on a file's bytes or on their internal twins,
// where it would stop other nodes for as long as the file is open.
func requireNoFlushLock(t *testing.T, path string) {
	t.Helper()
	f := rig.Open(t, path, os.O_RDWR)
	for _, start := range []int64{0, 1 << 62} {
		rig.Await(t, path+" is unlocked", func() bool {
			lock := unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: 1 << 40}
			require.NoError(t, unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock))
			return lock.Type == unix.F_UNLCK
		})
	}
	require.NoError(t, f.Close())
}

func TestFsyncDeliversOrReportsWhicheverCallFails(t *testing.T) {
	for _, path := range flushPaths {
		t.Run(path.name, func(t *testing.T) {
			s := newStore(t)
			m := s.mount(path.flags...)
			m.AllowLog(`trial-`)
			eachFault(t, func(t *testing.T, fault Fault) {
				struck := s.eachCallOfEachKind(fault, func(fault Fault, old []byte) {
					f, want := rig.Open(t, m.Path(fault.File), os.O_WRONLY|path.open), path.records.Apply(old)
					require.NoError(t, path.write(f))
					s.inject(t, fault)
					err := unix.Fsync(int(f.Fd())) // unlike Sync, it does not hide EINTR
					s.heal()
					if err != nil {
						require.ErrorIs(t, err, fault.Errno, fault.File)
						require.NotErrorIs(t, err, unix.EINTR, "the daemon should have repeated the call")
						requireOldOrNew(t, s.path(fault.File), old, want)
						require.NoError(t, f.Sync(), "the retry after %s", fault.File)
					}
					rig.RequireFile(t, s.path(fault.File), want)
					requireNoFlushLock(t, s.path(fault.File))
					require.NoError(t, f.Close())
				})
				require.Subset(t, struck, append(path.uses, callLock, callWrite, callSync, callUnlock))
			})
			require.Zero(t, m.Stats().LostBytes)
		})
	}
}

func TestCloseDeliversOrReportsWhenTheStoreFailsFromAnyCallOn(t *testing.T) {
	for _, path := range flushPaths {
		t.Run(path.name, func(t *testing.T) {
			s := newStore(t)
			m := s.mount(path.flags...)
			m.AllowLog(`trial-`)
			s.eachCall(Fault{Errno: unix.EDQUOT}, func(fault Fault, old []byte) {
				f, want := rig.Open(t, m.Path(fault.File), os.O_WRONLY|path.open), path.records.Apply(old)
				require.NoError(t, path.write(f))
				s.inject(t, fault)
				if err := f.Close(); err == nil {
					rig.RequireFile(t, s.path(fault.File), want)
				} else {
					require.ErrorIs(t, err, fault.Errno)
				}
				rig.Await(t, "the file is released", func() bool { return m.Stats().OpenFiles == 0 })
				s.heal()
				requireOldOrNew(t, s.path(fault.File), old, want)
			})
			require.Positive(t, m.Stats().LostBytes)
			m.Signal(unix.SIGTERM)
			requireExitAfterLoss(t, m)
		})
	}
}

func TestWriteThroughDeliversOrFailsWhicheverCallFails(t *testing.T) {
	record := rig.Records{Offset: oldSize - 100, Size: 20000, Stride: 20000, Count: 1}
	for _, through := range []flushPath{
		{name: "atomic", flags: []string{"--mode", "atomic"}},
		{name: "O_SYNC", open: os.O_SYNC},
	} {
		t.Run(through.name, func(t *testing.T) {
			s := newStore(t)
			m := s.mount(append(through.flags, "--cycle", "8KiB")...)
			m.AllowLog(`trial-`)
			eachFault(t, func(t *testing.T, fault Fault) {
				struck := s.eachCallOfEachKind(fault, func(fault Fault, old []byte) {
					f := rig.Open(t, m.Path(fault.File), os.O_WRONLY|through.open)
					s.inject(t, fault)
					err := record.Write(f)
					s.heal()
					if err != nil {
						require.ErrorIs(t, err, fault.Errno)
						requireOldOrNew(t, s.path(fault.File), old, record.Apply(old))
						require.NoError(t, errors.Join(f.Sync(), record.Write(f)), "the program's own retry")
					}
					rig.RequireFile(t, s.path(fault.File), record.Apply(old))
					if err := f.Close(); err != nil {
						require.ErrorIs(t, err, fault.Errno)
					}
				})
				require.Subset(t, struck, []Call{callLock, callWrite, callSync, callUnlock})
			})
		})
	}
}

func TestShortTransfersAreReposted(t *testing.T) {
	for _, path := range flushPaths {
		t.Run(path.name, func(t *testing.T) {
			s := newStore(t)
			m := s.mount(path.flags...)
			want := path.records.Apply(s.create("f", oldSize))
			s.inject(t, Fault{Short: true, Calls: []Call{callRead, callWrite}})
			f := rig.Open(t, m.Path("f"), os.O_WRONLY|path.open)
			require.NoError(t, errors.Join(path.write(f), f.Close()))
			rig.RequireFile(t, s.path("f"), want)
			rig.RequireFile(t, m.Path("f"), want)
			require.Subset(t, s.report().Hits, []Call{callRead, callWrite})
		})
	}
}

func TestEachHandleThatWroteHearsOfAFailedFlush(t *testing.T) {
	for _, mode := range []string{"shared", "exclusive"} {
		t.Run(mode, func(t *testing.T) {
			s := newStore(t)
			m := s.mount("--mode", mode, "--max-age", "20ms")
			m.AllowLog(`"f"`)
			want := sparse.Apply(strided.Apply(s.create("f", oldSize)))
			first, second := rig.Open(t, m.Path("f"), os.O_WRONLY), rig.Open(t, m.Path("f"), os.O_WRONLY)
			reader := rig.Open(t, m.Path("f"), os.O_RDONLY)

			// The flush fails only once both have written, since a failing file takes no more writes.
			s.inject(t, Fault{Calls: []Call{callWrite}, Stall: true, Errno: unix.EDQUOT})
			require.NoError(t, errors.Join(strided.Write(first), sparse.Write(second)))
			rig.Await(t, "a flush has begun", func() bool { return len(s.report().Hits) > 0 })
			s.heal()
			rig.Await(t, "it is retried with nobody asking", func() bool {
				got, err := os.ReadFile(s.path("f"))
				return err == nil && slices.Equal(want, got) && m.Stats().FailingFiles == 0
			})

			require.NoError(t, reader.Close())
			require.ErrorIs(t, first.Sync(), unix.EDQUOT)
			require.NoError(t, first.Close(), "it has been told")
			require.ErrorIs(t, second.Close(), unix.EDQUOT)
			require.Positive(t, m.Stats().FlushErrors)
		})
	}
}

func TestNothingIsWrittenWhileTheStoreIsOutOfLocks(t *testing.T) {
	s := newStore(t)
	m := s.mount()
	m.AllowLog(`"f"`)
	old := s.create("f", oldSize)
	f := rig.Open(t, m.Path("f"), os.O_WRONLY)
	require.NoError(t, strided.Write(f))
	s.inject(t, Fault{Calls: []Call{callLock}, Errno: unix.ENOLCK})
	require.ErrorIs(t, f.Sync(), unix.ENOLCK)
	rig.RequireFile(t, s.path("f"), old)

	s.heal()
	require.NoError(t, syncAfterOutage(f))
	rig.RequireFile(t, s.path("f"), strided.Apply(old))
}

// syncAfterOutage syncs a file whose store has recovered. The first call may still report a retry
// that failed in the background.
func syncAfterOutage(f *os.File) error {
	_ = f.Sync()
	return f.Sync()
}
