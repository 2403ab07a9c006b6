package lockmgr

import (
	"math"

	"sievefs/internal/extent"
)

// The layout of the lock bytes. Mounts on every node and of every version rely on it: never change it.
const (
	slotCount = 1 << 30
	// shadowBase is where the internal lock on a file's byte 0 lies.
	shadowBase = 1 << 62
	// MaxSize is the first offset that a file cannot have, since its lock would be a slot.
	MaxSize = shadowBase - slotCount
)

var slots = extent.Range{Start: MaxSize, End: shadowBase}

// probeSlot is never held by a mount. So a mount's slots do not merge with its programs' locks,
// and whatever lock covers it is an outsider's.
var probeSlot = extent.At(slots.Start, 1)

// shadow returns where the internal lock on r lies.
func shadow(r extent.Range) extent.Range {
	if r.End > MaxSize {
		return extent.Range{Start: shadowBase + r.Start, End: math.MaxInt64}
	}
	return extent.Range{Start: shadowBase + r.Start, End: shadowBase + r.End}
}

// clamp returns where a program's lock on r lies. Whatever is past MaxSize falls on the last byte before it.
func clamp(r extent.Range) extent.Range {
	return extent.Range{Start: min(r.Start, MaxSize-1), End: min(r.End, MaxSize)}
}
