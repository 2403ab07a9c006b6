package cluster

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// outsider is a program on node B that uses no mount. It writes into the gaps of a pattern, in
// random order and never twice in one place, so that any byte that it loses stays lost.
type outsider struct {
	file    *os.File
	places  []int // offsets, in the order of writing
	written atomic.Int64
}

var outsidersRecord = []byte("outsider")

func newOutsider(t *testing.T, c *cluster, name string, records rig.Records) *outsider {
	t.Helper()
	o := &outsider{file: rig.Open(t, c.onClient(nodeB, name), os.O_RDWR)}
	size := int64(len(outsidersRecord))
	for i := range records.Count - 1 {
		for at := records.At(i) + records.Size; at+size <= records.At(i+1); at += size {
			o.places = append(o.places, int(at))
		}
	}
	c.random.Shuffle(len(o.places), func(i, j int) { o.places[i], o.places[j] = o.places[j], o.places[i] })
	return o
}

// next returns the offset of the next record. If the gaps are full, it repeats the last.
func (o *outsider) next() int64 { return int64(o.places[min(int(o.written.Load()), len(o.places)-1)]) }

func (o *outsider) write() error {
	_, err := o.file.WriteAt(outsidersRecord, o.next())
	o.written.Add(1)
	return err
}

// writeLocked polls for its lock, since a wait on NFS can take 30 s to notice that it is over.
func (o *outsider) writeLocked() error {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: o.next(), Len: int64(len(outsidersRecord))}
	if err := unix.FcntlFlock(o.file.Fd(), unix.F_SETLK, &lock); errors.Is(err, unix.EAGAIN) {
		return nil
	} else if err != nil {
		return err
	}
	lock.Type = unix.F_UNLCK
	return errors.Join(o.write(), unix.FcntlFlock(o.file.Fd(), unix.F_SETLK, &lock))
}

// apply adds what the outsider has written to content.
func (o *outsider) apply(content []byte) []byte {
	for _, at := range o.places[:min(int(o.written.Load()), len(o.places))] {
		copy(content[at:], outsidersRecord)
	}
	return content
}

// writeBesideOutsider writes records through m while an outsider fills their gaps.
func writeBesideOutsider(t *testing.T, c *cluster, m *rig.Daemon, step func(*outsider) error) {
	t.Helper()
	for round := range c.scaled(4) {
		name, records := fmt.Sprint("round", round), c.smallRecords(c.scaled(2000))
		old := c.create(t, name, records.End())
		o := newOutsider(t, c, name, records)
		stop := meanwhile(t, func() error { return step(o) })
		awaitProgress(t, &o.written)
		f := rig.Open(t, m.Path(name), os.O_WRONLY)
		for range 3 {
			require.NoError(t, records.Write(f))
			awaitProgress(t, &o.written) // on a busy machine it would not be steady otherwise
			require.NoError(t, f.Sync())
		}
		require.NoError(t, errors.Join(f.Close(), stop(), o.file.Sync(), o.file.Close()))
		rig.RequireFile(t, c.onServer(name), o.apply(records.Apply(old)))
	}
}

func outsiderWithRangeLocksKeepsItsBytes(t *testing.T, c *cluster) {
	m := c.mount(t, nodeA, alwaysSieve...)
	t.Run("writing steadily", func(t *testing.T) { writeBesideOutsider(t, c, m, (*outsider).writeLocked) })

	// Another mount's presence accounts for the changes, so only the locks protect the outsider.
	t.Run("beside another mount", func(t *testing.T) {
		records := rig.Records{Size: 64, Stride: 4096, Count: 50, Seed: c.random.Uint64()}
		old := c.create(t, "shared", records.End())
		rig.Open(t, c.mount(t, nodeB).Path("shared"), os.O_WRONLY)
		f, o := rig.Open(t, m.Path("shared"), os.O_WRONLY), newOutsider(t, c, "shared", records)
		stop := meanwhile(t, func() error {
			began := time.Now()
			err := o.writeLocked()
			time.Sleep(2 * time.Since(began)) // a flush that meets its lock writes no gap
			return err
		})
		goal := m.Stats().SievedSpans + int64(c.scaled(50))
		rig.Await(t, "many spans have been rewritten", func() bool {
			require.NoError(t, errors.Join(records.Write(f), f.Sync()))
			return m.Stats().SievedSpans >= goal
		})
		require.NoError(t, errors.Join(stop(), f.Close(), o.file.Sync(), o.file.Close()))
		rig.RequireFile(t, c.onServer("shared"), o.apply(records.Apply(old)))
	})

	// Nothing but the lock gives this one away, so the mount has to stay out of its range.
	t.Run("holding a lock on a gap", func(t *testing.T) {
		records := c.smallRecords(200)
		old := c.create(t, "f", records.End())
		o := newOutsider(t, c, "f", records)
		gap := unix.Flock_t{Type: unix.F_WRLCK, Start: o.next(), Len: int64(len(outsidersRecord))}
		require.NoError(t, unix.FcntlFlock(o.file.Fd(), unix.F_SETLK, &gap))
		before := m.Stats().GapBytesWritten
		require.NoError(t, records.WriteFile(m.Path("f")))
		require.Less(t, m.Stats().GapBytesWritten-before, (records.Count-1)*(records.Stride-records.Size))
		require.NoError(t, errors.Join(o.write(), o.file.Sync(), o.file.Close()))
		rig.RequireFile(t, c.onServer("f"), o.apply(records.Apply(old)))
	})
}

func steadyOutsiderWithoutLocksKeepsItsBytes(t *testing.T, c *cluster) {
	writeBesideOutsider(t, c, c.mount(t, nodeA), (*outsider).write)
}

// A lock on the whole file, as an HDF5 reader takes, covers the mount's own locks too.
func outsidersWholeFileLockCostsNoData(t *testing.T, c *cluster) {
	m := c.mount(t, nodeA)
	eachLocker(t, func(t *testing.T, l locker) {
		t.Run("reader", func(t *testing.T) {
			name, records := string(l)+"-read", c.smallRecords(100)
			old := c.create(t, name, records.End())
			require.NoError(t, l.try(rig.Open(t, c.onClient(nodeB, name), os.O_RDONLY), unix.F_RDLCK))
			require.NoError(t, records.WriteFile(m.Path(name)))
			rig.RequireFile(t, c.onServer(name), records.Apply(old))
		})
		t.Run("writer", func(t *testing.T) {
			name, records := string(l)+"-write", c.smallRecords(100)
			old := c.create(t, name, records.End())
			holder := rig.Open(t, c.onClient(nodeB, name), os.O_RDWR)
			require.NoError(t, l.try(holder, unix.F_WRLCK))
			written := make(chan error, 1)
			go func() { written <- records.WriteFile(m.Path(name)) }()

			// Like ROMIO, the holder rewrites what it read when it got the lock.
			time.Sleep(200 * time.Millisecond)
			_, err := holder.WriteAt(old, 0)
			require.NoError(t, errors.Join(err, holder.Sync(), l.try(holder, unix.F_UNLCK), <-written))
			rig.RequireFile(t, c.onServer(name), records.Apply(old))
		})
	})
}
