// Package fs turns FUSE requests into calls on the layers below, and on the backing directory.
//
//	node    one backing inode that the kernel knows, and its names       tree.go
//	file    what exists while the node is open: descriptors, locks, data  file.go
//	handle  one open of it                                                open.go
//
// Lock order: FS.renaming, node.opening, the turn of a sieve.File, then tree.mu, handles.mu or FS.mu,
// then the mutexes of the layers below. Those three are never held across a call on the store.
package fs

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"go.uber.org/automaxprocs/maxprocs"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"sievefs/aio"
	"sievefs/internal/creds"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/internal/store"
	"sievefs/internal/transport"
	"sievefs/sieve"
)

// Config describes a mount.
type Config struct {
	Backing string
	Options options.Options
	Log     *zap.Logger
}

// FS is the filesystem of one mount. A process can have only one.
type FS struct {
	fuse.RawFileSystem // answers ENOSYS to the requests that sievefs has no use for

	opts    options.Options
	log     *zap.Logger
	began   time.Time
	root    int // the backing directory
	home    volume
	counts  stats.Set
	sieve   *sieve.Sieve
	server  *transport.Server
	client  *transport.Client
	pages   pageFlusher
	tree    *tree
	handles table[handle]
	dirs    table[dirHandle]
	umask   creds.Umask

	self       fuse.Owner
	renaming   sync.RWMutex // shared by renames and removals; see locate and Lookup
	preloading atomic.Bool
	pruning    atomic.Bool
	// activity counts the times that a file has lost its last writer, or data that it was retrying.
	// Attributes that were read from the store before one of them may lack what it flushed.
	activity atomic.Uint64
	retries  retries

	mu      sync.Mutex
	volumes map[uint64]volume // by device
	files   map[*file]struct{}
	closing bool
}

// volume is a filesystem at or below the backing directory. Each has its own engine, so that it stalls alone.
type volume struct {
	*store.Volume
	engine *aio.Engine
}

// New opens the backing directory, which must be done before anything is mounted over it.
func New(c Config) (*FS, error) {
	root, err := unix.Open(c.Backing, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", c.Backing, err)
	}
	f := &FS{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), log: c.Log, began: time.Now(), root: root,
		self: fuse.Owner{Uid: uint32(unix.Geteuid()), Gid: uint32(unix.Getegid())}, volumes: map[uint64]volume{}, files: map[*file]struct{}{},
	}
	if err := f.openRoot(c.Options); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", c.Backing, err), unix.Close(root))
	}
	if tuneRuntime(f.opts.Memory) < 2 { // polling would only keep the caller from running
		f.opts.Poll = 0
	}
	return f, nil
}

func (f *FS) openRoot(opts options.Options) error {
	st, err := store.Stat(f.root, "", store.Cached)
	if err != nil {
		return err
	}
	if probe, err := openBeneath(f.root, ".", unix.O_PATH); err != nil {
		return fmt.Errorf("openat2: %w; the directory must be searchable, on Linux 5.11 or later", err)
	} else if err := unix.Close(probe); err != nil {
		return err
	}
	f.tree, f.sieve = newTree(&st), sieve.New(opts, int64(st.Blksize))
	f.opts = f.sieve.Options()
	if f.home, err = f.volumeOf(f.root, keyOf(&st).device); err != nil {
		return err
	}
	if f.opts.Mode == options.ModeAtomic && !f.home.Coordinates() {
		return fmt.Errorf("--mode atomic needs locks that reach every node, but %s; if one host does all the writing, add --locks trust", f.home.LockReason)
	}
	return nil
}

// tuneRuntime returns how many processors' worth of time the process may use.
func tuneRuntime(memory int64) (cpus int) {
	const (
		// heapOverhead is for nodes, handles and garbage. Code, stacks and request buffers take the rest of 64 MiB.
		heapOverhead = 28 << 20
		// spareProcs are for threads that poll or are blocked on the store, so that others never wait for theirs.
		spareProcs = 6
	)
	_, _ = maxprocs.Set(maxprocs.Min(1)) // without a cgroup quota it changes nothing
	cpus = min(runtime.GOMAXPROCS(0), runtime.NumCPU())
	runtime.GOMAXPROCS(cpus + spareProcs)
	debug.SetMemoryLimit(memory + heapOverhead)
	return cpus
}

func (f *FS) volumeOf(fd int, device uint64) (volume, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if v, ok := f.volumes[device]; ok {
		return v, nil
	}
	found, err := store.NewVolume(fd, f.opts, f.log)
	if err != nil {
		return volume{}, err
	}
	f.volumes[device] = volume{found, aio.New(f.opts.QueueDepth, int(f.opts.Cycle))}
	return f.volumes[device], nil
}

// Start takes over a mounted /dev/fuse descriptor, and serves it in the background.
// mountpoint is absolute, or empty if the mount was made by someone else.
func (f *FS) Start(device int, mountpoint string) (err error) {
	// KILLPRIV_V2 saves a request for security.capability on each write.
	capabilities := uint64(fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DONT_MASK | fuse.CAP_READDIRPLUS_AUTO | fuse.CAP_DIRECT_IO_ALLOW_MMAP)
	if f.exclusive() {
		capabilities |= fuse.CAP_WRITEBACK_CACHE
	}
	if f.opts.AllowOther {
		capabilities |= fuse.CAP_POSIX_ACL
	}
	f.server, err = transport.New(device, f, transport.Config{Poll: f.opts.Poll, Capabilities: capabilities, ReadOnly: f.opts.ReadOnly, Log: f.protocolLog()})
	if err != nil {
		return err
	}
	f.client = f.server.NewClient(mountpoint)
	f.pages.start(f)
	f.server.Serve()
	return nil
}

// Done is closed when the connection to the kernel has ended.
func (f *FS) Done() <-chan struct{} { return f.server.Done() }

// Close drains and disconnects, also with files open. It returns an error if the mount has ever lost data.
func (f *FS) Close() error {
	var err error
	if f.server != nil {
		f.drain()
		err = f.server.Disconnect()
		f.closeEngines()
	}
	if lost := f.counts.Get(stats.LostBytes); lost > 0 {
		return fmt.Errorf("%d bytes could not be written to the store; the log names the files", lost)
	}
	return err
}

func (f *FS) closeEngines() {
	f.mu.Lock()
	volumes := slices.Collect(maps.Values(f.volumes))
	f.mu.Unlock()
	for _, v := range volumes {
		if err := v.engine.Close(); err != nil { // prefetches for files that are still open
			f.log.Debug("closing the request queue", zap.Error(err))
		}
	}
}

func (f *FS) exclusive() bool { return f.opts.Mode == options.ModeExclusive }

// String names the filesystem to go-fuse.
func (f *FS) String() string { return "sievefs" }
