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
	Type   string // as in the mount table
	Remote bool   // a call may cost a round trip

	LocksReach bool   // every writer sees the locks taken here
	LockReason string // why, or why not

	// FlockIsRange is set where flock(2) takes a whole-file fcntl lock, which covers the internal locks.
	FlockIsRange bool
	// WidensWrites is set where a client that holds no lock sends whole pages for a partial write.
	WidensWrites bool
	// CloseDelivers is set where closing a duplicate descriptor waits until the server has every
	// write, which is cheaper than fdatasync.
	CloseDelivers bool
	// ServerAppends is set unless RWF_APPEND is known to do: only a descriptor opened with O_APPEND then finds the true end of a file.
	ServerAppends bool
	// SplitsAppends is set where the page cache would cut a record in two, with no lock to keep the halves together.
	SplitsAppends bool
	// CopiesRanges is set where copy_file_range is sound. GlusterFS's goes past its own write-behind.
	CopiesRanges bool
	// StreamsDirect is set where large transfers are faster with O_DIRECT, which skips a second page cache.
	StreamsDirect bool
	// ForgetsLocks is set where a restarted server may drop locks without a word. NFS and Lustre reclaim them.
	ForgetsLocks bool
	// DeadDescriptor is the error of a descriptor that has not survived a reconnection, if there is one.
	DeadDescriptor error
	// InodesLast is set where a file keeps its inode number while nobody has it open.
	InodesLast bool
	// WritesBehind is set where the client sends writes side by side itself, and parallel calls only queue for its inode.
	WritesBehind bool
	// HidesReaders is set where F_GETLK does not report other nodes' read locks, as with NFS 3 on Linux servers.
	HidesReaders bool
	// CachesBlindly is set where attributes and small files may be served stale whatever a program asks for.
	CachesBlindly bool
}

var localTypes = []string{
	"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "ramfs", "overlay", "vfat", "exfat", "ntfs3",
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

// Classify returns the profile for a filesystem type and its comma-separated mount options.
func Classify(fsType, mountOptions string, locks options.Locks) Profile {
	p := Profile{Type: fsType, Remote: true, LocksReach: true, LockReason: fsType + " locks reach every node"}
	fuse := strings.HasPrefix(fsType, "fuse")
	p.ServerAppends, p.ForgetsLocks, p.CopiesRanges = true, fuse, !fuse
	set := strings.Split(mountOptions, ",")
	localIf := func(names ...string) {
		if i := slices.IndexFunc(set, func(o string) bool { return slices.Contains(names, o) }); i >= 0 {
			p.LocksReach, p.LockReason = false, fmt.Sprintf("%s is mounted with %s, so its locks stay on this node", fsType, set[i])
		}
	}
	switch {
	case slices.Contains(localTypes, fsType):
		p.Remote, p.ServerAppends, p.LockReason = false, false, fsType+" is local, so every writer sees its locks"
		p.InodesLast = !slices.Contains([]string{"overlay", "vfat", "exfat"}, fsType)
	case fsType == "fuse.glusterfs":
		p.FlockIsRange, p.CloseDelivers, p.StreamsDirect, p.CachesBlindly = true, true, true, true
		p.WritesBehind, p.InodesLast, p.DeadDescriptor = true, true, unix.EBADFD
	case fsType == "nfs" || fsType == "nfs4":
		p.ServerAppends, p.WidensWrites, p.HidesReaders = false, true, fsType == "nfs"
		localIf("nolock", "local_lock=all", "local_lock=posix")
		p.FlockIsRange, p.InodesLast = p.LocksReach, true
	case fsType == "lustre":
		p.FlockIsRange, p.InodesLast = true, true
		if !slices.Contains(set, "flock") {
			p.LocksReach, p.LockReason = false, "lustre is not mounted with flock, so its locks stay on this node"
		}
	case fsType == "fuse.sshfs":
		p.CloseDelivers, p.SplitsAppends, p.DeadDescriptor = true, true, unix.EIO
		p.LocksReach, p.LockReason = false, "sshfs locks stay on this node"
	default:
		p.LocksReach, p.LockReason = false, fsType+" locks are not known to reach every node"
	}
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
