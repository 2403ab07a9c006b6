package integration

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// lockKind is one of the three families of advisory locks.
type lockKind string

const (
	posixLock lockKind = "fcntl"
	ofdLock   lockKind = "ofd"
	bsdLock   lockKind = "flock"
)

// try takes or releases a lock on the whole file without waiting. how is F_RDLCK, F_WRLCK or F_UNLCK.
func (k lockKind) try(f *os.File, how int16) error {
	return k.call(f, how, unix.F_SETLK, unix.F_OFD_SETLK, unix.LOCK_NB)
}

// wait is try, but waits for the lock.
func (k lockKind) wait(f *os.File, how int16) error {
	return k.call(f, how, unix.F_SETLKW, unix.F_OFD_SETLKW, 0)
}

func (k lockKind) call(f *os.File, how int16, posixCommand, ofdCommand, bsdFlags int) error {
	switch k {
	case posixLock:
		return unix.FcntlFlock(f.Fd(), posixCommand, &unix.Flock_t{Type: how})
	case ofdLock:
		return unix.FcntlFlock(f.Fd(), ofdCommand, &unix.Flock_t{Type: how})
	default:
		operations := map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}
		return unix.Flock(fdOf(f), operations[how]|bsdFlags)
	}
}

// onEachLockKind runs test for each kind of lock in each mode, with a file open for reading and writing.
func onEachLockKind(t *testing.T, test func(t *testing.T, m *rig.Daemon, kind lockKind, f *os.File)) {
	t.Helper()
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for _, kind := range []lockKind{posixLock, ofdLock, bsdLock} {
			t.Run(string(kind), func(t *testing.T) {
				test(t, m, kind, rig.Open(t, m.Path(string(kind)), os.O_RDWR|os.O_CREATE))
			})
		}
	})
}

// lockHolder waits for a lock, and holds it until its input ends.
var lockHolder = rig.NewRole("lock holder", func(args []string) error {
	kind, path, how := lockKind(args[0]), args[1], int16(unix.F_WRLCK)
	if args[2] == strconv.Itoa(unix.F_RDLCK) {
		how = unix.F_RDLCK
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	fmt.Println("opened")
	if err := kind.wait(f, how); err != nil {
		return err
	}
	fmt.Println("locked")
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, f.Close())
})

// rival is another process that wants a lock.
type rival struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.Closer
	output *bufio.Scanner
}

func startRival(t *testing.T, kind lockKind, path string, how int) *rival {
	t.Helper()
	cmd := lockHolder.Command(t, string(kind), path, strconv.Itoa(how))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	r := &rival{t, cmd, input, bufio.NewScanner(output)}
	t.Cleanup(func() { _ = cmd.Process.Kill() }) // most tests have ended it
	return r.awaitLine("opened")
}

func (r *rival) awaitLine(want string) *rival {
	r.t.Helper()
	r.output.Scan()
	require.Equal(r.t, want, r.output.Text())
	return r
}

func (r *rival) awaitLocked() *rival { return r.awaitLine("locked") }

// awaitBlocked waits until a thread of the process sleeps in a locking call, and returns its ID.
func (r *rival) awaitBlocked() (thread int) {
	r.t.Helper()
	calls := []string{strconv.Itoa(unix.SYS_FCNTL), strconv.Itoa(unix.SYS_FLOCK)}
	rig.Await(r.t, "the rival waits for the lock", func() bool {
		tasks := fmt.Sprintf("/proc/%d/task", r.cmd.Process.Pid)
		return slices.ContainsFunc(namesIn(r.t, tasks), func(task string) bool {
			state, err := os.ReadFile(filepath.Join(tasks, task, "syscall"))
			require.NoError(r.t, err)
			thread, err = strconv.Atoi(task)
			require.NoError(r.t, err)
			return slices.Contains(calls, strings.Fields(string(state))[0])
		})
	})
	return thread
}

func (r *rival) finish() {
	r.t.Helper()
	require.NoError(r.t, r.input.Close())
	require.NoError(r.t, r.cmd.Wait())
}

func (r *rival) kill() {
	r.t.Helper()
	require.NoError(r.t, r.cmd.Process.Kill())
	require.EqualError(r.t, r.cmd.Wait(), "signal: killed")
}

// awaitLock allows for the kernel telling the daemon of a file's last close in the background.
func awaitLock(t *testing.T, kind lockKind, f *os.File) {
	t.Helper()
	rig.Await(t, "the lock is free", func() bool { return kind.try(f, unix.F_WRLCK) == nil })
}

