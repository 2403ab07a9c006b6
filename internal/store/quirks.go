package store

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Quirks are the ways in which a filesystem differs from a local disk. The zero value has none.
type Quirks struct {
	// Remote says that a call may cost a round trip, and that the client caches.
	Remote bool
	// InodesVary says that a file's inode number may change while nobody has it open.
	InodesVary bool
	// CachesBlindly says that attributes and small files may be served stale whatever a program asks for.
	CachesBlindly bool
	// ForgetsOpenFiles says that another node's unlink frees an inode that is open here.
	ForgetsOpenFiles bool
	// DeadDescriptor is the error of a descriptor that has not survived a reconnection.
	DeadDescriptor error

	// FlockIsRange says that flock(2) takes a whole-file fcntl lock, which covers the internal locks.
	FlockIsRange bool
	// HidesReaders says that F_GETLK does not report other nodes' read locks.
	HidesReaders bool
	// ForgetsLocks says that a restarted server may drop locks without a word.
	ForgetsLocks bool

	// WidensWrites says that a client which holds no lock sends whole pages for a partial write.
	WidensWrites bool
	// WritesBehind says that the client sends writes side by side itself, so parallel calls only queue.
	WritesBehind bool
	// CloseDelivers says that closing a duplicate descriptor waits until the server has every write,
	// which is cheaper than fdatasync.
	CloseDelivers bool
	// StreamsDirect says that large transfers are faster with O_DIRECT, which skips a second page cache.
	StreamsDirect bool
	// CopiesUnsoundly says that copy_file_range may go past the client's own buffers.
	CopiesUnsoundly bool

	// ServerAppends says that only a descriptor opened with O_APPEND finds the true end of a file.
	ServerAppends bool
	// SplitsAppends says that the page cache cuts a record in two, with no lock to keep the halves together.
	SplitsAppends bool
}

func quirksOf(fsType string) Quirks {
	switch fsType {
	case "ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "ramfs", "ntfs3":
		return Quirks{}
	case "overlay", "vfat", "exfat":
		return Quirks{InodesVary: true}
	case "nfs": // version 3
		return Quirks{Remote: true, FlockIsRange: true, WidensWrites: true, HidesReaders: true, ForgetsOpenFiles: true}
	case "nfs4":
		return Quirks{Remote: true, FlockIsRange: true, WidensWrites: true}
	case "lustre":
		return Quirks{Remote: true, FlockIsRange: true, ServerAppends: true}
	case "fuse.glusterfs":
		return Quirks{
			Remote: true, CachesBlindly: true, DeadDescriptor: unix.EBADFD, FlockIsRange: true, ForgetsLocks: true,
			WritesBehind: true, CloseDelivers: true, StreamsDirect: true, CopiesUnsoundly: true, ServerAppends: true,
		}
	case "fuse.sshfs":
		return Quirks{
			Remote: true, InodesVary: true, DeadDescriptor: unix.EIO,
			CloseDelivers: true, CopiesUnsoundly: true, ServerAppends: true, SplitsAppends: true,
		}
	}
	fuse := strings.HasPrefix(fsType, "fuse")
	return Quirks{Remote: true, InodesVary: true, ServerAppends: true, ForgetsLocks: fuse, CopiesUnsoundly: fuse}
}
