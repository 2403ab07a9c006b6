// Package transport carries FUSE requests between the kernel and a filesystem.
//
// A small write costs little but its two crossings, and most of their cost is waking a sleeping
// processor. So a reader polls /dev/fuse while requests keep coming, and answers each on its own thread:
//
//	         no request for --poll                  a request that may block
//	asleep <──────────────────────── polling ───────────────────────────────> serving
//	       ────────────────────────>    │  ^  <───────────────────────────────
//	         a request, nobody polling  └──┘ a read or write that memory answers
//
// Whenever no reader is polling, epoll is armed to wake one, so a blocked request delays no other.
// Where it is allowed to, a reader also moves to its caller's processor: see escort.go.
package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Handler is a filesystem with shortcuts for the requests that decide its speed. The shortcuts must not block.
// Nor must Release, which is called before the closing program's next request is read.
type Handler interface {
	fuse.RawFileSystem
	// TryWrite takes all of data, or reports false and is followed by Write.
	TryWrite(in *fuse.WriteIn, data []byte) bool
	// TryRead returns the count, or reports false and is followed by Read.
	TryRead(in *fuse.ReadIn, dst []byte) (int, bool)
}

// Config is what a Server needs besides its device and handler.
type Config struct {
	Poll         time.Duration // how long a reader polls before it sleeps
	Capabilities uint64        // to ask of the kernel
	ReadOnly     bool          // refuse changes to names and attributes, even if the mount lacks MS_RDONLY
	Log          *log.Logger
}

// RootID is how a request's header names the root to the Handler. Under the kernel's own ID,
// go-fuse would answer for one file name itself, with a node and a handle that the Handler never made.
const RootID = 1 << 63

// MaxTransfer is the most data in one request.
const MaxTransfer = 1 << 20

const (
	// spareReaders may sleep for later. More are started for as many requests as block at once.
	spareReaders = 6
	// parkedLimit bounds the memory of blocked requests. At the limit, new ones wait in the kernel.
	parkedLimit = 16 * MaxTransfer
	// maxBackground keeps the kernel's own reads and writes from reaching parkedLimit by themselves.
	maxBackground = parkedLimit / MaxTransfer * 3 / 4
)

// Server serves one FUSE connection.
type Server struct {
	handler  Handler
	protocol *fuse.ProtocolServer
	poll     time.Duration
	readOnly bool
	device   int
	epoll    int
	ending   int // an eventfd that wakes every sleeper
	done     chan struct{}
	end      func()

	background  background
	escortPost  post
	lockWaits   sync.Map      // the IDs of requests that wait for a program's lock
	kernelMinor atomic.Uint32 // of the protocol
	cantPrune   atomic.Bool

	mu           sync.Mutex
	polling      int
	sleeping     int
	parked       int
	invalidating int  // notifications that may be waiting for a request, so parkedLimit must not keep it out
	watched      bool // the device is in the epoll set
}

// New takes over a mounted device. Nothing is answered until Serve.
func New(device int, h Handler, c Config) (*Server, error) {
	s := &Server{handler: h, poll: c.Poll, readOnly: c.ReadOnly, device: device, done: make(chan struct{})}
	s.protocol = fuse.NewProtocolServer(h, &fuse.MountOptions{
		MaxWrite: MaxTransfer, MaxBackground: maxBackground, EnableLocks: true, Logger: c.Log,
		ExtraCapabilities: c.Capabilities,
		// The first drops a file's pages whenever its mtime moves, as it does on each of its own writes.
		DisabledCapabilities: fuse.CAP_AUTO_INVAL_DATA | fuse.CAP_PASSTHROUGH | fuse.CAP_NO_OPEN_SUPPORT,
		// A handler that has panicked may have left data half moved. Dying tells every writer.
		PanicHandler: func(cause any) fuse.Status { panic(cause) },
	})
	var epollErr, endingErr error
	s.epoll, epollErr = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	s.ending, endingErr = unix.Eventfd(0, unix.EFD_CLOEXEC)
	s.end = sync.OnceFunc(func() {
		_, _ = unix.Write(s.ending, binary.NativeEndian.AppendUint64(nil, 1)) // cannot overflow
		close(s.done)
	})
	err := errors.Join(epollErr, endingErr, unix.SetNonblock(device, true),
		unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, s.ending, &unix.EpollEvent{Events: unix.EPOLLIN}))
	if err != nil {
		return nil, fmt.Errorf("watch the FUSE device: %w", err)
	}
	return s, nil
}

// Serve answers requests in the background, until Done.
func (s *Server) Serve() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.coverLocked()
}

// Done is closed when the connection has ended.
func (s *Server) Done() <-chan struct{} { return s.done }

func (s *Server) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// Disconnect ends the connection, so that every request still open fails. The descriptor is replaced
// rather than closed: a blocked handler will yet reply, and must not reach a file that has reused the number.
func (s *Server) Disconnect() error {
	s.end()
	inert, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return unix.Close(s.device)
	}
	return errors.Join(unix.Dup3(inert, s.device, unix.O_CLOEXEC), unix.Close(inert))
}

// coverLocked sees to it that the next request is read although nobody is polling.
func (s *Server) coverLocked() {
	if s.polling > 0 || s.parked >= parkedLimit && s.invalidating == 0 {
		return
	}
	if s.sleeping == 0 {
		s.sleeping++
		go s.runReader()
	}
	s.armLocked()
}

// armLocked has the next request wake one sleeper. It, and disarmLocked, fail only after Disconnect.
func (s *Server) armLocked() {
	op := unix.EPOLL_CTL_ADD
	if s.watched {
		op = unix.EPOLL_CTL_MOD
	}
	s.watched = true
	_ = unix.EpollCtl(s.epoll, op, s.device, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT})
}

// disarmLocked removes the device. With an empty mask each request would still wake a sleeper for nothing.
func (s *Server) disarmLocked() {
	if s.watched {
		s.watched = false
		_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, s.device, nil)
	}
}

// park turns a polling reader into one that serves a request, for which it holds so many bytes.
func (s *Server) park(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.polling--
	s.parked += bytes
	s.coverLocked()
}

func (s *Server) crowded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.parked > parkedLimit/4
}

func (s *Server) countInvalidating(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.invalidating += change
	if s.parked >= parkedLimit {
		s.coverLocked()
	}
}

// unpark turns a reader back to polling. It reports whether another is polling already.
func (s *Server) unpark(bytes int) (spare bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parked -= bytes
	s.polling++
	s.disarmLocked()
	return s.polling > 1
}

// rest turns a polling reader into a sleeper, or reports false if there are enough of those.
func (s *Server) rest() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.polling--
	wanted := s.sleeping < spareReaders
	if wanted {
		s.sleeping++
	}
	s.coverLocked()
	return wanted
}

// sleep turns a sleeper into a polling reader once there is a request, or reports false at the end.
func (s *Server) sleep() bool {
	var events [1]unix.EpollEvent
	for {
		if _, err := unix.EpollWait(s.epoll, events[:], -1); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sleeping--
	s.polling++
	return !s.ended()
}
