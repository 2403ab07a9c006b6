package mounter

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// flag is one of the kernel's mount flags, with the options that set and clear it.
type flag struct {
	bit        uintptr
	set, clear string
	forUsers   bool // fusermount3 knows it
}

var knownFlags = []flag{
	{unix.MS_RDONLY, "ro", "rw", true},
	{unix.MS_NOSUID, "nosuid", "suid", true},
	{unix.MS_NODEV, "nodev", "dev", true},
	{unix.MS_NOEXEC, "noexec", "exec", true},
	{unix.MS_SYNCHRONOUS, "sync", "async", true},
	{unix.MS_DIRSYNC, "dirsync", "", true},
	{unix.MS_NOATIME, "noatime", "atime", true},
	{unix.MS_NOSYMFOLLOW, "nosymfollow", "symfollow", true},
	// The store keeps the access times, so a user's mount loses nothing without these.
	{unix.MS_NODIRATIME, "nodiratime", "diratime", false},
	{unix.MS_RELATIME, "relatime", "norelatime", false},
	{unix.MS_STRICTATIME, "strictatime", "nostrictatime", false},
	{unix.MS_LAZYTIME, "lazytime", "nolazytime", false},
}

// restrictions are the flags that take rights away. statfs(2) reports them with the same bits.
const restrictions = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// flags returns the flags for mount(2). Whatever the options say, the mount keeps the backing
// filesystem's restrictions, or it would give rights that the backing directory does not.
func (r Request) flags() (uintptr, error) {
	var backing unix.Statfs_t
	if err := unix.Statfs(r.Backing, &backing); err != nil {
		return 0, fmt.Errorf("cannot examine the filesystem of %s: %w; check that it works", r.Backing, err)
	}
	flags := applyOptions(unix.MS_NOSUID|unix.MS_NODEV, r.Generic) | uintptr(backing.Flags&restrictions)
	if r.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	return flags, nil
}

func applyOptions(flags uintptr, options []string) uintptr {
	for _, option := range options {
		for _, f := range knownFlags {
			switch option {
			case f.set:
				flags |= f.bit
			case f.clear:
				flags &^= f.bit
			}
		}
	}
	return flags
}

// helperOptions spells flags for fusermount3.
func helperOptions(flags uintptr) (options []string) {
	for _, f := range knownFlags {
		if f.forUsers && flags&f.bit != 0 {
			options = append(options, f.set)
		}
	}
	return options
}
