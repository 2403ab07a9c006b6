package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func (d *Daemon) proc() procfs.Proc {
	d.tb.Helper()
	proc, err := procfs.NewProc(d.Pid())
	require.NoError(d.tb, err)
	return proc
}

// PeakMemory returns the most resident memory that the daemon has had, in bytes.
func (d *Daemon) PeakMemory() int64 {
	d.tb.Helper()
	status, err := d.proc().NewStatus()
	require.NoError(d.tb, err)
	return int64(status.VmHWM)
}

// CPUTime returns the processor time that the daemon has used.
func (d *Daemon) CPUTime() time.Duration {
	d.tb.Helper()
	// This is clock_getcpuclockid(3). Unlike /proc, the clock counts nanoseconds.
	clock := int32(^d.Pid()<<3 | 2)
	var used unix.Timespec
	require.NoError(d.tb, unix.ClockGettime(clock, &used))
	return time.Duration(used.Nano())
}

// SystemCalls returns how many calls of the read and write families the daemon has made.
// Each request from the kernel costs at least one of each.
func (d *Daemon) SystemCalls() (reads, writes int64) {
	d.tb.Helper()
	io, err := d.proc().IO()
	require.NoError(d.tb, err)
	return int64(io.SyscR), int64(io.SyscW)
}

// openFiles lists what the daemon has open inside the backing directory. O_PATH descriptors do
// not count: they stand for inodes that the kernel still has in its cache.
func (d *Daemon) openFiles() []string {
	var open []string
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", d.Pid())) // the pattern is valid
	for _, link := range links {
		target, err := os.Readlink(link)
		if err == nil && strings.HasPrefix(target, d.Backing+"/") && allowsIO(link) {
			open = append(open, target)
		}
	}
	return open
}

// allowsIO reads a descriptor's access mode from the permission bits of its link in /proc.
func allowsIO(link string) bool {
	var st unix.Stat_t
	return unix.Lstat(link, &st) == nil && st.Mode&(unix.S_IRUSR|unix.S_IWUSR) != 0
}
