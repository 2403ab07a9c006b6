package faults

import (
	"slices"
	"sync"
	"syscall"
	"time"
)

// Call is a kind of request on a file of the store.
type Call string

const (
	callRead    Call = "read"
	callWrite   Call = "write"
	callSync    Call = "sync"
	callClose   Call = "close"
	callLock    Call = "lock"
	callUnlock  Call = "unlock"
	callTest    Call = "test lock"
	callStat    Call = "stat"
	callSetattr Call = "setattr"
)

// Fault says which calls go wrong, and how.
type Fault struct {
	File  string // a name in the store's root; every file if empty
	Calls []Call // every kind if empty
	Skip  int    // this many matching calls go well first
	Once  bool   // only one call goes wrong; otherwise all do, until the store is healed

	Errno syscall.Errno
	Short bool // a read or write moves only part of its bytes
	Stall bool // the call waits until the store is healed
	Delay time.Duration
}

// Report tells what a fault has done.
type Report struct {
	Hits []Call // the calls that it struck
	Peak int    // the most of them that were delayed at one time
}

// Injector holds the store's current fault. Its exported methods are the RPC interface.
type Injector struct {
	mu      sync.Mutex
	fault   *Fault
	healed  chan struct{}
	report  Report
	delayed int
}

// Inject arms a fault. The store must be healthy.
func (in *Injector) Inject(fault Fault, _ *struct{}) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.fault, in.healed, in.report = &fault, make(chan struct{}), Report{}
	return nil
}

// Heal ends the fault, and lets stalled calls go on.
func (in *Injector) Heal(_ struct{}, _ *struct{}) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.fault != nil {
		in.fault = nil
		close(in.healed)
	}
	return nil
}

// Report describes the latest fault.
func (in *Injector) Report(_ struct{}, report *Report) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	*report = Report{Hits: slices.Clone(in.report.Hits), Peak: in.report.Peak}
	return nil
}

// strike makes a call wait if it has to, and returns what else happens to it: usually nothing.
func (in *Injector) strike(file string, call Call) Fault {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.hitsLocked(file, call) {
		return Fault{}
	}
	fault, healed := *in.fault, in.healed
	in.delayed++
	in.report.Hits, in.report.Peak = append(in.report.Hits, call), max(in.report.Peak, in.delayed)
	in.mu.Unlock()
	time.Sleep(fault.Delay)
	if fault.Stall {
		<-healed
	}
	in.mu.Lock()
	in.delayed--
	return fault
}

func (in *Injector) hitsLocked(file string, call Call) bool {
	f := in.fault
	if f == nil || f.File != "" && f.File != file || len(f.Calls) > 0 && !slices.Contains(f.Calls, call) {
		return false
	}
	f.Skip--
	return f.Skip == -1 || f.Skip < 0 && !f.Once
}
