package fs

import (
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"sievefs/internal/store"
	"sievefs/lockmgr"
	"sievefs/sieve"
)

// file is the one state of a backing inode that is open, by whatever names and however often.
type file struct {
	*sieve.File
	node  *node
	since time.Time

	// node.opening guards changes to these.
	handles      int
	writers      atomic.Int32
	pageReaders  atomic.Int32 // handles through which the kernel may have cached pages
	pageWriters  atomic.Int32 // handles through which it may have dirty ones
	sizeWhenSeen atomic.Int64

	setID atomic.Bool // a write must reach the store at once, for the store to clear the bit

	mu        sync.Mutex
	released  sync.Cond // signals a change to releasing
	releasing int       // handles that the kernel has let go and we have not yet
	closed    bool
	users     sync.WaitGroup // requests that came without a handle
}

// newFile takes over found's descriptor. The caller holds n.opening.
func (f *FS) newFile(n *node, found located, flags int) (*file, error) {
	v, err := f.volumeOf(found.fd, n.key.device)
	if err != nil {
		closeQuietly(found.fd)
		return nil, err
	}
	var times sieve.Times
	f.tree.update(func() {
		if n.times != nil {
			times = *n.times
		}
	})
	backing, counts := store.NewFile(v.Volume, found.fd, flags), f.counts.ForFile()
	open := &file{node: n, since: time.Now()}
	open.released.L = &open.mu
	open.File = f.sieve.Open(sieve.Backing{
		Store: backing, Locks: lockmgr.New(backing, counts), Engine: v.engine, Counts: counts,
		LookUp: func() { f.walkTo(n) },
		Log:    func() *zap.Logger { return f.log.With(zap.String("file", f.pathOf(n))) },
	}, store.StampOf(&found.st), times)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closing {
		open.Seal()
	}
	f.files[open] = struct{}{}
	n.file.Store(open)
	return open, nil
}

// closeFile follows the last release. The caller holds the node's opening.
func (f *FS) closeFile(open *file) {
	n := open.node
	flushed := open.Summary().Buffered > 0 // only after a failure: a writer's release has flushed
	times := open.Finish()
	if times != (sieve.Times{}) {
		f.tree.update(func() { n.times = &times })
	}
	if flushed {
		n.settledAt.Store(f.activity.Add(1))
	}
	open.mu.Lock()
	open.closed = true
	open.mu.Unlock()
	open.users.Wait()
	open.Close()
	open.Locks.Close()
	if err := open.Store.Close(); err != nil { // all that was written has been delivered, or reported lost
		open.Log().Debug("close failed", zap.Error(err))
	}
	n.file.Store(nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.files, open)
}

// use returns n's file if it is open, and keeps it so until users.Done.
func (n *node) use() *file {
	if open := n.file.Load(); open != nil && open.retain() {
		return open
	}
	return nil
}

// isOpen reports whether a descriptor keeps n's inode number from being reused.
func (n *node) isOpen() bool {
	open := n.use()
	if open != nil {
		open.users.Done()
	}
	return open != nil
}

func (open *file) retain() bool {
	open.mu.Lock()
	defer open.mu.Unlock()
	if !open.closed {
		open.users.Add(1)
	}
	return !open.closed
}

func (open *file) countReleasing(change int) {
	open.mu.Lock()
	defer open.mu.Unlock()
	open.releasing += change
	open.released.Broadcast()
}

// awaitReleases waits for the closes that have returned to their programs but are not finished here.
// Until then their locks are held, and NFS would keep the file under a hidden name if it were removed.
func (n *node) awaitReleases() {
	if n == nil {
		return
	}
	if open := n.file.Load(); open != nil {
		open.mu.Lock()
		defer open.mu.Unlock()
		for open.releasing > 0 {
			open.released.Wait()
		}
	}
}

func (open *file) noteMode(mode uint16) {
	const setGID = unix.S_ISGID | unix.S_IXGRP
	open.setID.Store(mode&unix.S_ISUID != 0 || mode&setGID == setGID)
}

func (f *FS) walkTo(n *node) {
	if r, ok := f.tree.route(n); ok {
		if fd, err := openBeneath(f.root, r.path, unix.O_PATH); err == nil {
			closeQuietly(fd)
		}
	}
}

func (f *FS) pathOf(n *node) string {
	if r, ok := f.tree.route(n); ok {
		return r.path
	}
	return "(unlinked)"
}
