package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// history is what the clients know of a file before a round writes to it.
type history string

const (
	newFile    history = "new"
	cachedFile history = "cached" // both clients have its pages
	mappedFile history = "mapped" // and cannot drop them
	smallFile  history = "small"  // under 64 KiB, which a GlusterFS client keeps whole
)

var (
	histories   = []history{newFile, cachedFile, mappedFile, smallFile}
	recordSizes = []int64{9, 64, 47008, 1000, 4096}
	alwaysSieve = []string{"--sieve-writes", "always"}
)

// round is one file in which two nodes interleave their records.
type round struct {
	name    string
	history history
	inTurn  bool  // the nodes take turns, each with a batch; otherwise they write at once
	batches int64 // each ends with fsync, but for the last, which ends with close
	access  int   // write-only handles take another way through the kernel
	oldSize int64
	records [2]rig.Records
}

// newRound makes up round i. Any 8 rounds in a row have each history both at once and in turn,
// and any 40 have those with each record size.
func (c *cluster) newRound(i int) round {
	r := round{name: fmt.Sprint("round", i), history: histories[i%4], inTurn: i/4%2 == 1, batches: 1 + c.random.Int64N(4)}
	r.access = []int{os.O_RDWR, os.O_WRONLY}[c.random.IntN(2)]
	size, length := recordSizes[i%5], int64(2<<20)
	if r.history == smallFile {
		size, length = min(size, 1000), 60<<10
	}
	stride := 2*size + c.random.Int64N(2)*c.random.Int64N(size) // half of the files keep gaps that nobody writes
	count := min(length/stride, int64(c.scaled(1000)))
	first, offset := c.random.IntN(2), c.random.Int64N(size)
	r.records[first] = rig.Records{Offset: offset, Size: size, Stride: stride, Count: count, Seed: c.random.Uint64()}
	r.records[1-first] = rig.Records{Offset: offset + size, Size: size, Stride: stride, Count: count, Seed: c.random.Uint64()}
	if r.history != newFile {
		r.oldSize = count * stride / (1 + c.random.Int64N(2)) // and half of them grow
	}
	return r
}

// play writes the round's file, and returns an error if any byte on the server is wrong.
func (r round) play(t *testing.T, c *cluster, mounts [2]*rig.Daemon) error {
	t.Helper()
	var old []byte
	if r.history != newFile {
		old = c.create(t, r.name, r.oldSize)
		for _, m := range mounts {
			defer keepCached(t, m.BackingPath(r.name), r.history == mappedFile)()
			rig.RequireFile(t, m.Path(r.name), old)
		}
	}
	files := openOnBoth(t, mounts, r.name, r.access|os.O_CREATE)
	for batch := range r.batches {
		write := func(node int) error { return r.writeBatch(files[node], r.records[node], batch) }
		if r.inTurn {
			require.NoError(t, errors.Join(write(nodeA), write(nodeB)))
		} else {
			require.NoError(t, together(2, write))
		}
	}
	return rig.Compare(r.records[nodeB].Apply(r.records[nodeA].Apply(old)), c.arrived(t, r.name))
}

// writeBatch writes every r.batches-th record, so that each batch has earlier ones in its gaps.
func (r round) writeBatch(f *os.File, records rig.Records, batch int64) error {
	records.Offset = records.At(batch)
	records.Count = (records.Count - batch + r.batches - 1) / r.batches
	records.Stride *= r.batches
	if batch < r.batches-1 {
		return errors.Join(records.Write(f), f.Sync())
	}
	return errors.Join(records.Write(f), f.Close())
}

