package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// Each change comes between buffered writes and their flush, which must not undo it.
func TestChangesOfSizeAndSpaceApplyToDirtyData(t *testing.T) {
	size := sampleRecords.End()
	fallocate := func(mode uint32, offset, length int64) func(*os.File) error {
		return func(f *os.File) error { return unix.Fallocate(fdOf(f), mode, offset, length) }
	}
	changes := map[string]func(*os.File) error{
		"shrink":         func(f *os.File) error { return f.Truncate(5000) },
		"shrink by name": func(f *os.File) error { return os.Truncate(f.Name(), 5000) },
		"grow":           func(f *os.File) error { return f.Truncate(2 * size) },
		"open with O_TRUNC": func(f *os.File) error {
			return os.WriteFile(f.Name(), []byte("new"), 0o644)
		},
		"shrink and grow": func(f *os.File) error {
			if err := f.Truncate(30); err != nil {
				return err
			}
			return f.Truncate(size)
		},
		"allocate":               fallocate(0, 1000, 2*size),
		"allocate keeping size":  fallocate(unix.FALLOC_FL_KEEP_SIZE, 1000, 2*size),
		"punch a hole":           fallocate(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 1030, 20_000),
		"punch through the tail": fallocate(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, size-10, size),
	}
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for name, change := range changes {
			t.Run(name, func(t *testing.T) {
				plain, _ := dirtyFile(t, rig.TempDir(t)+"/f")
				require.NoError(t, change(plain))
				want, err := os.ReadFile(plain.Name())
				require.NoError(t, err)

				f, _ := dirtyFile(t, m.Path(name))
				require.NoError(t, change(f))
				require.EqualValues(t, len(want), freshStat(t, f.Name()).Size)
				requireOpenFile(t, f, want)
				require.NoError(t, f.Close())
				requireOnBothSides(t, m, name, want)
			})
		}
	})
}

func TestFallocateReservesSpaceOnTheStore(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f := rig.Open(t, m.Path("f"), os.O_WRONLY|os.O_CREATE)
		require.NoError(t, unix.Fallocate(fdOf(f), unix.FALLOC_FL_KEEP_SIZE, 0, mib))
		require.GreaterOrEqual(t, freshStat(t, m.BackingPath("f")).Blocks*512, uint64(mib))
	})
}

func TestSeekingFindsDirtyDataAndTheHolesAroundIt(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f := rig.Open(t, m.Path("f"), os.O_RDWR|os.O_CREATE)
		require.NoError(t, f.Truncate(12*mib))
		require.NoError(t, rig.Records{Offset: 4 * mib, Size: 64 * kib, Count: 1}.Write(f))

		data, err := f.Seek(0, unix.SEEK_DATA)
		require.NoError(t, err)
		require.EqualValues(t, 4*mib, data)
		hole, err := f.Seek(data, unix.SEEK_HOLE)
		require.NoError(t, err)
		require.EqualValues(t, 4*mib+64*kib, hole)
		_, err = f.Seek(hole, unix.SEEK_DATA)
		require.ErrorIs(t, err, unix.ENXIO)
	})
}

func TestCopyFileRangeCopiesDirtyDataOverDirtyData(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		source, content := dirtyFile(t, m.Path("source"))
		target, want := dirtyFile(t, m.Path("target"))
		from, to := int64(7), int64(50_000)
		want = append(want[:to], content[from:]...)
		for {
			n, err := unix.CopyFileRange(fdOf(source), &from, fdOf(target), &to, mib, 0)
			require.NoError(t, err)
			if n == 0 {
				break
			}
		}
		requireOpenFile(t, target, want)
		require.NoError(t, target.Close())
		requireOnBothSides(t, m, "target", want)
	})
}

func TestOffsetsAmongTheInternalLocksAreTooBig(t *testing.T) {
	// tmpfs allows such offsets, so the refusal is the mount's own.
	backing := tmpfsDir(t)
	for _, mode := range []string{"shared", "atomic"} { // in exclusive mode, write does not ask the daemon
		t.Run(mode, func(t *testing.T) {
			m := rig.Mount(t, backing, "--mode", mode)
			f := rig.Open(t, m.Path(mode), os.O_WRONLY|os.O_CREATE)
			_, err := f.WriteAt([]byte("x"), 1<<62)
			require.ErrorIs(t, err, unix.EFBIG)
			require.ErrorIs(t, f.Truncate(1<<62), unix.EFBIG)
			require.NoError(t, f.Close())
			requireOnBothSides(t, m, mode, nil)
		})
	}
}

func TestAnAppendGoesAfterAnotherHandlesDirtyData(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f, want := dirtyFile(t, m.Path("f"))
		log := rig.Open(t, m.Path("f"), os.O_WRONLY|os.O_APPEND)
		_, err := log.WriteString("tail")
		require.NoError(t, err)
		mustWriteAt(t, f, []byte("T"), int64(len(want)))
		want = append(want, "Tail"...)

		requireOpenFile(t, f, want)
		require.NoError(t, log.Close())
		require.NoError(t, f.Close())
		requireOnBothSides(t, m, "f", want)
	})
}

func TestConcurrentAppendsLoseAndTearNoLine(t *testing.T) {
	const writers, lines = 4, 1000
	want := make([][]string, writers)
	for w := range want {
		for i := range lines {
			want[w] = append(want[w], fmt.Sprintf("%d %d %s\n", w, i, strings.Repeat("x", i*37%5000)))
		}
	}
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		var group errgroup.Group
		for _, own := range want {
			f := rig.Open(t, m.Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
			group.Go(func() error {
				for _, line := range own {
					if _, err := f.WriteString(line); err != nil {
						return err
					}
				}
				return f.Close()
			})
		}
		require.NoError(t, group.Wait())

		log, err := os.ReadFile(m.BackingPath("log"))
		require.NoError(t, err)
		rig.RequireFile(t, m.Path("log"), log)
		got := slices.Collect(strings.Lines(string(log)))
		slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) }) // by writer
		require.NoError(t, rig.Compare([]byte(strings.Join(slices.Concat(want...), "")), []byte(strings.Join(got, ""))))
	}, "--max-age", "10ms")
}
