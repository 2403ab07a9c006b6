package transport

import (
	"bytes"
	"slices"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The opcodes that get special treatment, from the kernel's fuse.h.
const (
	opRead        = 15
	opWrite       = 16
	opRelease     = 18
	opInit        = 26
	opSetLkw      = 33
	opInterrupt   = 36
	opNotifyReply = 41
)

// changing are the opcodes of SETATTR, SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK,
// SETXATTR, REMOVEXATTR, CREATE, RENAME2 and TMPFILE.
var changing = []uint32{4, 6, 8, 9, 10, 11, 12, 13, 21, 24, 35, 45, 51}

// A reader's buffer is laid out so that the data of a WRITE, and of a READ's reply, begins a page.
const (
	page       = 4096
	headerSize = int(unsafe.Sizeof(fuse.OutHeader{}))
	requestAt  = page - int(unsafe.Sizeof(fuse.WriteIn{}))
	// Room for the largest request with a small reply, or a small request with the largest reply.
	bufferSize = MaxTransfer + 4*page
)

// reader takes requests from the device and answers them. Only its own goroutine uses it.
type reader struct {
	*Server
	buffer  []byte
	touched int    // how much of buffer is resident
	quick   bool   // the latest request came within the polling time
	ticket  ticket // of the request in hand
	escort  escort
}

// runReader begins as a sleeper.
func (s *Server) runReader() {
	// Mapped rather than allocated, so that only the pages in use are resident.
	buffer, err := unix.Mmap(-1, 0, bufferSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		panic("no memory for a request buffer: " + err.Error())
	}
	defer func() { _ = unix.Munmap(buffer) }() // cannot fail for a whole mapping
	r := &reader{Server: s, buffer: buffer, escort: escort{post: &s.escortPost}}
	for {
		began := time.Now()
		if !r.sleep() {
			return
		}
		r.quick = time.Since(began) < r.poll
		r.answerAll()
		r.escort.leave()
		if !r.rest() {
			return
		}
	}
}

// answerAll returns when there is nothing left for this reader to do.
func (r *reader) answerAll() {
	for spare := false; !spare; {
		request := r.next()
		if request == nil {
			return
		}
		caller := as[fuse.InHeader](request).Pid
		if !r.answerFromMemory(request) {
			spare = r.serve(request)
		} else if r.poll > 0 && r.ticket.pagesOf == 0 { // nobody waits for a page write
			r.escort.served(caller)
		}
		r.background.finish(r.ticket)
	}
}

func as[T any](b []byte) *T { return (*T)(unsafe.Pointer(&b[0])) }

// next returns a request, or nil if none comes while it is worth polling.
func (r *reader) next() []byte {
	var idleSince time.Time
	for {
		request, errno := r.read()
		switch {
		case request != nil:
			return request
		case errno == unix.EINTR, errno == unix.ENOENT: // the request was withdrawn
			continue
		case errno != unix.EAGAIN || r.ended():
			r.end()
			return nil
		case !r.quick:
			return nil
		case idleSince.IsZero():
			idleSince = time.Now()
		}
		if !r.pause(time.Since(idleSince)) {
			return nil
		}
	}
}

// read never blocks, so it need not tell the scheduler.
func (r *reader) read() ([]byte, unix.Errno) {
	r.background.gate.RLock()
	defer r.background.gate.RUnlock()
	space := r.buffer[requestAt:]
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(r.device), uintptr(unsafe.Pointer(&space[0])), uintptr(len(space)))
	if errno != 0 || n < unsafe.Sizeof(fuse.InHeader{}) {
		return nil, errno
	}
	r.touched, r.ticket = max(r.touched, int(n)), r.background.take(space)
	return space[:n], 0
}

// pause passes the time between two looks at the device, and reports whether to look again.
func (r *reader) pause(idle time.Duration) bool {
	const turnaround = 20 * time.Microsecond // what a busy program takes to make its next call
	switch {
	case idle > r.poll:
		return false
	case r.escort.active(): // the caller needs this very processor
		timeout := unix.NsecToTimespec(int64(r.poll))
		_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(r.device), Events: unix.POLLIN}}, &timeout, nil) // the next read tells
	case idle > turnaround: // the store's own client may need the processor more
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	return true
}

