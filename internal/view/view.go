// Package view turns a mount's statistics into text for people: once for `stats`, and live for `top`.
// Every line that it returns is safe to print, whatever the files are called.
package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/mitchellh/go-wordwrap"

	"sievefs/internal/printable"
	"sievefs/internal/stats"
)

// page collects lines.
type page struct {
	lines []string
	width int
}

func (p *page) printf(format string, args ...any) {
	p.lines = append(p.lines, printable.Line(fmt.Sprintf(format, args...)))
}

func (p *page) paragraph(label, text string) {
	p.lines = append(p.lines, Paragraph(label, text, p.width)...)
}

// Paragraph wraps text beside a label. Empty text gives no lines.
func Paragraph(label, text string, width int) (lines []string) {
	const narrowest = 20
	for line := range strings.Lines(wordwrap.WrapString(printable.Line(text), uint(max(narrowest, width-len(label))))) {
		lines = append(lines, label+strings.TrimSuffix(line, "\n"))
		label = strings.Repeat(" ", len(label))
	}
	return lines
}

// Report describes a mount and its open files, with prose wrapped to width.
func Report(mountpoint string, s stats.Snapshot, width int) []string {
	p := &page{width: width}
	p.mount(mountpoint, s)
	for _, f := range s.Files {
		p.file(s, f)
	}
	return p.lines
}

const tableRow = "%-7s %12v %13v %11s %11s %11s"

func (p *page) mount(mountpoint string, s stats.Snapshot) {
	p.printf("mount   %s, mode %s, up %s", mountpoint, s.Mode, seconds(s.UptimeSeconds).Round(time.Second))
	p.printf("store   %s, about %s a call and %s/s", s.Store.Type, Duration(seconds(s.Store.CallSeconds)), Size(int64(s.Store.BytesPerSecond)))
	if s.Store.RewritesGaps {
		p.paragraph("gaps    ", "rewritten: "+s.Store.Reason)
	} else {
		p.paragraph("gaps    ", "not rewritten: "+s.Store.Reason)
	}
	p.printf("memory  %s of %s in use, %s dirty", Size(s.MemoryUsed), Size(s.MemoryLimit), Size(s.DirtyBytes))
	p.printf("files   %d open, %d failing; %d flush errors, %s lost", s.OpenFiles, s.FailingFiles, s.FlushErrors, Size(s.LostBytes))
	p.printf("locks   %s spent waiting", Duration(time.Duration(s.LockWaitNanos)))
	p.paragraph("hint    ", mountHint(s))
	p.printf("")
	p.printf(tableRow, "", "calls in", "calls out", "bytes in", "bytes out", "for gaps")
	p.printf(tableRow, "writes", s.AppWrites, s.BackingWrites, Size(s.AppWriteBytes), Size(s.BackingWriteBytes), Size(s.GapBytesWritten))
	p.printf(tableRow, "reads", s.AppReads, s.BackingReads, Size(s.AppReadBytes), Size(s.BackingReadBytes), Size(s.GapBytesRead))
}

func (p *page) file(s stats.Snapshot, f stats.File) {
	p.printf("")
	if f.Path != "" {
		p.printf("%s", f.Path)
	} else {
		p.printf("(inode %d)", f.Inode)
	}
	p.printf("  [%s] %s dirty of %s", dirtyMap(f.DirtyMap), Size(f.DirtyBytes), Size(f.Size))
	p.printf("  %s; lock wait %s", pattern(f), Duration(time.Duration(f.LockWaitNanos)))
	p.printf("  writes %d in, %d out; reads %d in, %d out", f.AppWrites, f.BackingWrites, f.AppReads, f.BackingReads)
	p.printf("  gaps %s read, %s rewritten", Size(f.GapBytesRead), Size(f.GapBytesWritten))
	p.paragraph("  error: ", f.Error)
	p.paragraph("  hint: ", fileHint(s, f))
}

// dirtyMap turns digits into shades: clean, and then up to a third, two thirds and all dirty.
var dirtyMap = strings.NewReplacer(
	"0", ".", "1", "-", "2", "-", "3", "-", "4", "+", "5", "+", "6", "+", "7", "#", "8", "#", "9", "#",
).Replace

func pattern(f stats.File) string {
	records := fmt.Sprintf("%d-byte records", f.RecordSize)
	switch {
	case f.RecordSize == 0:
		return "no writes"
	case f.Stride == 0:
		return records + ", no steady stride"
	case f.Stride == f.RecordSize:
		return records + " in sequence"
	case f.Stride < 0:
		return fmt.Sprintf("%s, stride %d backwards", records, -f.Stride)
	}
	return fmt.Sprintf("%s, stride %d", records, f.Stride)
}

// Size prints a number of bytes to four digits.
func Size(n int64) string { return units.BytesSize(float64(n)) }

// Duration prints a time to three digits, in ASCII.
func Duration(d time.Duration) string {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return strings.Replace(d.Round(unit).String(), "µ", "u", 1)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