// keepCached reads a file into its client's cache, and holds it open until release is called.
func keepCached(t *testing.T, path string, mapped bool) (release func()) {
	t.Helper()
	f := rig.Open(t, path, os.O_RDONLY)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	if !mapped {
		return func() { require.NoError(t, f.Close()) }
	}
	pages, err := unix.Mmap(int(f.Fd()), 0, len(content), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	require.NoError(t, err)
	return func() { require.NoError(t, errors.Join(unix.Munmap(pages), f.Close())) }
}

// interleave plays rounds until one has a wrong byte. It returns in how many rounds each mount
// read gaps in order to write them back.
func interleave(t *testing.T, c *cluster, mounts [2]*rig.Daemon, rounds int) (sieved [2]int, wrong error) {
	t.Helper()
	var gapBytes [2]int64
	for i := range rounds {
		r := c.newRound(i)
		if err := r.play(t, c, mounts); err != nil {
			return sieved, fmt.Errorf("%+v: %w", r, err)
		}
		for node, m := range mounts {
			if now := m.Stats().GapBytesRead; now > gapBytes[node] {
				gapBytes[node] = now
				sieved[node]++
			}
		}
	}
	t.Logf("of %d rounds, the nodes used read-modify-write in %v", rounds, sieved)
	return sieved, nil
}

func interleavedRecordsSurviveByDefault(t *testing.T, c *cluster) {
	rounds := c.scaled(100)
	sieved, wrong := interleave(t, c, c.mountBoth(t), rounds)
	require.NoError(t, wrong)
	require.Greater(t, sieved[nodeA]+sieved[nodeB], rounds/4, "too little read-modify-write to prove anything")
}

func interleavedRecordsSurviveWhenEveryGapIsRewritten(t *testing.T, c *cluster) {
	// Windows of different sizes overlap without ever being the same range.
	mounts := [2]*rig.Daemon{c.mount(t, nodeA, alwaysSieve...), c.mount(t, nodeB, "--sieve-writes", "always", "--window", "384KiB")}
	rounds := c.scaled(100)
	sieved, wrong := interleave(t, c, mounts, rounds)
	require.NoError(t, wrong)
	require.Greater(t, min(sieved[nodeA], sieved[nodeB]), rounds/4, "too little read-modify-write to prove anything")
}

func interleavedRecordsSurviveBesideAnExactWriter(t *testing.T, c *cluster) {
	mounts := [2]*rig.Daemon{c.mount(t, nodeA, alwaysSieve...), c.mount(t, nodeB, "--sieve-writes", "never")}
	sieved, wrong := interleave(t, c, mounts, max(8, c.scaled(24)))
	require.NoError(t, wrong)
	require.Positive(t, sieved[nodeA])
	require.Zero(t, sieved[nodeB])
}

func interleavedRecordsSurviveWithoutLocks(t *testing.T, c *cluster) {
	mounts := c.mountBoth(t, alwaysSieve...)
	_, wrong := interleave(t, c, mounts, max(8, c.scaled(24)))
	require.NoError(t, wrong)
	for _, m := range mounts {
		stats := m.Stats()
		require.Zero(t, stats.GapBytesWritten)
		require.False(t, stats.Store.RewritesGaps)
		require.Contains(t, stats.Store.Reason, "locks stay on this node")
		require.Contains(t, m.Log(), stats.Store.Reason)
	}
}

func interleavedRecordsSurviveOnNolockMounts(t *testing.T, c *cluster) {
	for node := range c.clients {
		c.clients[node] = filepath.Join(mountNolock(t), filepath.Base(c.server))
	}
	interleavedRecordsSurviveWithoutLocks(t, c)
}

// requireErased has node B erase the old content of a file while node A rewrites gaps in it.
// A flush that read a gap before and wrote it after would bring old bytes back.
func requireErased(t *testing.T, c *cluster, erase func(f *os.File, size int64) error) {
	t.Helper()
	mounts := c.mountBoth(t, alwaysSieve...)
	for i := range max(3, c.scaled(30)) {
		name, records := fmt.Sprint("round", i), rig.Records{Size: 16, Stride: 16 << 10, Count: 20, Seed: c.random.Uint64()}
		c.create(t, name, records.End())
		files := openOnBoth(t, mounts, name, os.O_RDWR)
		flush := func() error { return errors.Join(records.Write(files[nodeA]), files[nodeA].Sync()) }
		require.NoError(t, flush())
		stop := meanwhile(t, flush)
		time.Sleep(time.Duration(c.random.Int64N(int64(10 * time.Millisecond))))
		require.NoError(t, erase(files[nodeB], records.End()))
		require.NoError(t, errors.Join(stop(), flush(), files[nodeA].Close(), files[nodeB].Close()))
		rig.RequireFile(t, c.onServer(name), records.Apply(nil))
	}
	require.Positive(t, mounts[nodeA].Stats().GapBytesRead)
}

func truncationIsNotUndoneByAnotherNodesFlush(t *testing.T, c *cluster) {
	requireErased(t, c, func(f *os.File, _ int64) error { return f.Truncate(0) })
}

func punchedHolesAreNotFilledByAnotherNodesFlush(t *testing.T, c *cluster) {
	requireErased(t, c, func(f *os.File, size int64) error {
		return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size)
	})
}
