package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

func openSeesWhatAnotherNodeClosed(t *testing.T, c *cluster) {
	rig.EachMode(t, func(t *testing.T, mode string) {
		mounts := c.mountBoth(t, "--mode", mode)
		content := c.create(t, mode, 1000)
		changes := max(12, c.scaled(30))
		for i := range changes {
			if i == changes/2 { // from now on, no open is the first
				openOnBoth(t, mounts, mode, os.O_RDONLY)
			}
			writer := c.random.IntN(2)
			content = c.change(t, mounts[writer].Path(mode), content, i)
			f := rig.Open(t, mounts[1-writer].Path(mode), os.O_RDONLY)
			info, err := f.Stat()
			require.NoError(t, err)
			require.EqualValues(t, len(content), info.Size(), "size after change %d", i)
			seen, err := io.ReadAll(f)
			require.NoError(t, errors.Join(err, f.Close()))
			require.NoError(t, rig.Compare(content, seen), "after change %d", i)
		}
	})
}

// change makes a file longer, different or shorter, in turn, and returns its new content.
func (c *cluster) change(t *testing.T, path string, content []byte, turn int) []byte {
	t.Helper()
	f := rig.Open(t, path, os.O_WRONLY)
	size := int64(len(content))
	records := rig.Records{Size: 100, Stride: 300, Count: 1, Seed: c.random.Uint64()}
	switch turn % 3 {
	case 0:
		records.Offset, records.Count = size, 10+c.random.Int64N(int64(c.scaled(200)))
	case 1:
		records.Count = size / records.Stride
	case 2:
		content = content[:records.Size+c.random.Int64N(size-records.Size)]
		require.NoError(t, f.Truncate(int64(len(content))))
	}
	require.NoError(t, errors.Join(records.Write(f), f.Close()))
	return records.Apply(content)
}

// Each node has just looked at the name, and so has every cache between it and the server.
func openSeesWhatAnotherNodePutInPlace(t *testing.T, c *cluster) {
	rig.EachMode(t, func(t *testing.T, mode string) {
		mounts := c.mountBoth(t, "--mode", mode)
		require.NoError(t, os.WriteFile(mounts[nodeA].Path(mode), nil, 0o644))
		for i := range max(4, c.scaled(20)) {
			writer, reader := mounts[i/2%2], mounts[1-i/2%2]
			content := rig.Noise(c.random.Uint64(), 1+c.random.IntN(100000))
			if i%2 == 0 {
				require.NoError(t, errors.Join(os.WriteFile(writer.Path("new"), content, 0o644), os.Rename(writer.Path("new"), writer.Path(mode))))
			} else {
				require.NoError(t, errors.Join(os.Remove(writer.Path(mode)), os.WriteFile(writer.Path(mode), content, 0o644)))
			}
			rig.RequireFile(t, reader.Path(mode), content)
		}
	})
}

func appendedLinesAreNeitherLostNorTorn(t *testing.T, c *cluster) { appendTogether(t, c, "shared") }

func appendedLinesAreWholeInAtomicMode(t *testing.T, c *cluster) { appendTogether(t, c, "atomic") }

