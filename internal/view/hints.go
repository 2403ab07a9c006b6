package view

import (
	"strings"

	"sievefs/internal/options"
	"sievefs/internal/stats"
)

const (
	// manyWrites is enough calls to be a pattern, and to be worth a change of settings.
	manyWrites = 1000
	// smallRecord is a page: the kernel's cache gathers only records shorter than that.
	smallRecord = 4096
)

func mountHint(s stats.Snapshot) string {
	switch {
	case s.LostBytes > 0:
		return "data was lost; the daemon's log names the files and ranges"
	case !s.Store.Remote:
		return "the store is local, so programs run faster on it directly"
	}
	return ""
}

var detourHints = map[stats.Detour]string{
	stats.DetourOutsideWriter: "a program changes this file without sievefs, so gaps are left alone; " +
		"mount the directory over itself on every node",
	stats.DetourForeignLock: "a program elsewhere holds a lock on this file, so gaps are left alone until it lets go",
	stats.DetourNoDirectIO:  "this file cannot be read with O_DIRECT, so gaps are left alone; check that it is readable, and run sievefs doctor",
	stats.DetourMemory:      "the writer had to wait for memory; raise --memory",
}

// fileHint names the one change that would help the file most, if any would.
func fileHint(s stats.Snapshot, f stats.File) string {
	if f.Error != "" {
		return "its data is kept and retried while the file is open; mend the store before the program closes it"
	}
	if hint, ok := detourHints[f.Detour]; ok {
		return hint
	}
	if f.AppWrites < manyWrites || !s.Store.Remote {
		return ""
	}
	ungathered := f.BackingWrites > f.AppWrites/2 && f.Stride != f.RecordSize
	switch mode := options.Mode(s.Mode); {
	case mode == options.ModeAtomic:
		return "each write goes to the store; use --mode shared unless nodes write the same bytes at once"
	case ungathered && !s.Store.RewritesGaps && strings.Contains(s.Store.Reason, "--sieve-writes"):
		return "each record costs a call; use --sieve-writes auto"
	case ungathered && !s.Store.RewritesGaps:
		return "each record costs a call; if only this node writes here, use --locks trust or --mode exclusive"
	case ungathered:
		return "the records are too far apart, or synced too often, to be gathered; sievefs gains little here"
	case mode == options.ModeShared && f.RecordSize < smallRecord:
		return "if only this node writes this file, --mode exclusive is faster"
	}
	return ""
}
