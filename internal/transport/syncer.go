package transport

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Syncer has the kernel write out a mount's dirty pages, in large requests and without dropping them.
// No notification does that, so it calls syncfs on the mount itself.
//
// A thread that waits for its own daemon would keep /dev/fuse open through a SIGKILL, and so wait
// for ever. The Syncer's thread has a descriptor table of its own, without the device.
type Syncer struct {
	requests chan chan bool
	done     <-chan struct{}
}

// NewSyncer must be called before the daemon opens any file on the store, or its copy would stay open.
// With no mountpoint, Sync always reports false.
func (s *Server) NewSyncer(mountpoint string) *Syncer {
	y := &Syncer{requests: make(chan chan bool), done: s.done}
	time.Sleep(time.Nanosecond) // the runtime opens its poller for the first timer, and the thread needs that too
	ready := make(chan struct{})
	go y.run(s.device, mountpoint, ready)
	<-ready
	return y
}

func (y *Syncer) run(device int, mountpoint string, ready chan struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() { // /proc/self/fd shows the main thread's table
		defer runtime.UnlockOSThread()
		go y.run(device, mountpoint, ready)
		<-ready
		return
	}
	mount, err := deviceOf(unix.AT_FDCWD, mountpoint)
	usable := err == nil && unix.CloseRange(uint(device), uint(device), unix.CLOSE_RANGE_UNSHARE) == nil
	close(ready)
	for {
		select {
		case answer := <-y.requests:
			answer <- usable && syncMount(mountpoint, mount)
		case <-y.done:
			return // the thread ends with the goroutine
		}
	}
}

// Sync reports whether it has started the writing. Newer kernels do not wait for it to end.
func (y *Syncer) Sync() bool {
	answer := make(chan bool)
	select {
	case y.requests <- answer:
		return <-answer
	case <-y.done:
		return false
	}
}

// syncMount opens the mountpoint anew each time, since an open descriptor would keep umount out.
func syncMount(mountpoint string, mount uint64) bool {
	fd, err := unix.Open(mountpoint, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if found, err := deviceOf(fd, "."); err != nil || found != mount {
		return false
	}
	_ = unix.Syncfs(fd) // its errors are those of writes, which have been reported already
	return true
}

// deviceOf sends the daemon no request, if path ends at the mountpoint.
func deviceOf(dir int, path string) (uint64, error) {
	flags := unix.AT_STATX_DONT_SYNC
	if dir != unix.AT_FDCWD {
		path, flags = "", flags|unix.AT_EMPTY_PATH
	}
	var st unix.Statx_t
	err := unix.Statx(dir, path, flags, 0, &st)
	return unix.Mkdev(st.Dev_major, st.Dev_minor), err
}