func appendTogether(t *testing.T, c *cluster, mode string) {
	t.Helper()
	mounts := c.mountBoth(t, "--mode", mode)
	const writers = 4
	var files [writers]*os.File
	var lines [writers][]string
	for w := range writers {
		files[w] = rig.Open(t, mounts[w%2].Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		for i := range c.scaled(300) {
			lines[w] = append(lines[w], fmt.Sprintf("%d %d %s\n", w, i, strings.Repeat("x", c.random.IntN(1<<(i%14)))))
		}
	}
	require.NoError(t, together(writers, func(w int) error { return appendLines(files[w], lines[w]) }))

	arrived := slices.Collect(strings.Lines(string(c.arrived(t, "log"))))
	require.Equal(t, writers*len(lines[0]), len(arrived), "lines") //nolint:testifylint // Len would print them all
	for w := range writers {
		own := slices.DeleteFunc(slices.Clone(arrived), func(line string) bool { return int(line[0]-'0') != w })
		require.NoError(t, rig.Compare([]byte(strings.Join(lines[w], "")), []byte(strings.Join(own, ""))), "writer %d", w)
	}
}

// appendLines syncs now and then, so that the nodes' flushes meet many times.
func appendLines(f *os.File, lines []string) error {
	for batch := range slices.Chunk(lines, 7) {
		for _, line := range batch {
			if _, err := f.WriteString(line); err != nil {
				return err
			}
		}
		if err := f.Sync(); err != nil {
			return err
		}
	}
	return f.Close()
}

func followerOfAnAppendedLogSeesNoZeros(t *testing.T, c *cluster) {
	followLog(t, c, "log", os.O_APPEND)
}

// Without O_APPEND a network client itself sends the parts of a large write in any order, so the
// order that the mount keeps shows only on a local disk.
func followerOfASequentialFileSeesNoZeros(t *testing.T, c *cluster) {
	for _, flag := range []string{"mode=shared", "mode=exclusive", "window=64KiB", "memory=2MiB"} {
		t.Run(flag, func(t *testing.T) { followLog(t, c, flag, 0, "--"+flag) })
	}
}

func followLog(t *testing.T, c *cluster, name string, openFlags int, flags ...string) {
	t.Helper()
	m := c.mount(t, nodeA, append(flags, "--max-age", "20ms")...)
	log := rig.Noise(c.random.Uint64(), 16<<20)
	f := rig.Open(t, m.Path(name), os.O_WRONLY|os.O_CREATE|openFlags)
	followers := []*follower{{path: c.mount(t, nodeB).Path(name), log: log}, {path: c.onServer(name), log: log}}
	stop := meanwhile(t, func() error { return errors.Join(followers[0].catchUp(), followers[1].catchUp()) })
	for piece := range slices.Chunk(log, 1000) {
		_, err := f.Write(piece)
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(f.Close(), stop()))
	for _, follower := range followers {
		rig.Await(t, "the follower has read it all", func() bool {
			require.NoError(t, follower.catchUp())
			return follower.position == len(log)
		})
	}
}

// follower reads what is new in a file, as `tail -F` does, and knows what it should find.
type follower struct {
	path     string
	log      []byte
	position int
}

func (f *follower) catchUp() error {
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	news, err := io.ReadAll(io.NewSectionReader(file, int64(f.position), int64(len(f.log)-f.position)))
	if wrong := rig.Compare(f.log[f.position:][:len(news)], news); wrong != nil {
		err = fmt.Errorf("%s from offset %d: %w", f.path, f.position, wrong)
	}
	f.position += len(news)
	return errors.Join(err, file.Close())
}

func atomicWritesAreNeverMixed(t *testing.T, c *cluster) {
	mounts := c.mountBoth(t, "--mode", "atomic")
	const offset = 1000 // so that no call begins or ends with a page
	for _, size := range []int{5000, 512 << 10} {
		name := fmt.Sprint(size)
		require.NoError(t, os.WriteFile(mounts[nodeA].Path(name), make([]byte, offset+size), 0o644))
		files := openOnBoth(t, mounts, name, os.O_RDWR)
		require.NoError(t, together(4, func(job int) (err error) {
			f, writes := files[job%2], job < 2
			block := make([]byte, size)
			for i := 0; i < c.scaled(100) && err == nil; i++ {
				if writes {
					_, err = f.WriteAt(bytes.Repeat([]byte{byte(2*i + job)}, size), offset)
				} else if _, err = f.ReadAt(block, offset); err == nil {
					err = uniform(block)
				}
			}
			return err
		}))
		require.NoError(t, uniform(c.arrived(t, name)[offset:]))

		// Neither a sync nor a lock is needed for the other node to see a write.
		for i := range 10 {
			want, got := rig.Noise(c.random.Uint64(), size), make([]byte, size)
			_, err := files[i%2].WriteAt(want, int64(offset+i*size/2))
			require.NoError(t, err)
			_, err = files[1-i%2].ReadAt(got, int64(offset+i*size/2))
			require.NoError(t, errors.Join(err, rig.Compare(want, got)), "write %d", i)
		}
	}
}

func uniform(block []byte) error { return rig.Compare(bytes.Repeat(block[:1], len(block)), block) }

// dirtiers are the ways to leave data in the daemon or in the kernel's pages.
var dirtiers = map[string]func(t *testing.T, f *os.File, records rig.Records){
	"written": func(t *testing.T, f *os.File, records rig.Records) { require.NoError(t, records.Write(f)) },
	"mapped": func(t *testing.T, f *os.File, records rig.Records) {
		pages, err := unix.Mmap(int(f.Fd()), 0, int(records.End()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, unix.Munmap(pages)) }) // not sooner, since it writes the pages back
		for i := range records.Count {
			copy(pages[records.At(i):], records.Record(i))
		}
	},
}

