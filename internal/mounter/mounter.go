// Package mounter attaches a FUSE connection to a directory and detaches it again: with mount(2) where
// the process may, and through fusermount3 otherwise. Its errors name the cause and the remedy.
package mounter

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	subtype = "sievefs"
	// Type is the name of the filesystem in the mount table.
	Type = "fuse." + subtype

	devicePath = "/dev/fuse"
	maxRead    = 1 << 20
)

// Request describes a mount.
type Request struct {
	Backing    string // absolute
	Mountpoint string // absolute
	AllowOther bool
	ReadOnly   bool
	Generic    []string // options such as noexec
}

// Mount returns the descriptor of the new mount's device, which is close-on-exec.
// Calls on the mount wait until someone serves it.
func Mount(r Request) (int, error) {
	flags, err := r.flags()
	if err != nil {
		return -1, err
	}
	device, err := OpenDevice()
	if err != nil {
		return -1, err
	}
	data := append(r.fuseOptions(), fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d", device, unix.S_IFDIR, os.Getuid(), os.Getgid()))
	if err = unix.Mount(r.Backing, r.Mountpoint, Type, flags, strings.Join(data, ",")); err == nil {
		return device, nil
	}
	_ = unix.Close(device)
	switch {
	case needsHelper(err):
		return mountWithHelper(r, flags)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return -1, fmt.Errorf("cannot mount on %s: %w; give the process CAP_SYS_ADMIN (--cap-add SYS_ADMIN), or a mounted /dev/fd/N", r.Mountpoint, err)
	}
	return -1, fmt.Errorf("cannot mount on %s: %w; the kernel's log (dmesg) may say why", r.Mountpoint, err)
}

func needsHelper(err error) bool { return errors.Is(err, unix.EPERM) && os.Geteuid() != 0 }

func (r Request) fuseOptions() []string {
	list := []string{"max_read=" + strconv.Itoa(maxRead)}
	if r.AllowOther { // without default_permissions, anyone could read whatever the kernel has cached
		list = append(list, "allow_other", "default_permissions")
	}
	return list
}

// OpenDevice opens a new connection, which is not mounted yet.
func OpenDevice() (int, error) {
	device, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		return device, nil
	}
	remedy := "load the module (modprobe fuse), or give the container the device (--device /dev/fuse)"
	if errors.Is(err, unix.EACCES) {
		remedy = "mount as root, or have root run `chmod 666 /dev/fuse`"
	}
	return -1, fmt.Errorf("cannot open %s: %w; %s", devicePath, err, remedy)
}

// Descriptor returns N for a mountpoint of the form /dev/fd/N, which stands for a device that
// a more privileged process has opened and mounted.
func Descriptor(mountpoint string) (int, bool) {
	digits, found := strings.CutPrefix(mountpoint, "/dev/fd/")
	n, err := strconv.ParseUint(digits, 10, 31)
	return int(n), found && err == nil
}

// Adopt checks that an inherited descriptor is the FUSE device, and makes it close-on-exec.
func Adopt(device int) error {
	var st unix.Stat_t
	if unix.Fstat(device, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFCHR || st.Rdev != unix.Mkdev(10, 229) {
		return fmt.Errorf("descriptor %d is not an open %s; the parent process must open it, mount it and pass it on", device, devicePath)
	}
	unix.CloseOnExec(device)
	return nil
}

// Unmount removes the mount. It reports whether programs still use it: the mount has then lost its
// name, and its daemon goes on serving them until they let go.
func Unmount(mountpoint string) (busy bool, err error) {
	if unmount(mountpoint, 0) == nil {
		return false, nil
	}
	return true, Detach(mountpoint)
}

// Detach removes the mount, in use or not.
func Detach(mountpoint string) error {
	if err := unmount(mountpoint, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("cannot unmount %s: %w; unmount as root or as the user who mounted it", mountpoint, err)
	}
	return nil
}

func unmount(mountpoint string, flags int) error {
	err := unix.Unmount(mountpoint, flags|unix.UMOUNT_NOFOLLOW)
	if !needsHelper(err) {
		return err
	}
	args := []string{"-u", "--", mountpoint}
	if flags&unix.MNT_DETACH != 0 {
		args = slices.Insert(args, 0, "-z")
	}
	return runHelper(nil, args...)
}