func TestAWriteLockExcludesOthersUntilItsHolderCloses(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, _ *rig.Daemon, kind lockKind, f *os.File) {
		holder := startRival(t, kind, f.Name(), unix.F_WRLCK).awaitLocked()
		require.ErrorIs(t, kind.try(f, unix.F_RDLCK), unix.EAGAIN)
		require.ErrorIs(t, kind.try(f, unix.F_WRLCK), unix.EAGAIN)
		holder.finish()
		awaitLock(t, kind, f)
	})
}

func TestReadLocksAreSharedAndEachIsReleasedAlone(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, _ *rig.Daemon, kind lockKind, f *os.File) {
		holder := startRival(t, kind, f.Name(), unix.F_RDLCK).awaitLocked()
		require.NoError(t, kind.try(f, unix.F_RDLCK))
		require.NoError(t, kind.try(f, unix.F_UNLCK))
		require.ErrorIs(t, kind.try(f, unix.F_WRLCK), unix.EAGAIN)
		holder.finish()
		awaitLock(t, kind, f)
	})
}

func TestLocksDieWithTheirHolder(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, _ *rig.Daemon, kind lockKind, f *os.File) {
		holder := startRival(t, kind, f.Name(), unix.F_WRLCK).awaitLocked()
		heir := startRival(t, kind, f.Name(), unix.F_WRLCK)
		heir.awaitBlocked()
		holder.kill()
		heir.awaitLocked().finish()
	})
}

func TestAWaitForALockOutlastsAHandledSignal(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, _ *rig.Daemon, kind lockKind, f *os.File) {
		require.NoError(t, kind.try(f, unix.F_WRLCK))
		waiter := startRival(t, kind, f.Name(), unix.F_WRLCK)
		require.NoError(t, unix.Tgkill(waiter.cmd.Process.Pid, waiter.awaitBlocked(), unix.SIGURG))
		waiter.awaitBlocked()
		require.NoError(t, kind.try(f, unix.F_UNLCK))
		waiter.awaitLocked()
		require.ErrorIs(t, kind.try(f, unix.F_WRLCK), unix.EAGAIN)
		waiter.finish()
	})
}

func TestAWaiterCanBeKilledAndGetsNoLockAfterwards(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, _ *rig.Daemon, kind lockKind, f *os.File) {
		require.NoError(t, kind.try(f, unix.F_WRLCK))
		waiter := startRival(t, kind, f.Name(), unix.F_WRLCK)
		waiter.awaitBlocked()
		waiter.kill()
		require.NoError(t, kind.try(f, unix.F_UNLCK))
		startRival(t, kind, f.Name(), unix.F_WRLCK).awaitLocked().finish()
	})
}

func TestAnAlarmInterruptsAWaitForALock(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		require.NoError(t, bsdLock.try(rig.Open(t, m.Path("f"), os.O_RDWR|os.O_CREATE), unix.F_WRLCK))
		err := rig.Command(t, "flock", "--timeout=0.1", "--conflict-exit-code=42", m.Path("f"), "true").Run()
		require.EqualError(t, err, "exit status 42")
	})
}

func TestUnlockingBringsDataToTheStore(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, m *rig.Daemon, kind lockKind, f *os.File) {
		require.NoError(t, kind.try(f, unix.F_WRLCK))
		require.NoError(t, sampleRecords.Write(f))
		require.NoError(t, kind.try(f, unix.F_UNLCK))
		rig.RequireFile(t, m.BackingPath(string(kind)), sampleRecords.Apply(nil))
	})
}

func TestAFlushDoesNotWaitForAnApplicationsLock(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, m *rig.Daemon, kind lockKind, f *os.File) {
		holder := startRival(t, kind, f.Name(), unix.F_WRLCK).awaitLocked()
		require.NoError(t, sampleRecords.Write(f))
		require.NoError(t, f.Sync())
		rig.RequireFile(t, m.BackingPath(string(kind)), sampleRecords.Apply(nil))
		holder.finish()
	})
}

func TestLocksOnTheMountAndOnTheStoreExcludeEachOther(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, m *rig.Daemon, kind lockKind, f *os.File) {
		// The outsider locks a range: a lock on the whole file would meet the mount's own.
		direct := rig.Open(t, m.BackingPath(string(kind)), os.O_RDWR)
		outsider := func(how int16) error {
			if kind == bsdLock {
				return kind.try(direct, how)
			}
			return lockRange(direct, how, 0, 100)
		}
		require.NoError(t, kind.try(f, unix.F_WRLCK))
		require.ErrorIs(t, outsider(unix.F_RDLCK), unix.EAGAIN)
		require.NoError(t, kind.try(f, unix.F_UNLCK))

		require.NoError(t, outsider(unix.F_WRLCK))
		require.ErrorIs(t, kind.try(f, unix.F_RDLCK), unix.EAGAIN)
		waiter := startRival(t, kind, f.Name(), unix.F_WRLCK)
		waiter.awaitBlocked()
		require.NoError(t, outsider(unix.F_UNLCK))
		waiter.awaitLocked().finish()
	})
}

