package store

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"sievefs/internal/extent"
)

// Retry calls fn until no signal interrupts it. The runtime signals its own threads,
// and network filesystems let that through as EINTR.
func Retry(fn func() error) error {
	const restartSys = unix.Errno(512) // how EINTR from a lock call leaks out of a FUSE store
	for {
		if err := fn(); !errors.Is(err, unix.EINTR) && !errors.Is(err, restartSys) {
			return err
		}
	}
}

// PathOf returns a path that leads to exactly the file open as fd, even a symlink or an unlinked file.
// It serves the calls that take no descriptor, or no O_PATH one.
func PathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Reopen opens the file of fd again, with other flags.
func Reopen(fd, flags int) (reopened int, err error) {
	err = Retry(func() (err error) {
		reopened, err = unix.Open(PathOf(fd), flags|unix.O_CLOEXEC, 0)
		return err
	})
	return reopened, err
}

// WillNeed has the kernel start reading r of a file into its page cache.
func WillNeed(fd int, r extent.Range) {
	const readahead = 128 << 10 // the kernel takes no more from one call
	for at := r.Start; at < r.End; at += readahead {
		_ = unix.Fadvise(fd, at, min(readahead, r.End-at), unix.FADV_WILLNEED) // only a hint
	}
}

// Freshness says whether a client may answer from its cache of attributes.
type Freshness int

// The degrees of freshness.
const (
	Cached Freshness = unix.AT_STATX_SYNC_AS_STAT
	Fresh  Freshness = unix.AT_STATX_FORCE_SYNC
)

// Stat returns the attributes of name in the directory fd, or of fd itself if name is empty.
func Stat(fd int, name string, freshness Freshness) (st unix.Statx_t, err error) {
	flags := unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | int(freshness)
	err = Retry(func() error { return unix.Statx(fd, name, flags, unix.STATX_BASIC_STATS, &st) })
	return st, err
}

// Stamp is what changes in a file's attributes when it is written.
type Stamp struct {
	Size         int64
	Mtime, Ctime unix.StatxTimestamp
}

// StampOf returns the stamp in st.
func StampOf(st *unix.Statx_t) Stamp { return Stamp{int64(st.Size), st.Mtime, st.Ctime} }

// SameContent reports whether s and o differ at most by a change that writes nothing, such as a rename.
func (s Stamp) SameContent(o Stamp) bool { return s.Size == o.Size && s.Mtime == o.Mtime }

// Disconnected reports whether err says that the client lost its server, and with it perhaps its locks.
func Disconnected(err error) bool {
	var errno unix.Errno
	errors.As(err, &errno)
	return errno == unix.ENOTCONN || errno == unix.ECONNRESET || errno == unix.ETIMEDOUT || errno == unix.EBADFD
}
