// Package extent has the one half-open byte range that all layers use.
package extent

import (
	"fmt"
	"math"
)

// Range is the bytes from Start up to, but not including, End.
type Range struct {
	Start, End int64
}

// All is every offset that a file can have.
var All = Range{0, math.MaxInt64}

// At returns the range of length bytes at offset.
func At(offset int64, length int) Range { return Range{offset, offset + int64(length)} }

// Len returns the number of bytes in r.
func (r Range) Len() int64 { return r.End - r.Start }

// Empty reports whether r has no bytes.
func (r Range) Empty() bool { return r.End <= r.Start }

// Overlaps reports whether r and o share a byte.
func (r Range) Overlaps(o Range) bool { return !r.Intersect(o).Empty() }

// Contains reports whether every byte of o is in r.
func (r Range) Contains(o Range) bool { return r.Start <= o.Start && o.End <= r.End }

// Intersect returns the bytes in both r and o, which may be Empty.
func (r Range) Intersect(o Range) Range { return Range{max(r.Start, o.Start), min(r.End, o.End)} }

// Hull returns the shortest range that contains r and o.
func (r Range) Hull(o Range) Range {
	switch {
	case r.Empty():
		return o
	case o.Empty():
		return r
	}
	return Range{min(r.Start, o.Start), max(r.End, o.End)}
}

// Aligned widens r to multiples of unit.
func (r Range) Aligned(unit int64) Range {
	return Range{RoundDown(r.Start, unit), RoundDown(r.End+unit-1, unit)}
}

// Of returns r's part of buf, which holds the file's bytes from offset on.
func (r Range) Of(buf []byte, offset int64) []byte { return buf[r.Start-offset : r.End-offset] }

func (r Range) String() string { return fmt.Sprintf("[%d, %d)", r.Start, r.End) }

// RoundDown returns the last multiple of unit that is not above offset.
func RoundDown(offset, unit int64) int64 { return offset - offset%unit }
