// Package bench times patterns of small reads and writes, and checks every byte of the result.
//
// A Pattern is run at a Site by worker processes. Compare runs several contenders in turn, and
// Speedup reduces their samples to one ratio. The package serves both `sievefs bench` and the
// suite in bench/.
//
//	         |<------ Stride ------>|
//	file     [ record 0 ]...gap.....[ record 1 ]...gap.....[ record 2 ]
//	writer         0                      1                      0       with Workers: 2
package bench

import (
	"math/rand/v2"
	"slices"
)

// Order is the order in which each worker visits its records.
type Order int

// The orders.
const (
	Forward Order = iota
	Backward
	Shuffled
)

// Access says what a pattern does to its files.
type Access int

// The kinds of access.
const (
	Create Access = iota // write records into a new file, whose gaps must read as zeros
	Update               // write records into an existing file, whose gaps must survive
	Read                 // read records from an existing file
)

// MaxRecord is the largest Pattern.Record.
const MaxRecord = 1 << 20

// Pattern is a set of equally spaced records, each moved by one pwrite or pread.
type Pattern struct {
	Record int64 // bytes in a record
	Stride int64 // bytes from the start of one record to the start of the next
	Count  int64 // records in each file
	Access Access
	Order  Order

	Workers    int  // processes that take the records in turn; zero means one
	Files      int  // files that are open at once and visited in turn; zero means one
	QuitsEarly bool // the last worker stops after the first tenth of the file
}

func (p Pattern) workers() int { return max(p.Workers, 1) }
func (p Pattern) files() int   { return max(p.Files, 1) }

// owner returns the worker that moves a record, and false if it has quit by then.
func (p Pattern) owner(record int64) (worker int, moved bool) {
	worker = int(record % int64(p.workers()))
	return worker, !p.QuitsEarly || worker < p.workers()-1 || record < p.Count/10
}

// offsets returns where a worker's records lie, in the order in which it visits them.
func (p Pattern) offsets(worker int) []int64 {
	var offsets []int64
	for record := range p.Count {
		if owner, moved := p.owner(record); moved && owner == worker {
			offsets = append(offsets, record*p.Stride)
		}
	}
	switch p.Order {
	case Forward:
	case Backward:
		slices.Reverse(offsets)
	case Shuffled:
		rand.New(rand.NewPCG(1, uint64(worker))).Shuffle(len(offsets), func(i, j int) {
			offsets[i], offsets[j] = offsets[j], offsets[i]
		})
	}
	return offsets
}

// Calls returns how many reads or writes all workers make.
func (p Pattern) Calls() int64 {
	calls := 0
	for worker := range p.workers() {
		calls += len(p.offsets(worker))
	}
	return int64(calls * p.files())
}

// size returns the length of each file after a run.
func (p Pattern) size() int64 {
	if p.Access != Create {
		return p.Count * p.Stride
	}
	for record := p.Count - 1; record >= 0; record-- {
		if _, moved := p.owner(record); moved {
			return record*p.Stride + p.Record
		}
	}
	return 0
}
