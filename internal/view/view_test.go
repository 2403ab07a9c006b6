package view

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sievefs/internal/stats"
)

// sieving is a mount on which one file's small strided writes are being gathered.
func sieving() stats.Snapshot {
	return stats.Snapshot{
		Mode: "shared", OpenFiles: 1, Store: stats.Store{Remote: true, RewritesGaps: true},
		Files: []stats.File{{
			Totals: stats.Totals{AppWrites: 5000, BackingWrites: 4},
			Path:   "out.dat", Inode: 7, RecordSize: 64, Stride: 256, DirtyMap: "0159",
		}},
	}
}

func report(s stats.Snapshot) string { return strings.Join(Report("/mnt", s, 200), "\n") }

func TestReportShowsPatternMapAndCalls(t *testing.T) {
	for _, want := range []string{"out.dat", "64-byte records, stride 256", "[.-+#]", "writes 5000 in, 4 out"} {
		require.Contains(t, report(sieving()), want)
	}
}

func TestHintNamesTheChangeThatWouldHelp(t *testing.T) {
	for want, change := range map[string]func(*stats.Snapshot, *stats.File){
		"--mode exclusive is faster": func(*stats.Snapshot, *stats.File) {},
		"--mode shared":              func(s *stats.Snapshot, _ *stats.File) { s.Mode = "atomic" },
		"the store is local":         func(s *stats.Snapshot, _ *stats.File) { s.Store.Remote = false },
		"raise --memory":             func(_ *stats.Snapshot, f *stats.File) { f.Detour = stats.DetourMemory },
		"mend the store":             func(_ *stats.Snapshot, f *stats.File) { f.Error = "no space" },
		"too far apart":              func(_ *stats.Snapshot, f *stats.File) { f.BackingWrites = 5000 },
		"--locks trust":              func(s *stats.Snapshot, f *stats.File) { f.BackingWrites, s.Store.RewritesGaps = 5000, false },
		"use --sieve-writes auto": func(s *stats.Snapshot, f *stats.File) {
			f.BackingWrites, s.Store.RewritesGaps, s.Store.Reason = 5000, false, "--sieve-writes is never"
		},
	} {
		s := sieving()
		change(&s, &s.Files[0])
		require.Contains(t, report(s), want)
		require.Equal(t, 1, strings.Count(report(s), "hint"), want)
	}
	s := sieving()
	s.Mode = "exclusive"
	require.NotContains(t, report(s), "hint")
}

func TestNamesCannotInjectEscapesOrLines(t *testing.T) {
	s := sieving()
	s.Files[0].Path, s.Files[0].Error = "a\x1b]0;x\a\nb", "open \x1b]0;y\a"
	frame := Frame("/m\x1b]", s, s, 80, 40)
	require.Contains(t, frame, `a\u001b]0;x\u0007\u000ab`)
	require.NotContains(t, frame, "\x1b]")
}

func TestFrameFillsAnyScreenWithTheBusiestFilesFirst(t *testing.T) {
	before, now := sieving(), sieving()
	now.UptimeSeconds, now.AppWrites, now.OpenFiles = 2, 2468, 2
	now.Files = append(now.Files, stats.File{Totals: stats.Totals{AppWrites: 10}, Path: "busy.dat", Inode: 8})
	for height := 1; height < 40; height++ {
		width := 2 * height
		lines := strings.Split(strings.TrimPrefix(Frame("/mnt", before, now, width, height), home), "\r\n")
		require.Len(t, lines, height)
		for _, line := range lines {
			require.LessOrEqual(t, len(line)-len(clearLine), width)
		}
	}
	frame := Frame("/mnt", before, now, 80, 20)
	require.Contains(t, frame, " 1234 ")
	require.Contains(t, frame, "busy.dat")
	require.Contains(t, frame, "1 of 2 open files")
	require.NotContains(t, frame, "out.dat")
}

func TestDurationsHaveThreeDigits(t *testing.T) {
	for d, want := range map[time.Duration]string{0: "0s", 54321: "54.3us", 1234567890: "1.23s"} {
		require.Equal(t, want, Duration(d))
	}
}
