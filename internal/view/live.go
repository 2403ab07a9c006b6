package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"sievefs/internal/stats"
)

// Control sequences that every terminal of today understands.
const (
	// EnterScreen switches to the alternate screen, hides the cursor, and keeps wide characters from wrapping a line.
	EnterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	// LeaveScreen undoes EnterScreen.
	LeaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"

	home      = "\x1b[H"
	clearLine = "\x1b[2K"
)

// Frame returns what redraws a terminal in raw mode with the present state, and the rates since before.
// The files that were busiest in that time come first.
func Frame(mountpoint string, before, now stats.Snapshot, width, height int) string {
	p := &page{width: width}
	p.mount(mountpoint, now)
	if elapsed := now.UptimeSeconds - before.UptimeSeconds; elapsed > 0 {
		rate := func(now, before int64) int64 { return int64(float64(now-before) / elapsed) }
		p.printf(tableRow, "calls/s", rate(callsIn(now.Totals), callsIn(before.Totals)), rate(callsOut(now.Totals), callsOut(before.Totals)), "", "", "")
	} else {
		p.printf("")
	}

	room, shown := max(0, height-1), 0 // the last line is for the footer
	for _, f := range busiestFirst(before.Files, now.Files) {
		fits := len(p.lines)
		if p.file(now, f); len(p.lines) > room {
			p.lines = p.lines[:fits]
			break
		}
		shown++
	}
	p.lines = append(p.lines, make([]string, max(0, room-len(p.lines)))...)[:room]
	p.printf("%d of %d open files; map: . clean  - + # more and more dirty; q quits", shown, now.OpenFiles)
	for i, line := range p.lines { // the terminal would show a long line's last character in place of another
		p.lines[i] = fmt.Sprintf("%.*s", width, line)
	}
	return home + clearLine + strings.Join(p.lines, "\r\n"+clearLine)
}

func callsIn(t stats.Totals) int64  { return t.AppWrites + t.AppReads }
func callsOut(t stats.Totals) int64 { return t.BackingWrites + t.BackingReads }

func busiestFirst(before, now []stats.File) []stats.File {
	earlier := map[uint64]int64{}
	for _, f := range before {
		earlier[f.Inode] = callsIn(f.Totals)
	}
	recent := func(f stats.File) int64 { return callsIn(f.Totals) - earlier[f.Inode] }
	return slices.SortedFunc(slices.Values(now), func(a, b stats.File) int {
		return cmp.Or(cmp.Compare(recent(b), recent(a)), cmp.Compare(b.DirtyBytes, a.DirtyBytes), cmp.Compare(a.Inode, b.Inode))
	})
}
