package quick

import (
	"context"
	"errors"
	"fmt"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The simulated store is a file server at the far end of a 10 Gbit/s network.
const (
	slowStoreLatency        = 100 * time.Microsecond
	slowStoreBytesPerSecond = 1_000_000_000
)

// ServeSlowStore shows dir at mountpoint, with every read, write and fsync delayed, until ctx ends.
func ServeSlowStore(ctx context.Context, dir, mountpoint string) error {
	root, err := gofs.NewLoopbackRoot(dir)
	if err != nil {
		return err
	}
	cacheFor := time.Second
	store := slowStore{gofs.NewNodeFS(root, &gofs.Options{AttrTimeout: &cacheFor, EntryTimeout: &cacheFor})}
	server, err := fuse.NewServer(store, mountpoint, &fuse.MountOptions{
		Name:                 "slowstore",
		DirectMount:          true,
		MaxWrite:             1 << 20,
		DisableXAttrs:        true,                 // or the kernel asks for security.capability before each write
		DisabledCapabilities: fuse.CAP_PASSTHROUGH, // or, as root, reads and writes would not come here
	})
	if err != nil {
		return fmt.Errorf("mount the simulated store (it needs /dev/fuse, and root or the fuse3 package): %w", err)
	}
	go server.Serve()
	<-ctx.Done()
	// If the parent was killed, the mount on top of this one is only now going down.
	for range 100 {
		if err = server.Unmount(); err == nil {
			break
		}
	}
	return err
}

type slowStore struct{ fuse.RawFileSystem }

// Open and Create keep O_DIRECT from the local disk, whose alignment a FUSE buffer does not have.
func (s slowStore) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	in.Flags &^= unix.O_DIRECT
	return s.RawFileSystem.Open(cancel, in, out)
}

func (s slowStore) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	in.Flags &^= unix.O_DIRECT
	return s.RawFileSystem.Create(cancel, in, name, out)
}

func (s slowStore) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	delay(in.Size)
	return s.RawFileSystem.Read(cancel, in, buf)
}

// Writev is what go-fuse calls for every write.
func (s slowStore) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	delay(in.Size)
	return s.RawFileSystem.Writev(cancel, in, data)
}

// Fsync only costs a round trip: the local disk's own speed is no part of the simulation.
func (slowStore) Fsync(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	delay(0)
	return fuse.OK
}

// delay sleeps in the kernel, since Go's timers round a short sleep up to a millisecond.
func delay(bytes uint32) {
	left := unix.NsecToTimespec(int64(slowStoreLatency + time.Duration(bytes)*time.Second/slowStoreBytesPerSecond))
	for {
		if err := unix.Nanosleep(&left, &left); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
