package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const workerArg = "serve-worker"

func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] != workerArg {
		os.Exit(m.Run())
	}
	if err := ServeWorker(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func newTrial(t *testing.T, p Pattern) (trial *Trial, firstFile string) {
	t.Helper()
	dir := t.TempDir()
	trial, err := NewTrial(p, Site{Dirs: []string{dir}, Setup: dir, Server: dir})
	require.NoError(t, err)
	return trial, trial.Paths(dir)[0]
}

func runTrial(t *testing.T, trial *Trial) error {
	t.Helper()
	_, err := trial.Run(t.Context(), []string{os.Args[0], workerArg})
	return err
}

func flipByte(t *testing.T, path string, offset int) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	content[offset] ^= 1
	require.NoError(t, os.WriteFile(path, content, 0o600))
}

func TestWrittenPatternsVerifyOnlyAfterTheirRun(t *testing.T) {
	for name, p := range map[string]Pattern{
		"new":         {Record: 64, Stride: 256, Count: 100},
		"existing":    {Record: 1000, Stride: 3001, Count: 1000, Access: Update, Order: Shuffled},
		"many files":  {Record: 8, Stride: 41, Count: 50, Files: 3, Workers: 4, Order: Backward},
		"quits early": {Record: 8, Stride: 16, Count: 100, Workers: 2, QuitsEarly: true},
		"sequential":  {Record: MaxRecord, Stride: MaxRecord, Count: 3},
	} {
		t.Run(name, func(t *testing.T) {
			trial, path := newTrial(t, p)
			require.Error(t, trial.Verify())
			require.NoError(t, runTrial(t, trial))
			require.NoError(t, trial.Verify())
			require.NoError(t, trial.Remove())
			require.NoFileExists(t, path)
		})
	}
}

func TestVerifyNamesAWrongByteInARecordOrAGap(t *testing.T) {
	for _, access := range []Access{Create, Update} {
		trial, path := newTrial(t, Pattern{Record: 64, Stride: 256, Count: 5000, Access: access})
		require.NoError(t, runTrial(t, trial))
		for _, offset := range []int{0, 63, 64, 255, MaxRecord + 100, 4999*256 + 63} {
			flipByte(t, path, offset)
			require.ErrorContains(t, trial.Verify(), fmt.Sprintf("byte %d of", offset))
			flipByte(t, path, offset)
		}
		require.NoError(t, os.Truncate(path, 5000*256+1))
		require.ErrorIs(t, trial.Verify(), ErrWrongData)
	}
}

func TestReadersCheckWhatTheyRead(t *testing.T) {
	trial, path := newTrial(t, Pattern{Record: 64, Stride: 256, Count: 100, Access: Read})
	require.NoError(t, runTrial(t, trial))
	flipByte(t, path, 515)
	require.ErrorContains(t, runTrial(t, trial), "byte 515 of")
}

func TestWorkersShareTheRecords(t *testing.T) {
	p := Pattern{Record: 1, Stride: 10, Count: 40, Workers: 2, QuitsEarly: true, Order: Backward}
	require.Equal(t, []int64{30, 10}, p.offsets(1))
	require.EqualValues(t, 22, p.Calls())
	require.EqualValues(t, 381, p.size())
}

func TestSpeedupIsTheMedianOfPairedRatios(t *testing.T) {
	base := Series{{Wall: 10}, {Wall: 100}, {Wall: 40}, {Wall: 1000}}
	subject := Series{{Wall: 5}, {Wall: 10}, {Wall: 40}}
	require.InDelta(t, 2, subject.Speedup(base), 0)
	require.Equal(t, time.Duration(70), base.Median().Wall)
}

func TestContendersTakeTurnsToGoFirst(t *testing.T) {
	var order string
	contender := func(name string, rounds int) Contender {
		return Contender{name, rounds, func() (Sample, error) {
			order += name
			return Sample{}, nil
		}}
	}
	series, err := Compare([]Contender{contender("a", 3), contender("b", 3), contender("c", 1)})
	require.NoError(t, err)
	require.Equal(t, "abc"+"ba"+"ab", order)
	require.Len(t, series["c"], 1)
}

func TestDaemonThatDoesNotMountIsExplainedAndLeavesNothing(t *testing.T) {
	mountpoint := filepath.Join(t.TempDir(), "mount")
	_, err := StartDaemon(mountpoint, "sh", "-c", "echo starting >&2; echo no device >&2; exit 1")
	require.EqualError(t, err, "no device")
	require.NoDirExists(t, mountpoint)
}