// eachBufferingMode leaves out atomic mode, which older kernels do not let programs map.
func eachBufferingMode(t *testing.T, test func(t *testing.T, mode string)) {
	t.Helper()
	for _, mode := range []string{"shared", "exclusive"} {
		t.Run(mode, func(t *testing.T) { test(t, mode) })
	}
}

func idleWritesArriveWithinMaxAge(t *testing.T, c *cluster) {
	eachBufferingMode(t, func(t *testing.T, mode string) {
		m := c.mount(t, nodeA, "--mode", mode, "--max-age", "100ms")
		for how, dirty := range dirtiers {
			name, records := mode+"-"+how, c.smallRecords(c.scaled(300))
			want := records.Apply(c.create(t, name, records.End()))
			dirty(t, rig.Open(t, m.Path(name), os.O_RDWR), records)
			// The kernel writes pages back by itself after 30 s, which must not pass for success.
			require.Eventually(t, func() bool {
				arrived, err := os.ReadFile(c.onServer(name))
				return err == nil && bytes.Equal(want, arrived)
			}, rig.Patience/2, rig.Patience/1000, name)
		}
	})
}

func unlockDeliversWritesAndMappedStores(t *testing.T, c *cluster) {
	reader := c.mount(t, nodeB)
	eachBufferingMode(t, func(t *testing.T, mode string) {
		writer := c.mount(t, nodeA, "--mode", mode, "--max-age", "1h")
		eachLocker(t, func(t *testing.T, l locker) {
			for how, dirty := range dirtiers {
				name, records := fmt.Sprint(mode, "-", l, "-", how), c.smallRecords(c.scaled(200))
				old := c.create(t, name, records.End())
				w, r := rig.Open(t, writer.Path(name), os.O_RDWR), rig.Open(t, reader.Path(name), os.O_RDONLY)
				require.Error(t, records.Check(r), "this fills the reader's caches with the old bytes")

				require.NoError(t, l.wait(w, unix.F_WRLCK))
				dirty(t, w, records)
				require.NoError(t, l.try(w, unix.F_UNLCK))
				rig.RequireFile(t, c.onServer(name), records.Apply(old))
				require.NoError(t, l.wait(r, unix.F_RDLCK))
				require.NoError(t, records.Check(r), name)
			}
		})
	})
}

// An unlock overtakes page writes that the kernel has queued, or that are waiting for memory.
func unlockWaitsForPagesThatAreOnTheirWay(t *testing.T, c *cluster) {
	eachBufferingMode(t, func(t *testing.T, mode string) {
		m := c.mount(t, nodeA, "--mode", mode, "--max-age", "1h", "--memory", "1MiB") // the writes have to wait
		records := rig.Records{Size: 100, Stride: 8192, Count: 300}
		old := c.create(t, mode, records.End())
		f := rig.Open(t, m.Path(mode), os.O_RDWR)
		require.NoError(t, unix.Flock(int(f.Fd()), unix.LOCK_EX))
		dirtiers["mapped"](t, f, records)
		m.Signal(unix.SIGSTOP) // so that the unlock is queued before any write is answered
		time.AfterFunc(300*time.Millisecond, func() { m.Signal(unix.SIGCONT) })
		require.NoError(t, unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE))
		require.NoError(t, unix.Flock(int(f.Fd()), unix.LOCK_UN))
		rig.RequireFile(t, c.onServer(mode), records.Apply(old))
	})
}
