package cluster

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// locker is one of the ways in which a program locks a whole file.
type locker string

const (
	posixLock locker = "fcntl"
	ofdLock   locker = "ofd"
	bsdLock   locker = "flock"
)

func eachLocker(t *testing.T, test func(t *testing.T, l locker)) {
	t.Helper()
	for _, l := range []locker{posixLock, ofdLock, bsdLock} {
		t.Run(string(l), func(t *testing.T) { test(t, l) })
	}
}

// try takes a lock of the given type, or drops one for F_UNLCK, without waiting.
func (l locker) try(f *os.File, lockType int16) error {
	return l.call(f, lockType, map[locker]int{posixLock: unix.F_SETLK, ofdLock: unix.F_OFD_SETLK, bsdLock: unix.LOCK_NB}[l])
}

// wait takes a lock as soon as it is free.
func (l locker) wait(f *os.File, lockType int16) error {
	command := map[locker]int{posixLock: unix.F_SETLKW, ofdLock: unix.F_OFD_SETLKW}[l]
	for {
		// The Go runtime's own signals interrupt a wait.
		if err := l.call(f, lockType, command); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (l locker) call(f *os.File, lockType int16, command int) error {
	if l != bsdLock {
		return unix.FcntlFlock(f.Fd(), command, &unix.Flock_t{Type: lockType})
	}
	operation := map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[lockType]
	return unix.Flock(int(f.Fd()), operation|command)
}

func counterUnderALockMissesNoIncrement(t *testing.T, c *cluster) {
	mounts := c.mountBoth(t)
	eachLocker(t, func(t *testing.T, l locker) {
		name, increments := string(l), c.scaled(150)
		require.NoError(t, os.WriteFile(mounts[nodeA].Path(name), make([]byte, 8), 0o644))
		files := openOnBoth(t, mounts, name, os.O_RDWR)
		require.NoError(t, together(2, func(node int) (err error) {
			for i := 0; i < increments && err == nil; i++ {
				err = errors.Join(l.wait(files[node], unix.F_WRLCK), increment(files[node]), l.try(files[node], unix.F_UNLCK))
			}
			return err
		}))
		require.EqualValues(t, 2*increments, binary.BigEndian.Uint64(c.arrived(t, name)))
	})
}

func increment(f *os.File) error {
	counter := make([]byte, 8)
	if _, err := f.ReadAt(counter, 0); err != nil {
		return err
	}
	_, err := f.WriteAt(binary.BigEndian.AppendUint64(nil, binary.BigEndian.Uint64(counter)+1), 0)
	return err
}

func locksExcludeOtherNodesUntilClose(t *testing.T, c *cluster) {
	mounts := c.mountBoth(t)
	eachLocker(t, func(t *testing.T, l locker) {
		files := openOnBoth(t, mounts, string(l), os.O_RDWR|os.O_CREATE)
		require.NoError(t, l.try(files[nodeA], unix.F_RDLCK))
		require.NoError(t, l.try(files[nodeB], unix.F_RDLCK), "readers share")
		require.NoError(t, l.try(files[nodeB], unix.F_UNLCK))
		require.ErrorIs(t, l.try(files[nodeB], unix.F_WRLCK), unix.EAGAIN)

		require.NoError(t, l.try(files[nodeA], unix.F_WRLCK), "the only reader may upgrade")
		require.ErrorIs(t, l.try(files[nodeB], unix.F_RDLCK), unix.EAGAIN)
		outsider := rig.Open(t, c.onClient(nodeB, string(l)), os.O_RDWR)
		require.ErrorIs(t, l.try(outsider, unix.F_RDLCK), unix.EAGAIN, "a program that uses no mount")

		require.NoError(t, files[nodeA].Close())
		require.NoError(t, l.wait(files[nodeB], unix.F_WRLCK))
	})
}

var lockHolder = rig.NewRole("lock holder", func(args []string) error {
	f, err := os.OpenFile(args[1], os.O_RDWR, 0)
	if err != nil {
		return err
	}
	err = locker(args[0]).try(f, unix.F_WRLCK)
	fmt.Println(err)
	_, _ = io.ReadAll(os.Stdin) // until it is killed
	return f.Close()
})

func deadProcessFreesItsLockForOtherNodes(t *testing.T, c *cluster) {
	mounts := c.mountBoth(t)
	eachLocker(t, func(t *testing.T, l locker) {
		// Node A keeps the file open, so that it is not the last close that frees the lock.
		files := openOnBoth(t, mounts, string(l), os.O_RDWR|os.O_CREATE)
		holder := lockHolder.Command(t, string(l), files[nodeA].Name())
		_, err := holder.StdinPipe()
		require.NoError(t, err)
		stdout, err := holder.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, holder.Start())
		outcome, err := bufio.NewReader(stdout).ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, "<nil>\n", outcome)
		require.ErrorIs(t, l.try(files[nodeB], unix.F_WRLCK), unix.EAGAIN)

		require.NoError(t, holder.Process.Kill())
		require.Error(t, holder.Wait())
		rig.Await(t, "the lock is free", func() bool { return l.try(files[nodeB], unix.F_WRLCK) == nil })
	})
}

// HDF5 holds flock on each file that it writes. On these stores that is a range lock over the
// whole file, which must not get in the way of the mount's own locks.
func flockedFileIsStillSieved(t *testing.T, c *cluster) {
	records := c.smallRecords(2000)
	old := c.create(t, "f", records.End())
	m := c.mount(t, nodeA)
	f := rig.Open(t, m.Path("f"), os.O_RDWR)
	require.NoError(t, bsdLock.try(f, unix.F_WRLCK))
	require.NoError(t, records.Write(f))
	require.NoError(t, f.Sync())

	rig.RequireFile(t, c.onServer("f"), records.Apply(old))
	require.Positive(t, m.Stats().GapBytesRead)
	require.Less(t, m.Stats().BackingWrites, records.Count/10)
	outsider := rig.Open(t, c.onClient(nodeB, "f"), os.O_RDONLY)
	require.ErrorIs(t, bsdLock.try(outsider, unix.F_RDLCK), unix.EAGAIN, "the flush gave the program's lock away")
}
