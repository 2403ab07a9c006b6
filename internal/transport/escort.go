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
// line crosses between cores, and no second core is kept spinning. It pays only for a lone caller.
//
// A thread at idle priority can starve, with a request or a mutex in hand. So a warden restores the
// priority of one that stops making progress, and readers escort only where that is permitted.
type escort struct {
	post   *post
	caller uint32
	streak int // the caller's requests in a row that were answered from memory
	duty   *duty
}

// post is the one place for an escort that a server has.
type post struct {
	taken     atomic.Bool
	notBefore atomic.Int64  // Unix nanoseconds
	backoff   time.Duration // belongs to whoever has taken the post
}

// duty is one spell as an escort.
type duty struct {
	cpu      int
	began    time.Time
	progress atomic.Uint64
	starved  atomic.Bool
	over     atomic.Bool
}

const (
	// firstLook is how many quick requests make moving worth its cost, and lookEvery keeps looking to 1%.
	firstLook, lookEvery = 32, 256
	// patrol bounds how long a starved escort holds anyone up.
	patrol = 4 * time.Millisecond
)

func (e *escort) active() bool { return e.duty != nil }

// served counts a request, and now and then looks where its caller runs.
func (e *escort) served(caller uint32) {
	if e.active() {
		e.duty.progress.Add(1)
	}
	if caller != e.caller || e.active() && e.duty.starved.Load() {
		e.leave()
		e.caller = caller
	}
	if e.streak++; e.streak%lookEvery != firstLook || caller == 0 || !mayEscort() {
		return
	}
	if !e.active() && (time.Now().UnixNano() < e.post.notBefore.Load() || !e.begin()) {
		return
	}
	if cpu, ok := cpuOf(caller); !ok || cpu != e.duty.cpu && !e.moveTo(cpu) {
		e.leave()
	}
}

func (e *escort) begin() bool {
	if e.post.taken.Swap(true) {
		return false
	}
	runtime.LockOSThread()
	e.duty = &duty{cpu: -1, began: time.Now()}
	go e.duty.watch(unix.Gettid())
	return true
}

func (e *escort) moveTo(cpu int) bool {
	var only unix.CPUSet
	only.Set(cpu)
	e.duty.cpu = cpu
	return unix.SchedSetaffinity(0, &only) == nil && setPolicy(0, unix.SCHED_IDLE) == nil
}

// leave makes the reader an ordinary one again. After a spell too short to have paid, the next has to wait
// longer: the caller has company, or the processors are wanted for other work.
func (e *escort) leave() {
	const longest = 250 * time.Millisecond
	e.streak = 0
	if !e.active() {
		return
	}
	restore(0)
	e.duty.over.Store(true)
	if e.duty.paid() {
		e.post.backoff = 0
	} else {
		e.post.backoff = min(2*e.post.backoff+time.Millisecond, longest)
	}
	e.post.notBefore.Store(time.Now().Add(e.post.backoff).UnixNano())
	e.post.taken.Store(false)
	e.duty = nil
	runtime.UnlockOSThread()
}

// paid reports whether the spell saved more than moving, and being rescued, have cost.
func (d *duty) paid() bool {
	if d.starved.Load() {
		return time.Since(d.began) > 4*patrol
	}
	return d.progress.Load() > lookEvery
}

// watch is the warden. It takes no lock, since the starved thread might hold it.
func (d *duty) watch(tid int) {
	for !d.over.Load() {
		before := d.progress.Load()
		time.Sleep(patrol)
		if d.progress.Load() == before && !d.over.Load() {
			d.starved.Store(true)
			restore(tid)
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
func cpuOf(tid uint32) (int, bool) {
	const processorField = 36 // in /proc/PID/stat, counted from after the name
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(int(tid)) + "/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if err != nil || len(fields) <= processorField {
		return 0, false
	}
	cpu, err := strconv.Atoi(string(fields[processorField]))
	return cpu, err == nil && usualCPUs.IsSet(cpu)
}
