package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"sievefs/internal/options"
)

// Profile is what the type and mount options of a filesystem say about it.
// A probe on one host could not tell whether its locks reach the others.
type Profile struct {
	Quirks
	Type       string // as in the mount table
	LocksReach bool   // every writer sees the locks taken here
	LockReason string // why, or why not
}

// Identify returns the profile of the filesystem that fd is on.
func Identify(fd int, locks options.Locks) (Profile, error) {
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &st); err != nil {
		return Profile{}, fmt.Errorf("find the mount: %w", err)
	}
	if st.Mask&unix.STATX_MNT_ID == 0 {
		return Profile{}, errors.New("find the mount: Linux 5.11 or later is needed")
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := uint64(m.ID) == st.Mnt_id
		return !found, found
	})
	if err != nil {
		return Profile{}, fmt.Errorf("read the mount table: %w", err)
	}
	if len(mounts) == 0 { // a chroot hides the mount that it is on
		return Classify("unknown", "", locks), nil
	}
	return Classify(mounts[0].FSType, mounts[0].VFSOptions, locks), nil
}

// lockReach reports whether the locks of a filesystem reach every writer, and why.
func lockReach(fsType string, mountOptions []string) (bool, string) {
	const local = ", so its locks stay on this node"
	switch fsType {
	case "fuse.glusterfs":
	case "nfs", "nfs4":
		for _, option := range []string{"nolock", "local_lock=all", "local_lock=posix"} {
			if slices.Contains(mountOptions, option) {
				return false, fsType + " is mounted with " + option + local
			}
		}
	case "lustre":
		if !slices.Contains(mountOptions, "flock") {
			return false, "lustre is not mounted with flock" + local
		}
	case "fuse.sshfs":
		return false, "sshfs locks stay on this node"
	default:
		if quirksOf(fsType).Remote {
			return false, fsType + " locks are not known to reach every node"
		}
		return true, fsType + " is local, so every writer sees its locks"
	}
	return true, fsType + " locks reach every node"
}

// Classify returns the profile for a filesystem type and its comma-separated mount options.
func Classify(fsType, mountOptions string, locks options.Locks) Profile {
	p := Profile{Type: fsType, Quirks: quirksOf(fsType)}
	p.LocksReach, p.LockReason = lockReach(fsType, strings.Split(mountOptions, ","))
	switch locks {
	case options.LocksTrust:
		p.LocksReach, p.LockReason = true, "--locks trust says that every writer sees the locks"
	case options.LocksNone:
		p.LocksReach, p.LockReason = false, "--locks none says that there are no usable locks"
	case options.LocksAuto:
	}
	return p
}

// RewritesGaps reports whether a mount with these options may write the gaps between records, and why.
func (p Profile) RewritesGaps(o options.Options) (bool, string) {
	switch {
	case o.SieveWrites == options.SieveNever:
		return false, "--sieve-writes is never"
	case o.Mode == options.ModeAtomic:
		return false, "--mode atomic writes each call through"
	case !p.Remote && o.SieveWrites == options.SieveAuto:
		return false, p.Type + " is local, where a call costs less than a gap"
	case o.Mode == options.ModeExclusive:
		return true, "--mode exclusive admits one writing mount"
	}
	return p.LocksReach, p.LockReason
}
