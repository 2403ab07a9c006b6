// Package options defines the settings of a mount.
package options

import "time"

// Mode says who may write a file at one time.
type Mode string

// The modes, as the command line spells them.
const (
	ModeShared    Mode = "shared"
	ModeExclusive Mode = "exclusive"
	ModeAtomic    Mode = "atomic"
)

// Sieving says when gaps are moved along with the bytes that a program asked for.
type Sieving string

// The sieving policies, as the command line spells them.
const (
	SieveAuto   Sieving = "auto"
	SieveAlways Sieving = "always"
	SieveNever  Sieving = "never"
)

// Locks says how far the store's locks are believed to reach.
type Locks string

// The lock policies, as the command line spells them.
const (
	LocksAuto  Locks = "auto"
	LocksTrust Locks = "trust"
	LocksNone  Locks = "none"
)

// Options are the settings of one mount. Sizes are in bytes.
type Options struct {
	Mode        Mode
	SieveWrites Sieving
	SieveReads  Sieving
	Locks       Locks

	// Zero leaves each of these to be chosen from the store and the budget.
	Window     int64 // the longest span that one read-modify-write covers
	ReadWindow int64 // the longest span that one prefetch reads
	Align      int64 // windows begin at multiples of this
	MaxGap     int64 // the longest gap that is moved to save a call
	Cycle      int64 // the most bytes in one backing call
	QueueDepth int   // the most backing calls in flight

	Memory int64
	MaxAge time.Duration
	Poll   time.Duration // how long to poll for the next request before sleeping; zero never polls

	AllowOther bool
	ReadOnly   bool
}
