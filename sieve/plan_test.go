package sieve

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// drawPlan marks exact extents x, read-modify-write spans M, and spans filled with zeros F.
// A step after one of the same kind changes case.
func drawPlan(dirty string, r rules) string {
	drawing := bytes.Repeat([]byte("."), len(dirty))
	var previous byte
	for _, s := range plan(slices.Values(runsOf([]byte(dirty), '.')), r) {
		mark := "xFM"[s.method]
		if mark == previous {
			mark ^= 'a' ^ 'A'
		}
		for i := s.Start; i < s.End; i++ {
			if s.method != exact || dirty[i] != '.' {
				drawing[i] = mark
			}
		}
		previous = mark
	}
	return string(drawing)
}

func TestPlan(t *testing.T) {
	costly := rules{window: 100, maxGap: 100, callBytes: 100}
	with := func(change func(*rules)) rules {
		r := costly
		change(&r)
		return r
	}
	for name, c := range map[string]struct {
		rules       rules
		dirty, want string
	}{
		"a span runs from the first dirty byte to the last": {costly,
			"..d.d.d.d.d...",
			"..MMMMMMMMM..."},
		"no gap needs no read": {costly,
			"..ddddddddd...",
			"..xxxxxxxxx..."},
		"three extents do not pay for three calls": {costly,
			"..d.d.d.......",
			"..x.x.x......."},
		"always does not ask the cost": {with(func(r *rules) { r.callBytes, r.regardless = 0, true }),
			"..d.d.........",
			"..MMM........."},
		"a gap that costs more than a call is left": {with(func(r *rules) { r.callBytes = 12 }),
			"d.d.d.d.d.d.......d",
			"MMMMMMMMMMM.......x"},
		"a hole stays a hole": {with(func(r *rules) { r.maxGap, r.regardless = 2, true }),
			"d..d...d..d",
			"MMMM...mmmm"},
		"spans stop at the edges of windows": {with(func(r *rules) { r.window, r.regardless = 8, true }),
			"d.d.d.dddd.d.d.",
			"MMMMMMMMmmmmmm."},
		"a long extent's middle is not read": {with(func(r *rules) { r.window, r.regardless = 4, true }),
			"d.ddddddddddd.d.",
			"MMMMxxxxxxxxMMM."},
		"gaps known to be zeros are not read": {with(func(r *rules) { r.window, r.zerosKnown, r.zerosFrom = 10, true, 5 }),
			"d.d.d.d.d.d.d.d.d",
			"MMMMMMMMM.FFFFFFF"},
		"without leave to rewrite gaps, all is exact": {rules{},
			"d.d.d.d.dd.d.d",
			"x.x.x.x.xx.x.x"},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, drawPlan(c.dirty, c.rules)) })
	}
}

func TestASpanKnowsItsLastExtent(t *testing.T) {
	steps := plan(slices.Values(runsOf([]byte("d.dd.ddd"), '.')), rules{window: 100, maxGap: 1, regardless: true})
	require.Len(t, steps, 1)
	require.Equal(t, "[5, 8)", steps[0].last.String())
	require.EqualValues(t, 6, steps[0].dirty)
}
