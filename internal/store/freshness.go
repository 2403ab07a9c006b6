package store

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"sievefs/internal/extent"
)

// Stat returns the attributes on the store.
func (f *File) Stat(freshness Freshness) (unix.Statx_t, error) {
	return Stat(f.Writer().fd, "", freshness)
}

// Gone reports whether another node has removed the file, whose number may be a new one's by now.
func (f *File) Gone() bool {
	if !f.ForgetsOpenFiles {
		return false
	}
	_, err := f.Stat(Fresh)
	return errors.Is(err, unix.ESTALE)
}

// DropPages makes this node's client forget what it has cached of the file's data.
func (f *File) DropPages() error {
	if !f.Remote {
		return nil
	}
	return unix.Fadvise(f.first.fd, 0, 0, unix.FADV_DONTNEED)
}

// WillNeed has this node's client start reading r into its cache.
func (f *File) WillNeed(r extent.Range) {
	const takesAtMost = time.Second
	f.lastRead.Store(time.Now().Add(takesAtMost).UnixNano())
	WillNeed(f.Reader().fd, r)
}

// Settle returns the server's attributes, and lets no stale data be read next, even on a store that CachesBlindly.
// GlusterFS takes new attributes from the answer to an fsync, and keeps a small file for a second.
func (f *File) Settle() (unix.Statx_t, error) {
	const smallFile, keptFor = 64 << 10, 1100 * time.Millisecond
	before, err := f.Stat(Fresh)
	if err != nil || !f.CachesBlindly {
		return before, err
	}
	if err := f.Writer().Sync(true); err != nil {
		return before, err
	}
	after, err := f.Stat(Fresh)
	if err == nil && before.Size <= smallFile && !StampOf(&before).SameContent(StampOf(&after)) {
		time.Sleep(keptFor)
	}
	return after, err
}
