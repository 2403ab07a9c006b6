package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"sievefs/integration/rig"
)

func TestStridedWritesIntoANewFileLeaveZerosAndEndAtTheLastByte(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for _, size := range []int64{1, 9, 64, 1000, 4096, 47008} {
			name := fmt.Sprint(size)
			records := rig.Records{Offset: size, Size: size, Stride: 3*size + 1, Count: 50}
			require.NoError(t, records.WriteFile(m.Path(name)))
			requireOnBothSides(t, m, name, records.Apply(nil))
		}
	})
}

func TestStridedWritesInAnyOrderKeepTheGaps(t *testing.T) {
	orders := map[string]func([]int){
		"forwards":  slices.Sort[[]int],
		"backwards": func(order []int) { slices.Sort(order); slices.Reverse(order) },
		"shuffled":  func([]int) {},
	}
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for name, arrange := range orders {
			old := storeFile(t, m, name, 70_001) // the records run past its end
			order := rand.New(rand.NewPCG(1, 1)).Perm(int(sampleRecords.Count))
			arrange(order)
			f := rig.Open(t, m.Path(name), os.O_WRONLY)
			for _, i := range order {
				mustWriteAt(t, f, sampleRecords.Record(int64(i)), sampleRecords.At(int64(i)))
			}
			require.NoError(t, f.Close())
			requireOnBothSides(t, m, name, sampleRecords.Apply(old))
		}
	}, "--window", "16KiB")
}

func TestAThousandSmallWritesCostAtMostOneBackingWrite(t *testing.T) {
	for _, mode := range []string{"shared", "exclusive"} {
		t.Run(mode, func(t *testing.T) {
			m := rig.Mount(t, "", "--mode", mode, "--sieve-writes", "always")
			records := rig.Records{Size: 64, Stride: 256, Count: 50_000}
			old := storeFile(t, m, "f", int(records.End()))
			require.NoError(t, records.WriteFile(m.Path("f")))

			s := m.Stats()
			require.Positive(t, s.BackingWrites)
			require.LessOrEqual(t, s.BackingWrites, records.Count/1000)
			require.Zero(t, s.DirtyBytes)
			requireOnBothSides(t, m, "f", records.Apply(old))
		})
	}
}

func TestGapsOnALocalDiskAreRewrittenOnlyOnRequest(t *testing.T) {
	for policy, rewrites := range map[string]bool{"always": true, "auto": false, "never": false} {
		t.Run(policy, func(t *testing.T) {
			m := rig.Mount(t, "", "--sieve-writes", policy)
			old := storeFile(t, m, "f", int(sampleRecords.End()))
			require.NoError(t, sampleRecords.WriteFile(m.Path("f")))

			s := m.Stats()
			require.Equal(t, rewrites, s.GapBytesRead > 0)
			require.Equal(t, rewrites, s.BackingWriteBytes > sampleRecords.Count*sampleRecords.Size)
			rig.RequireFile(t, m.BackingPath("f"), sampleRecords.Apply(old))
		})
	}
}

func TestASpanWithoutGapsIsWrittenWithoutARead(t *testing.T) {
	m := rig.Mount(t, "", "--sieve-writes", "always")
	old := storeFile(t, m, "f", 100*kib)
	dense := rig.Records{Offset: 7, Size: 61, Stride: 61, Count: 1000}
	require.NoError(t, dense.WriteFile(m.Path("f")))
	require.Zero(t, m.Stats().BackingReads)
	rig.RequireFile(t, m.BackingPath("f"), dense.Apply(old))
}

func TestReadsOfDirtyDataCauseNoFlush(t *testing.T) {
	m := rig.Mount(t, "", "--max-age", "10m")
	old := storeFile(t, m, "f", 50_000)
	f := rig.Open(t, m.Path("f"), os.O_RDWR)
	require.NoError(t, sampleRecords.Write(f))

	requireOpenFile(t, f, sampleRecords.Apply(old))
	s := m.Stats()
	require.Positive(t, s.AppReads)
	require.Equal(t, sampleRecords.Count*sampleRecords.Size, s.DirtyBytes)
	rig.RequireFile(t, m.BackingPath("f"), old)
}

func TestALongExtentKeepsItsTailUnderAShortOne(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		long := rig.Records{Offset: 100, Size: 10_000, Count: 1}
		for _, offset := range []int64{100, 5000, 10_089} { // at its head, in the middle, one byte short of its end
			name := fmt.Sprint(offset)
			short := rig.Records{Offset: offset, Size: 10, Count: 1, Seed: 1}
			f := rig.Open(t, m.Path(name), os.O_RDWR|os.O_CREATE)
			require.NoError(t, long.Write(f))
			require.NoError(t, short.Write(f))
			want := short.Apply(long.Apply(nil))
			requireOpenFile(t, f, want)
			require.NoError(t, f.Close())
			requireOnBothSides(t, m, name, want)
		}
	})
}

func TestStridedReadsAcrossTheEndOfTheFileGetTheTrueCount(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		const size, stride = 100, 9000
		content := storeFile(t, m, "f", 60*stride+size/2)
		f := rig.Open(t, m.Path("f"), os.O_RDONLY)
		for offset := 0; offset < len(content)+3*stride; offset += stride {
			got, err := preadUpTo(f, int64(offset), size)
			require.NoError(t, err)
			want := content[min(offset, len(content)):min(offset+size, len(content))]
			require.NoError(t, rig.Compare(want, got), "offset %d", offset)
		}
	}, "--sieve-reads", "always", "--read-window", "64KiB")
}

func TestWritersWaitWhenTheQueueIsFull(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		const writers = 16
		records := rig.Records{Size: 3000, Stride: 5000, Count: 100}
		var group errgroup.Group
		for i := range writers {
			group.Go(func() error { return records.WriteFile(m.Path(fmt.Sprint(i))) })
		}
		require.NoError(t, group.Wait())
		for i := range writers {
			rig.RequireFile(t, m.BackingPath(fmt.Sprint(i)), records.Apply(nil))
		}
	}, "--queue-depth", "1", "--cycle", "4KiB", "--memory", "1MiB")
}

func TestInterleavedWritersAllKeepTheirRecords(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		want := storeFile(t, m, "f", 300_000)
		var group errgroup.Group
		for i := range int64(4) {
			records := rig.Records{Offset: i * 61, Size: 61, Stride: 5 * 61, Count: 2000}
			want = records.Apply(want)
			group.Go(func() error { return records.WriteFile(m.Path("f")) })
		}
		require.NoError(t, group.Wait())
		requireOnBothSides(t, m, "f", want)
	}, "--window", "64KiB", "--max-age", "10ms")
}

func TestNoBackingWriteExceedsTheCycle(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		content := rig.Noise(1, 3*mib+1)
		require.NoError(t, os.WriteFile(m.Path("f"), content, 0o644))
		require.Greater(t, m.Stats().BackingWrites, int64(3*mib/(8*kib)))
		requireOnBothSides(t, m, "f", content)
	}, "--cycle", "8KiB")
}

func TestSparseFilesStaySparse(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		records := rig.Records{Size: 8, Stride: mib, Count: 100}
		require.NoError(t, records.WriteFile(m.Path("f")))
		require.Less(t, int64(freshStat(t, m.BackingPath("f")).Blocks)*512, records.End()/10)
		require.NoError(t, records.Check(rig.Open(t, m.BackingPath("f"), os.O_RDONLY)))
	})
}