// answerFromMemory answers a READ or WRITE that need not block, without the allocations of the general path.
func (r *reader) answerFromMemory(request []byte) bool {
	header := as[fuse.InHeader](request)
	unique := header.Unique
	var payload int
	switch header.Opcode {
	case opWrite:
		in := as[fuse.WriteIn](request)
		size := in.Size
		if !r.handler.TryWrite(in, r.buffer[page:page+int(size)]) {
			return false
		}
		*as[fuse.WriteOut](r.buffer[page:]) = fuse.WriteOut{Size: size}
		payload = int(unsafe.Sizeof(fuse.WriteOut{}))
	case opRead:
		in := as[fuse.ReadIn](request)
		r.touched = max(r.touched, int(in.Size))
		var ok bool
		if payload, ok = r.handler.TryRead(in, r.buffer[page:page+int(in.Size)]); !ok {
			return false
		}
	default:
		return false
	}
	reply := r.buffer[page-headerSize : page+payload]
	*as[fuse.OutHeader](reply) = fuse.OutHeader{Length: uint32(len(reply)), Unique: unique}
	_ = r.send(reply) // the caller may be gone
	return true
}

// serve answers a request that may block, and reports whether another reader has taken over polling.
func (r *reader) serve(request []byte) (spare bool) {
	header := as[fuse.InHeader](request)
	switch header.Opcode {
	case opInterrupt:
		r.interrupt(bytes.Clone(request))
		return false
	case opInit:
		r.kernelMinor.Store(as[fuse.InitIn](r.buffer[requestAt:]).Minor)
	case opNotifyReply:
		r.background.markerReturned(header.Unique)
		return false
	case opRelease:
		var reply [headerSize]byte
		n, _ := r.protocol.HandleRequest([][]byte{request}, [][]byte{reply[:]})
		_ = r.send(reply[:n]) // nobody waits for it
		return false
	case opSetLkw:
		r.lockWaits.Store(header.Unique, nil)
		defer r.lockWaits.Delete(header.Unique)
	}
	if header.NodeId == fuse.FUSE_ROOT_ID {
		header.NodeId = RootID
	}
	r.escort.leave()

	inUse := (requestAt + len(request) + headerSize + page - 1) / page * page
	held := r.weigh(header, inUse)
	r.park(held)
	reply := r.buffer[inUse-headerSize:]
	n, status := 0, fuse.EROFS
	if !r.readOnly || !slices.Contains(changing, header.Opcode) {
		n, status = r.protocol.HandleRequest([][]byte{request}, [][]byte{reply})
	}
	if !status.Ok() {
		n, *as[fuse.OutHeader](reply) = headerSize, fuse.OutHeader{Length: uint32(headerSize), Status: -int32(status), Unique: header.Unique}
	}
	r.touched = max(r.touched, n)
	// Polling is taken up before the reply, or the caller's next request would wake a sleeper.
	spare = r.unpark(held)
	if n > 0 {
		_ = r.send(reply[:n]) // the caller may be gone
	}
	return spare
}

// weigh returns the memory that counts against parkedLimit while a request is served. What earlier
// requests have left resident is given back if room is short, and before a wait for a program's lock,
// which must count for nothing: only a later request can end it.
func (r *reader) weigh(header *fuse.InHeader, inUse int) int {
	const small = 32 << 10
	needed := inUse
	if header.Opcode == opRead {
		needed += int(as[fuse.ReadIn](r.buffer[requestAt:]).Size)
	}
	if r.touched > needed+small && (header.Opcode == opSetLkw || r.crowded()) {
		_ = unix.Madvise(r.buffer[inUse:], unix.MADV_DONTNEED) // only an economy
		r.touched = needed
	}
	if r.touched > needed+small || needed > small {
		return max(r.touched, needed)
	}
	return 0
}

// interrupt passes on the news that a caller has had a signal. A wait for a program's lock ends at once.
// Other calls are not expected to fail with EINTR, so they get time to finish as if nothing had happened.
func (s *Server) interrupt(request []byte) {
	const grace = time.Second
	deliver := func() bool {
		var reply [headerSize]byte
		n, _ := s.protocol.HandleRequest([][]byte{request}, [][]byte{reply[:]})
		return n == 0
	}
	if _, waiting := s.lockWaits.Load(as[fuse.InterruptIn](request).Unique); !waiting || !deliver() {
		time.AfterFunc(grace, func() { deliver() })
	}
}

// send goes through the scheduler's entry for blocking calls, because the caller that it wakes
// may take this thread's processor on the spot.
func (s *Server) send(message []byte) error {
	_, err := unix.Write(s.device, message)
	return err
}
