package faults

import (
	"errors"
	"io"
	"net/rpc"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// faultyServer mounts the directory args[0] on args[1], and takes faults from its standard input,
// a socket, until that is closed.
var faultyServer = rig.NewRole("faulty store", func(args []string) error {
	root, err := fs.NewLoopbackRoot(args[0])
	if err != nil {
		return err
	}
	options := fuse.MountOptions{
		Name: "faulty", DirectMountStrict: true, EnableLocks: true, DisableSplice: true, MaxWrite: 1 << 20,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH | fuse.CAP_ASYNC_DIO,
	}
	faulty := &faultyFS{RawFileSystem: fs.NewNodeFS(root, &fs.Options{}), dir: args[0], unsynced: map[string][]overwritten{}}
	server, err := fuse.NewServer(faulty, args[1], &options)
	if err != nil {
		return err
	}
	go server.Serve()
	if err := errors.Join(server.WaitMount(), rpc.Register(&faulty.injector)); err != nil {
		return err
	}
	rpc.ServeConn(os.Stdin)
	return unix.Unmount(args[1], unix.MNT_DETACH)
})

// faultyFS is a loopback filesystem of one flat directory, with faults.
type faultyFS struct {
	fuse.RawFileSystem
	dir      string
	injector Injector
	names    sync.Map // from node IDs

	mu       sync.Mutex
	unsynced map[string][]overwritten // by name, oldest first
}

// overwritten is what it takes to undo a write.
type overwritten struct {
	offset, fileSize int64
	data             []byte
}

func (f *faultyFS) name(node uint64) string {
	name, _ := f.names.Load(node)
	text, _ := name.(string) // the root has none
	return text
}

// unlessFailed makes a call that moves no data, unless a fault fails it.
func (f *faultyFS) unlessFailed(node uint64, call Call, do func() fuse.Status) fuse.Status {
	if errno := f.injector.strike(f.name(node), call).Errno; errno != 0 {
		return fuse.Status(errno)
	}
	return do()
}

func (f *faultyFS) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	status := f.RawFileSystem.Lookup(cancel, in, name, out)
	f.names.Store(out.NodeId, name)
	return status
}

// uncached sends every read and write to this process as it is, and lets writes run side by side.
const uncached = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_PARALLEL_DIRECT_WRITES

func (f *faultyFS) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	in.Flags &^= unix.O_DIRECT // this process's buffers are not aligned
	status := f.RawFileSystem.Create(cancel, in, name, out)
	f.names.Store(out.NodeId, name)
	out.OpenFlags |= uncached
	return status
}

func (f *faultyFS) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	in.Flags &^= unix.O_DIRECT | unix.O_NOFOLLOW
	status := f.RawFileSystem.Open(cancel, in, out)
	out.OpenFlags |= uncached
	return status
}

func (f *faultyFS) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return f.unlessFailed(in.NodeId, callStat, func() fuse.Status { return f.RawFileSystem.GetAttr(cancel, in, out) })
}

// Statx makes the kernel use GetAttr instead.
func (f *faultyFS) Statx(<-chan struct{}, *fuse.StatxIn, *fuse.StatxOut) fuse.Status {
	return fuse.ENOSYS
}

func (f *faultyFS) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return f.unlessFailed(in.NodeId, callSetattr, func() fuse.Status { return f.RawFileSystem.SetAttr(cancel, in, out) })
}

func (f *faultyFS) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return f.unlessFailed(in.NodeId, callClose, func() fuse.Status { return fuse.OK })
}

func (f *faultyFS) GetLk(cancel <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return f.unlessFailed(in.NodeId, callTest, func() fuse.Status { return f.RawFileSystem.GetLk(cancel, in, out) })
}

func (f *faultyFS) SetLk(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	call := callLock
	if in.Lk.Typ == unix.F_UNLCK {
		call = callUnlock
	}
	return f.unlessFailed(in.NodeId, call, func() fuse.Status { return f.RawFileSystem.SetLk(cancel, in) })
}

func (f *faultyFS) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.unlessFailed(in.NodeId, callLock, func() fuse.Status { return f.RawFileSystem.SetLkw(cancel, in) })
}

const blockSize = 4096

func (f *faultyFS) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	fault := f.injector.strike(f.name(in.NodeId), callRead)
	if fault.Errno != 0 {
		return nil, fuse.Status(fault.Errno)
	}
	if fault.Short { // to O_DIRECT, part of a block would mean the end of the file
		buffer = buffer[:min(len(buffer), blockSize)]
	}
	return f.RawFileSystem.Read(cancel, in, buffer)
}

func (f *faultyFS) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	return f.Write(cancel, in, slices.Concat(data...))
}

func (f *faultyFS) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	name := f.name(in.NodeId)
	fault := f.injector.strike(name, callWrite)
	if fault.Errno != 0 {
		return 0, fuse.Status(fault.Errno)
	}
	if fault.Short {
		data = data[:(len(data)+1)/2]
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.rememberLocked(name, int64(in.Offset), len(data)); err != nil {
		return 0, fuse.ToStatus(err)
	}
	return f.RawFileSystem.Write(cancel, in, data)
}

// Fsync models a client that writes behind. When the server turns out to have had no room, or a
// bad disk, the writes since the last sync are gone, and the next sync succeeds without them.
func (f *faultyFS) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	name := f.name(in.NodeId)
	errno := f.injector.strike(name, callSync).Errno
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains([]syscall.Errno{unix.EIO, unix.ENOSPC, unix.EDQUOT}, errno) {
		if err := f.undoLocked(name); err != nil {
			panic(err)
		}
	} else if errno == 0 {
		delete(f.unsynced, name)
	}
	return fuse.Status(errno)
}

func (f *faultyFS) rememberLocked(name string, offset int64, size int) error {
	file, err := os.Open(filepath.Join(f.dir, name))
	if err != nil {
		return err
	}
	data, readErr := io.ReadAll(io.NewSectionReader(file, offset, int64(size)))
	fileSize, seekErr := file.Seek(0, io.SeekEnd)
	f.unsynced[name] = append(f.unsynced[name], overwritten{offset, fileSize, data})
	return errors.Join(readErr, seekErr, file.Close())
}

func (f *faultyFS) undoLocked(name string) error {
	file, err := os.OpenFile(filepath.Join(f.dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	for _, old := range slices.Backward(f.unsynced[name]) {
		_, writeErr := file.WriteAt(old.data, old.offset)
		err = errors.Join(err, writeErr, file.Truncate(old.fileSize))
	}
	delete(f.unsynced, name)
	return errors.Join(err, file.Close())
}
