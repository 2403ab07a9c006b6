package transport

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An escort is a reader that runs on its caller's processor, at idle priority.
//
// The kernel wakes a caller on an idle processor, and counts one that runs only idle-priority threads
// as idle. So the caller stays put, and a request costs two context switches: no interrupt, no cache
// line crosses between cores, and no second core is kept spinning.
//
// A thread at idle priority can starve, with a request or a mutex in hand. So a warden restores the
// priority of one that stops making progress, and readers escort only where that is permitted.
type escort struct {
	escorts *escorts
	cpu     int
	tid     int
	since   time.Time

	streak int    // requests answered from memory in a row
	caller uint32 // of the latest
	mixed  bool   // there have been other callers since the last look
	misses int    // looks in a row that found the caller on another escort's processor

	progress atomic.Uint64
	rescued  atomic.Bool
}

const (
	noCPU = -1
	// firstLook is how many quick requests make moving worth its cost, and lookEvery keeps looking under 1%.
	firstLook, lookEvery = 32, 256
	// maxEscorts keeps the escorts from spending their time on the device's one lock.
	maxEscorts = 4
	// patrol bounds how long a starved escort holds anyone up.
	patrol = 4 * time.Millisecond
)

// escorts is the set of a server's escorts.
type escorts struct {
	server *Server

	mu        sync.Mutex
	byCPU     map[int]*escort // nil for one that is on its way
	patrolled bool
	backoff   time.Duration
	notBefore time.Time
}

func (e *escort) active() bool { return e.cpu != noCPU }

// served counts a request, and now and then looks where its caller runs.
// It reports false if the reader is not needed.
func (e *escort) served(caller uint32) bool {
	e.progress.Add(1)
	e.streak++
	e.mixed, e.caller = e.mixed || caller != e.caller, caller
	if e.rescued.Load() {
		e.leave()
	}
	if e.streak%lookEvery != firstLook || caller == 0 || !mayEscort() {
		return true
	}
	mixed := e.mixed
	e.mixed = false
	cpu := cpuOf(caller)
	if cpu == noCPU || cpu == e.cpu {
		e.misses = 0
		return true
	}
	switch claimed, taken := e.escorts.claim(cpu); {
	case taken:
		const tooMany = 6
		e.misses++
		return e.active() && mixed && e.misses < tooMany
	case claimed && e.active() && mixed:
		e.escorts.server.summon(cpu)
	case claimed:
		e.leave()
		e.takeUp(cpu)
		e.streak = firstLook
	}
	return true
}

// takeUp makes the calling goroutine the escort of a processor that has been claimed for it.
func (e *escort) takeUp(cpu int) {
	runtime.LockOSThread()
	e.cpu, e.tid, e.since, e.misses = cpu, unix.Gettid(), time.Now(), 0
	e.rescued.Store(false)
	e.escorts.enlist(e)
	var only unix.CPUSet
	only.Set(cpu)
	if unix.SchedSetaffinity(0, &only) != nil || setPolicy(0, unix.SCHED_IDLE) != nil {
		e.leave()
	}
}

// leave makes the reader an ordinary one again.
func (e *escort) leave() {
	e.streak = 0
	if !e.active() {
		return
	}
	restore(0)
	e.escorts.dismiss(e)
	e.cpu = noCPU
	runtime.UnlockOSThread()
}

// claim reserves a processor for an escort, or reports whether it has one already.
func (s *escorts) claim(cpu int) (claimed, taken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken = s.byCPU[cpu]; taken || len(s.byCPU) >= maxEscorts || time.Now().Before(s.notBefore) {
		return false, taken
	}
	if s.byCPU == nil {
		s.byCPU = map[int]*escort{}
	}
	s.byCPU[cpu] = nil
	return true, false
}

func (s *escorts) enlist(e *escort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byCPU[e.cpu] = e
	if !s.patrolled {
		s.patrolled = true
		go s.warden()
	}
}

// dismiss keeps escorts away for longer each time that one starves early: the processors are wanted for other work.
func (s *escorts) dismiss(e *escort) {
	const worthwhile, longest = 4 * patrol, time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byCPU, e.cpu)
	if time.Since(e.since) > worthwhile {
		s.backoff = 0
	} else if e.rescued.Load() {
		s.backoff = min(2*s.backoff+patrol, longest)
		s.notBefore = time.Now().Add(s.backoff)
	}
}

// warden rescues starved escorts, for as long as there are any. It never waits for mu, which one of them may hold.
func (s *escorts) warden() {
	type sighting struct {
		*escort
		tid      int
		progress uint64
	}
	var seen []sighting
	for {
		time.Sleep(patrol)
		for _, last := range seen {
			if last.escort.progress.Load() == last.progress {
				last.rescued.Store(true)
				restore(last.tid) // harmless if the thread has gone on to other work
			}
		}
		if !s.mu.TryLock() {
			for i := range seen {
				seen[i].progress = seen[i].escort.progress.Load()
			}
			continue
		}
		seen = seen[:0]
		for _, e := range s.byCPU {
			if e != nil {
				seen = append(seen, sighting{e, e.tid, e.progress.Load()})
			}
		}
		s.patrolled = len(seen) > 0
		s.mu.Unlock()
		if len(seen) == 0 {
			return
		}
	}
}

// usualCPUs are the processors that the daemon was started on. It escorts nobody outside them.
var usualCPUs = func() (set unix.CPUSet) {
	_ = unix.SchedGetaffinity(0, &set) // left empty, it allows no escort
	return set
}()

// mayEscort reports whether a thread can come back from idle priority, which takes CAP_SYS_NICE.
var mayEscort = sync.OnceValue(func() bool {
	if own, err := unix.SchedGetAttr(0, 0); err != nil || own.Policy != unix.SCHED_NORMAL {
		return false
	}
	nice, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
	if err != nil {
		return false
	}
	const base = 20 // the system call returns this minus the nice value
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return unix.Setpriority(unix.PRIO_PROCESS, 0, base-nice-1) == nil && unix.Setpriority(unix.PRIO_PROCESS, 0, base-nice) == nil
})

// setPolicy keeps the thread's nice value, which sched_setattr would not.
func setPolicy(tid, policy int) error {
	var priority int32
	if _, _, errno := unix.Syscall(unix.SYS_SCHED_SETSCHEDULER, uintptr(tid), uintptr(policy), uintptr(unsafe.Pointer(&priority))); errno != 0 {
		return errno
	}
	return nil
}

// restore cannot fail where mayEscort holds, except for a thread that has ended.
func restore(tid int) {
	_ = setPolicy(tid, unix.SCHED_NORMAL)
	_ = unix.SchedSetaffinity(tid, &usualCPUs)
}

// cpuOf returns the processor on which a thread last ran, if it is one of ours.
func cpuOf(tid uint32) int {
	const processorField = 36 // in /proc/PID/stat, counted from after the name
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(int(tid)) + "/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if err != nil || len(fields) <= processorField {
		return noCPU
	}
	cpu, err := strconv.Atoi(string(fields[processorField]))
	if err != nil || !usualCPUs.IsSet(cpu) {
		return noCPU
	}
	return cpu
}
