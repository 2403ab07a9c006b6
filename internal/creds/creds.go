// Package creds lets a daemon that runs as root make system calls with a caller's rights.
package creds

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Identity is a user with its groups. The nil Identity is the daemon itself.
type Identity struct {
	UID, GID uint32
	Groups   []uint32
}

// Do calls fn with id's rights and no capabilities, so that permissions and quotas apply.
// The rights are those of the calling thread: fn must not pass its work on, or call Do again.
func (id *Identity) Do(fn func() error) error {
	if id == nil {
		return fn()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := current()
	if err != nil {
		return err
	}
	defer own.resume()
	if err := id.assume(); err != nil {
		return fmt.Errorf("act as user %d: %w", id.UID, err)
	}
	return fn()
}

func current() (Identity, error) {
	groups, err := unix.Getgroups()
	own := Identity{UID: uint32(unix.Geteuid()), GID: uint32(unix.Getegid())}
	for _, g := range groups {
		own.Groups = append(own.Groups, uint32(g))
	}
	return own, err
}

// assume uses raw calls, because the wrappers in package syscall change every thread.
func (id *Identity) assume() error {
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(id.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(id.Groups))), 0)
	if errno != 0 {
		return errno
	}
	if err := setEffective(unix.SYS_SETRESGID, id.GID); err != nil {
		return err
	}
	return setEffective(unix.SYS_SETRESUID, id.UID)
}

// resume takes the uid back first, since changing the groups needs it.
func (id *Identity) resume() {
	if err := setEffective(unix.SYS_SETRESUID, id.UID); err != nil {
		panic(fmt.Sprintf("a thread is left with a caller's rights: %v", err))
	}
	_ = id.assume() // can fail only where assuming the caller's groups failed too
}

func setEffective(call uintptr, id uint32) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}

// GroupsOf returns the supplementary groups of a thread, which FUSE requests do not carry.
// It reports false for a thread that this process cannot see.
func GroupsOf(tid uint32) ([]uint32, bool) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", tid))
	if err != nil {
		return nil, false
	}
	_, rest, found := strings.Cut(string(status), "\nGroups:")
	line, _, _ := strings.Cut(rest, "\n")
	var groups []uint32
	for field := range strings.FieldsSeq(line) {
		group, err := strconv.ParseUint(field, 10, 32)
		if err != nil {
			return nil, false
		}
		groups = append(groups, uint32(group))
	}
	return groups, found
}
