package integration

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sievefs/integration/rig"
)

const (
	testBudget = 64 * mib
	// residentLimit is the promise: the budget plus 64 MiB.
	residentLimit = testBudget + 64*mib
)

// withinBudget runs write on a mount in each mode. Whatever it writes, the daemon's memory must stay
// bounded, and its work in proportion: a few calls for each of the program's, and no byte moved often.
func withinBudget(t *testing.T, modes []string, write func(t *testing.T, m *rig.Daemon)) {
	t.Helper()
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			m := rig.Mount(t, "", "--mode", mode, "--memory", fmt.Sprint(testBudget), "--sieve-writes", "always", "--max-age", "10m")
			write(t, m)
			s := m.Stats()
			t.Logf("peak memory %d MiB, %d writes in and %d out", m.PeakMemory()/mib, s.AppWrites, s.BackingWrites)
			require.Less(t, m.PeakMemory(), int64(residentLimit))
			require.Positive(t, s.AppWrites)
			require.LessOrEqual(t, s.BackingWrites, 3*s.AppWrites)
			require.LessOrEqual(t, s.BackingWriteBytes, 3*s.AppWriteBytes)
		})
	}
}

func writeAndCheck(records rig.Records) func(*testing.T, *rig.Daemon) {
	return func(t *testing.T, m *rig.Daemon) {
		require.NoError(t, records.WriteFile(m.Path("f")))
		require.EqualValues(t, records.End(), freshStat(t, m.BackingPath("f")).Size)
		require.NoError(t, records.Check(rig.Open(t, m.BackingPath("f"), os.O_RDONLY)))
	}
}

// bufferingModes leaves out atomic mode, which keeps nothing and pays for each call with a lock.
var bufferingModes = []string{"shared", "exclusive"}

func TestMemoryStaysInBudgetForTenTimesItsSize(t *testing.T) {
	const size = 32 * kib
	withinBudget(t, rig.Modes, writeAndCheck(rig.Records{Size: size, Stride: size, Count: 10 * testBudget / size}))
}

func TestMemoryStaysInBudgetForAFewBytesInEachOfManyWindows(t *testing.T) {
	withinBudget(t, rig.Modes, writeAndCheck(rig.Records{Size: 8, Stride: 4 * mib, Count: 80 * gib / (4 * mib)}))
}

func TestMemoryStaysInBudgetForEverySecondByte(t *testing.T) {
	// At 64 bytes of bookkeeping apiece, these extents alone would break the limit.
	withinBudget(t, bufferingModes, writeAndCheck(rig.Records{Size: 1, Stride: 2, Count: residentLimit / 64}))
}

func TestMemoryStaysInBudgetForAThousandFilesAtOnce(t *testing.T) {
	const count, size = 1000, 32 * kib
	recordsOf := func(file int) rig.Records {
		return rig.Records{Size: size, Stride: size + 100, Count: 10 * testBudget / size / count, Seed: uint64(file)}
	}
	withinBudget(t, bufferingModes, func(t *testing.T, m *rig.Daemon) {
		files := make([]*os.File, count)
		for i := range files {
			files[i] = rig.Open(t, m.Path(fmt.Sprint(i)), os.O_WRONLY|os.O_CREATE)
		}
		for record := range recordsOf(0).Count {
			for i, f := range files {
				mustWriteAt(t, f, recordsOf(i).Record(record), recordsOf(i).At(record))
			}
		}
		for i, f := range files {
			require.NoError(t, f.Close())
			rig.RequireFile(t, m.BackingPath(fmt.Sprint(i)), recordsOf(i).Apply(nil))
		}
	})
}

func TestMemoryStaysInBudgetForRandomAccessToAHugeFile(t *testing.T) {
	records := rig.Records{Size: 16 * kib, Stride: 100*mib + 1, Count: 10_000}
	withinBudget(t, rig.Modes, func(t *testing.T, m *rig.Daemon) {
		f := rig.Open(t, m.Path("f"), os.O_RDWR|os.O_CREATE)
		random := rand.New(rand.NewPCG(1, 1))
		for _, i := range random.Perm(int(records.Count)) {
			mustWriteAt(t, f, records.Record(int64(i)), records.At(int64(i)))
		}
		require.NoError(t, f.Close())

		f = rig.Open(t, m.Path("f"), os.O_RDONLY)
		for _, i := range random.Perm(int(records.Count)) {
			got, err := preadUpTo(f, records.At(int64(i)), int(records.Size))
			require.NoError(t, err)
			require.NoError(t, rig.Compare(records.Record(int64(i)), got))
		}
	})
}

func TestWalkingManyFilesNeedsFewDescriptorsAndLinearWork(t *testing.T) {
	const dirs, filesPerDir = 200, 1000
	backing := tmpfsDir(t)
	for d := range dirs {
		// The first tenth is walked alone, to learn what a file costs.
		dir := filepath.Join(backing, map[bool]string{true: "first", false: "rest"}[d < dirs/10], fmt.Sprint(d))
		require.NoError(t, os.MkdirAll(dir, 0o755))
		for f := range filesPerDir {
			require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(f)), nil, 0o644))
		}
	}
	require.NoError(t, os.WriteFile(backing+"/early", []byte("still there"), 0o644))

	for _, mode := range bufferingModes {
		t.Run(mode, func(t *testing.T) {
			m := rig.Start(t, rig.Config{
				Backing: backing, Flags: []string{"--mode", mode, "--memory", fmt.Sprint(testBudget)},
				Wrapper: []string{"prlimit", "--nofile=1024"},
			})
			rig.RequireFile(t, m.Path("early"), []byte("still there"))
			firstFiles, firstCalls := walkCounting(t, m, "first")
			restFiles, restCalls := walkCounting(t, m, "rest")
			rig.RequireFile(t, m.Path("early"), []byte("still there"))

			require.EqualValues(t, dirs*filesPerDir, firstFiles+restFiles)
			require.Less(t, restCalls, 2*firstCalls*restFiles/firstFiles)
			require.Less(t, m.PeakMemory(), int64(residentLimit))
		})
	}
}

// walkCounting stats every file in a tree. It returns their number, and that of the daemon's answers.
func walkCounting(t *testing.T, m *rig.Daemon, dir string) (files, answers int64) {
	t.Helper()
	_, before := m.SystemCalls()
	require.NoError(t, filepath.Walk(m.Path(dir), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			files++
		}
		return err
	}))
	_, after := m.SystemCalls()
	return files, after - before
}

func TestAnIdleMountUsesNoCPU(t *testing.T) {
	rig.EachMode(t, func(t *testing.T, mode string) {
		t.Parallel()
		m := rig.Mount(t, "", "--mode", mode, "--max-age", "100ms")
		require.NoError(t, sampleRecords.WriteFile(m.Path("f")))
		require.NoError(t, sampleRecords.Check(rig.Open(t, m.Path("f"), os.O_RDONLY)))
		rig.Await(t, "the daemon does not run at all for two seconds", func() bool {
			before := m.CPUTime()
			time.Sleep(2 * time.Second)
			return m.CPUTime() == before
		})
	})
}
