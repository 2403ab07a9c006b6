package transport

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Client makes calls on the daemon's own mount, for what no notification can do: having the kernel
// write out its dirty pages without dropping them, and read pages ahead.
//
// A thread that waits for its own daemon would keep /dev/fuse open through a SIGKILL, and so wait
// for ever. The Client's thread has a descriptor table of its own, without the device.
type Client struct {
	calls chan call
	done  <-chan struct{}
}

type call struct {
	fn   func(root int)
	made chan bool
}

// NewClient must be called before the daemon opens any file on the store, or its copy would stay open.
// With no mountpoint, Do always reports false.
func (s *Server) NewClient(mountpoint string) *Client {
	c := &Client{calls: make(chan call), done: s.done}
	time.Sleep(time.Nanosecond) // the runtime opens its poller for the first timer, and the thread needs that too
	ready := make(chan struct{})
	go c.run(s.device, mountpoint, ready)
	<-ready
	return c
}

func (c *Client) run(device int, mountpoint string, ready chan struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() { // /proc/self/fd shows the main thread's table
		defer runtime.UnlockOSThread()
		go c.run(device, mountpoint, ready)
		<-ready
		return
	}
	mount, err := deviceOf(unix.AT_FDCWD, mountpoint)
	usable := err == nil && unix.CloseRange(uint(device), uint(device), unix.CLOSE_RANGE_UNSHARE) == nil
	close(ready)
	for {
		select {
		case next := <-c.calls:
			next.made <- usable && atRoot(mountpoint, mount, next.fn)
		case <-c.done:
			return // the thread ends with the goroutine
		}
	}
}

// Do calls fn with a descriptor of the mount's root, or reports false if it cannot be reached.
// fn sees none of the daemon's other descriptors, and must close what it opens.
func (c *Client) Do(fn func(root int)) bool {
	next := call{fn, make(chan bool)}
	select {
	case c.calls <- next:
		return <-next.made
	case <-c.done:
		return false
	}
}

// atRoot opens the mountpoint anew each time, since an open descriptor would keep umount out.
func atRoot(mountpoint string, mount uint64, fn func(root int)) bool {
	fd, err := unix.Open(mountpoint, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if found, err := deviceOf(fd, ""); err != nil || found != mount {
		return false
	}
	fn(fd)
	return true
}

// deviceOf sends the daemon no request, if path ends at the mountpoint.
func deviceOf(dir int, path string) (uint64, error) {
	flags := unix.AT_STATX_DONT_SYNC
	if dir != unix.AT_FDCWD {
		flags |= unix.AT_EMPTY_PATH
	}
	var st unix.Statx_t
	err := unix.Statx(dir, path, flags, 0, &st)
	return unix.Mkdev(st.Dev_major, st.Dev_minor), err
}
