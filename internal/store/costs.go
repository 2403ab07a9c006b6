package store

import (
	"math"
	"sync/atomic"
	"time"
)

// Costs estimates what calls on a volume take, from the transfers that the mount makes anyway:
// a probe would have to write to the user's directory. It is safe for concurrent use.
type Costs struct {
	writeCall, readCall, perByte estimate // nanoseconds
}

// NewCosts returns first guesses, for a local disk or a server on the same network.
func NewCosts(remote bool) *Costs {
	c := &Costs{}
	write, read, perByte := 2e3, 2e3, 0.3
	if remote {
		write, read, perByte = 60e3, 150e3, 1.5
	}
	c.writeCall.set(write)
	c.readCall.set(read)
	c.perByte.set(perByte)
	return c
}

// Up to smallTransfer the cost of a transfer is nearly all the call's; from LargeTransfer on, the bytes'.
const (
	smallTransfer = 16 << 10
	LargeTransfer = 256 << 10
)

// ObserveSmallWrites records that a series of writes, of bytes in all, reached the server in took.
// Clients write behind, so one call alone tells nothing.
func (c *Costs) ObserveSmallWrites(calls, bytes int64, took time.Duration) {
	const series = 16
	if calls >= series && bytes <= calls*smallTransfer {
		c.writeCall.add(float64(took) / float64(calls))
	}
}

// ObserveSmallRead records one read that a program waited for.
func (c *Costs) ObserveSmallRead(bytes int, took time.Duration) {
	const cached = 10 * time.Microsecond // no network is that quick
	if took > cached && bytes <= smallTransfer {
		c.readCall.add(float64(took))
	}
}

// ObserveTransfers records that calls moved bytes in took, if they were large ones.
func (c *Costs) ObserveTransfers(calls, bytes int64, took time.Duration) {
	if calls > 0 && bytes >= calls*LargeTransfer {
		c.perByte.add(float64(took) / float64(bytes))
	}
}

// WriteCall returns the cost of one small write.
func (c *Costs) WriteCall() time.Duration { return time.Duration(c.writeCall.get()) }

// BytesPerSecond returns the speed of large transfers.
func (c *Costs) BytesPerSecond() float64 { return float64(time.Second) / c.perByte.get() }

// BytesPerWrite returns how many bytes can be moved for the cost of one small write.
func (c *Costs) BytesPerWrite() int64 { return int64(c.writeCall.get() / c.perByte.get()) }

// BytesPerRead returns how many bytes can be moved for the cost of one small read.
func (c *Costs) BytesPerRead() int64 { return int64(c.readCall.get() / c.perByte.get()) }

// estimate is a moving average. Samples that race may lose one, which does no harm.
type estimate struct{ bits atomic.Uint64 }

func (e *estimate) get() float64  { return math.Float64frombits(e.bits.Load()) }
func (e *estimate) set(v float64) { e.bits.Store(math.Float64bits(v)) }

// add limits a sample's pull, so that one stall does not spoil the plans after it.
func (e *estimate) add(sample float64) {
	const weight, outlier = 0.25, 4
	old := e.get()
	e.set(old + weight*(min(sample, outlier*old)-old))
}
