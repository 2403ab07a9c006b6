package sieve

import (
	"iter"

	"sievefs/internal/extent"
)

// method is a way to get dirty bytes onto the store.
type method int

const (
	exact  method = iota // write each extent by itself
	fill                 // write the span in one piece; its gaps are known to be zeros
	modify               // read the span, patch it, and write it in one piece
)

// step is one part of a flush. Its range runs from a dirty byte to a dirty byte.
type step struct {
	extent.Range
	method  method
	extents int
	dirty   int64
	last    extent.Range // its last extent
}

// rules are what planning needs to know about the store. The zero value bridges no gap.
type rules struct {
	window int64 // a span with gaps never crosses a multiple of this
	maxGap int64
	// callBytes is how many bytes can be moved for the cost of one call. With regardless set, cost does not count.
	callBytes  int64
	regardless bool
	// If zerosKnown is set, the store has nothing from zerosFrom on, and nobody else can put anything there.
	zerosKnown bool
	zerosFrom  int64
}

// exactStepExtents is small enough to share exact extents among the lanes of a flush.
const exactStepExtents = 64

// plan turns sorted, merged extents into steps. It is a pure function.
func plan(extents iter.Seq[extent.Range], r rules) []step {
	var steps []step
	var group step
	for whole := range extents {
		for e := range r.cut(whole) {
			if group.extents > 0 && !r.bridges(group, e) {
				steps, group = r.finish(steps, group), step{}
			}
			group = group.with(step{Range: e, extents: 1, dirty: e.Len(), last: e})
		}
	}
	if group.extents > 0 {
		steps = r.finish(steps, group)
	}
	return steps
}

func (s step) with(next step) step {
	s.last = next.last
	s.Range, s.extents, s.dirty = s.Hull(next.Range), s.extents+next.extents, s.dirty+next.dirty
	return s
}

// cut splits an extent at its first and last window edges, so that its ends can join their neighbours.
func (r rules) cut(e extent.Range) iter.Seq[extent.Range] {
	return func(yield func(extent.Range) bool) {
		if r.maxGap > 0 {
			for _, edge := range [...]int64{extent.RoundDown(e.Start, r.window) + r.window, extent.RoundDown(e.End, r.window)} {
				if e.Start < edge && edge < e.End {
					if !yield(extent.Range{Start: e.Start, End: edge}) {
						return
					}
					e.Start = edge
				}
			}
		}
		yield(e)
	}
}

func (r rules) methodFrom(offset int64) method {
	if r.zerosKnown && offset >= r.zerosFrom {
		return fill
	}
	return modify
}

// extraBytes returns what m moves beyond the dirty bytes, for a span with the given gaps.
func extraBytes(m method, span, gaps int64) int64 {
	if m == modify {
		return span + gaps
	}
	return gaps
}

// bridges reports whether adding e to the group costs less than a call of its own.
func (r rules) bridges(group step, e extent.Range) bool {
	gap := e.Start - group.End
	if r.maxGap == 0 || gap > r.maxGap || (e.End-1)/r.window != group.Start/r.window {
		return false
	}
	return r.regardless || extraBytes(r.methodFrom(group.Start), gap+e.Len(), gap) <= r.callBytes
}

// finish adds the group to steps: as a span if the calls saved pay for it, and otherwise as exact extents.
func (r rules) finish(steps []step, group step) []step {
	if group.extents > 1 {
		m, calls := r.methodFrom(group.Start), 1
		if m == modify {
			calls = 3 // the last extent, the read and the write
		}
		if r.regardless || extraBytes(m, group.Len(), group.Len()-group.dirty) < int64(group.extents-calls)*r.callBytes {
			group.method = m
			return append(steps, group)
		}
	}
	if n := len(steps) - 1; n >= 0 && steps[n].method == exact && (steps[n].extents < exactStepExtents || steps[n].End == group.Start) {
		steps[n] = steps[n].with(group)
		return steps
	}
	return append(steps, group)
}
