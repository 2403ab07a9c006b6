package mounter

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"sievefs/internal/control"
)

// Place is a directory and the mount that it is on.
type Place struct {
	Path       string // absolute, with no symbolic links
	Mountpoint string
	Type       string
}

// IsSievefs reports whether the directory is the root of a sievefs mount.
func (p Place) IsSievefs() bool { return p.Type == Type && p.Mountpoint == p.Path }

// Locate asks nothing of the filesystem that dir is the root of, so it works on a dead or stalled mount.
func Locate(dir string) (Place, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return Place{}, err
	}
	defer unix.Close(fd)
	path, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return Place{}, fmt.Errorf("/proc is not mounted (%s)", err.Error())
	}
	// The mount's ID comes unasked, and with an empty mask FUSE does not mind who asks.
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st); err != nil {
		return Place{}, err
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return uint64(m.ID) != st.Mnt_id, false
	})
	if err != nil || len(mounts) == 0 { // a chroot hides the mount that it is on
		return Place{Path: path}, err
	}
	return Place{Path: path, Mountpoint: mounts[0].Mountpoint, Type: mounts[0].FSType}, nil
}

// RemoveDead detaches the sievefs mounts at dir whose daemons are gone, and returns what is there then.
func RemoveDead(dir string) (place Place, removed bool, err error) {
	for {
		if place, err = Locate(dir); err != nil {
			return place, removed, Unusable("mountpoint", dir, err)
		}
		if !place.IsSievefs() || !isDead(place.Path) {
			return place, removed, nil
		}
		if err := Detach(place.Path); err != nil {
			return place, removed, err
		}
		dir, removed = place.Path, true // a relative path could lead back into the detached mount
	}
}

// deadWait is ample: the kernel refuses a call on a dead mount at once.
const deadWait = 2 * time.Second

// isDead takes a daemon that does not answer for alive: it may be stopped, with data in its memory.
func isDead(mountpoint string) bool {
	answer := make(chan error, 1)
	go func() { // ends with the process at the latest
		_, err := control.Stats(mountpoint)
		answer <- err
	}()
	select {
	case err := <-answer:
		return errors.Is(err, control.ErrDead)
	case <-time.After(deadWait):
		return false
	}
}

// ResolveDirectory returns the absolute path of a directory that the process can list and enter.
// The role, such as "backing directory", is for the error.
func ResolveDirectory(role, dir string) (string, error) {
	place, err := Locate(dir)
	if err == nil {
		err = unix.Faccessat(unix.AT_FDCWD, place.Path, unix.R_OK|unix.X_OK, unix.AT_EACCESS)
	}
	if err != nil {
		return "", Unusable(role, dir, err)
	}
	return place.Path, nil
}

// Unusable adds the remedy to an error from looking up a directory.
func Unusable(role, dir string, err error) error {
	remedy := "check the path"
	switch {
	case errors.Is(err, unix.ENOENT):
		remedy = "create it, or check the path"
	case errors.Is(err, unix.ENOTDIR):
		remedy = "name a directory"
	case errors.Is(err, unix.EACCES):
		remedy = "change its permissions, or run as a user who has access"
	case errors.Is(err, unix.ENOTCONN):
		remedy = "unmount the dead filesystem there (umount -l)"
	}
	return fmt.Errorf("cannot use the %s %s: %w; %s", role, dir, err, remedy)
}

// CheckMountpoint refuses a directory on which a mount of backing would not work. Both paths are absolute.
func CheckMountpoint(mountpoint, backing string) error {
	// Unlike stat, this is never answered from the cache of a dead mount.
	if err := unix.Statfs(mountpoint, new(unix.Statfs_t)); err != nil {
		return Unusable("mountpoint", mountpoint, err)
	}
	if isBelow(mountpoint, backing) {
		return fmt.Errorf("the mountpoint %s is inside the backing directory %s, so the mount would contain itself; "+
			"mount outside it, or over the directory itself", mountpoint, backing)
	}
	return nil
}

// isBelow compares inodes, because a bind mount gives a directory a second path.
func isBelow(path, dir string) bool {
	target, err := os.Stat(dir)
	for err == nil && path != "/" {
		path = filepath.Dir(path)
		if parent, err := os.Stat(path); err == nil && os.SameFile(parent, target) {
			return true
		}
	}
	return false
}