func TestOnlyFcntlLocksBelongToTheProcess(t *testing.T) {
	onEachLockKind(t, func(t *testing.T, _ *rig.Daemon, kind lockKind, f *os.File) {
		require.NoError(t, kind.try(f, unix.F_WRLCK))
		second := rig.Open(t, f.Name(), os.O_RDWR)
		if kind == posixLock {
			require.NoError(t, kind.try(second, unix.F_WRLCK))
			require.NoError(t, second.Close())
			require.NoError(t, ofdLock.try(f, unix.F_WRLCK), "closing any descriptor releases the process's locks")
			return
		}
		require.ErrorIs(t, kind.try(second, unix.F_WRLCK), unix.EAGAIN)
		duplicate, err := unix.Dup(fdOf(f))
		require.NoError(t, err)
		require.NoError(t, unix.Close(duplicate))
		require.ErrorIs(t, kind.try(second, unix.F_WRLCK), unix.EAGAIN, "the lock lasts until the last close")
		require.NoError(t, f.Close())
		awaitLock(t, kind, second)
	})
}

func TestFlockAndFcntlLocksIgnoreEachOther(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f := rig.Open(t, m.Path("f"), os.O_RDWR|os.O_CREATE)
		for held, other := range map[lockKind]lockKind{bsdLock: posixLock, posixLock: bsdLock} {
			holder := startRival(t, held, f.Name(), unix.F_WRLCK).awaitLocked()
			require.NoError(t, other.try(f, unix.F_WRLCK))
			require.NoError(t, other.try(f, unix.F_UNLCK))
			require.ErrorIs(t, held.try(f, unix.F_WRLCK), unix.EAGAIN)
			holder.finish()
			awaitLock(t, held, f)
			require.NoError(t, held.try(f, unix.F_UNLCK))
		}
	})
}

func TestAReadOnlyDescriptorCanLock(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		storeFile(t, m, "f", 10)
		reader := rig.Open(t, m.Path("f"), os.O_RDONLY)
		require.NoError(t, ofdLock.try(reader, unix.F_RDLCK))
		require.NoError(t, bsdLock.try(reader, unix.F_WRLCK))

		writer := rig.Open(t, m.Path("f"), os.O_WRONLY)
		require.ErrorIs(t, ofdLock.try(writer, unix.F_WRLCK), unix.EAGAIN)
		require.ErrorIs(t, bsdLock.try(writer, unix.F_RDLCK), unix.EAGAIN)
		require.NoError(t, reader.Close())
		awaitLock(t, ofdLock, writer)
		awaitLock(t, bsdLock, writer)
	})
}

func lockRange(f *os.File, how int16, start, length int64) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: how, Start: start, Len: length})
}

func TestUnlockingTheMiddleOfARangeSplitsIt(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		a, b := rig.Open(t, m.Path("f"), os.O_RDWR|os.O_CREATE), rig.Open(t, m.Path("f"), os.O_RDWR)
		require.NoError(t, lockRange(a, unix.F_WRLCK, 100, 300))
		require.NoError(t, lockRange(a, unix.F_UNLCK, 200, 100))
		for offset, want := range map[int64]error{
			99: nil, 100: unix.EAGAIN, 199: unix.EAGAIN, 200: nil, 299: nil, 300: unix.EAGAIN, 399: unix.EAGAIN, 400: nil,
		} {
			require.ErrorIs(t, lockRange(b, unix.F_WRLCK, offset, 1), want, "byte %d", offset)
		}

		conflict := unix.Flock_t{Type: unix.F_RDLCK, Start: 250, Len: 100}
		require.NoError(t, unix.FcntlFlock(b.Fd(), unix.F_OFD_GETLK, &conflict))
		require.Equal(t, []int64{unix.F_WRLCK, 300, 100}, []int64{int64(conflict.Type), conflict.Start, conflict.Len})
	})
}

func TestGetlkNamesTheHolderAndNeverTheMountsOwnLocks(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f, _ := dirtyFile(t, m.Path("f"))
		conflict := func() unix.Flock_t {
			lock := unix.Flock_t{Type: unix.F_WRLCK}
			require.NoError(t, unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock))
			return lock
		}
		require.EqualValues(t, unix.F_UNLCK, conflict().Type)
		holder := startRival(t, posixLock, f.Name(), unix.F_RDLCK).awaitLocked()
		require.Equal(t, unix.Flock_t{Type: unix.F_RDLCK, Pid: int32(holder.cmd.Process.Pid)}, conflict())
		holder.finish()
	})
}
