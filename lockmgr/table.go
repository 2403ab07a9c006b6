package lockmgr

import (
	"cmp"
	"slices"

	"sievefs/internal/extent"
	"sievefs/internal/store"
)

// kind separates locks that never conflict in the process.
type kind int

const (
	kindRecord   kind = iota // a program's fcntl or OFD lock
	kindFlock                // a program's flock
	kindInternal             // a flush's lock on the shadow of its bytes
	kindCourtesy             // a flush's read lock on the real bytes, for the sake of outsiders
	kindStanding             // see standing.go
	kindSlot                 // this mount has the file open for writing
)

type owner struct {
	kind kind
	id   uint64
}

// hold is one owner's lock. Its range is as the owner sees it; an internal one is already shadowed.
type hold struct {
	extent.Range
	owner  owner
	mode   store.LockMode
	handle uint64 // through which a program took it
	pid    uint32
}

// onStore returns the bytes that stand for h on the backing file.
func (h hold) onStore() extent.Range {
	if h.owner.kind == kindRecord || h.owner.kind == kindFlock {
		return clamp(h.Range)
	}
	return h.Range
}

// table is the locks on one file. One owner's locks never overlap. A table is a value: with returns a new one.
type table []hold

// conflict returns another owner's lock that keeps h out.
func (t table) conflict(h hold) (hold, bool) {
	for _, other := range t {
		rivals := other.owner.kind == h.owner.kind && other.owner != h.owner && h.mode != store.Unlocked
		if rivals && other.Overlaps(h.Range) && max(other.mode, h.mode) == store.WriteLock {
			return other, true
		}
	}
	return hold{}, false
}

// with returns t after h's owner has locked or unlocked h's range, as fcntl splits and merges.
func (t table) with(h hold) table {
	next := make(table, 0, len(t)+2)
	merged := h
	for _, old := range t {
		switch {
		case old.owner != h.owner, old.End < h.Start, old.Start > h.End:
			next = append(next, old)
		case old.mode == h.mode:
			merged.Range = merged.Hull(old.Range)
		default:
			before, after := old, old
			before.End, after.Start = min(old.End, h.Start), max(old.Start, h.End)
			next = append(next, before, after)
		}
	}
	return slices.DeleteFunc(append(next, merged), func(h hold) bool { return h.Empty() || h.mode == store.Unlocked })
}

// change is a stretch of the backing file whose lock has to go from one mode to another.
type change struct {
	extent.Range
	from, to store.LockMode
}

// changes returns how the union of the locks differs between two tables, within r of the backing file.
func changes(before, after table, r extent.Range) []change {
	type edge struct {
		at           int64
		side, weight int
		mode         store.LockMode
	}
	var edges []edge
	for side, t := range []table{before, after} {
		for _, h := range t {
			if part := h.onStore().Intersect(r); !part.Empty() {
				edges = append(edges, edge{part.Start, side, +1, h.mode}, edge{part.End, side, -1, h.mode})
			}
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })

	var found []change
	var depths [2]depth
	for i := 0; i+1 < len(edges); i++ {
		e := edges[i]
		depths[e.side][e.mode] += e.weight
		c := change{extent.Range{Start: e.at, End: edges[i+1].at}, depths[0].strongest(), depths[1].strongest()}
		if c.Empty() || c.from == c.to {
			continue
		}
		if last := len(found) - 1; last >= 0 && found[last].End == c.Start && found[last].from == c.from && found[last].to == c.to {
			found[last].End = c.End
		} else {
			found = append(found, c)
		}
	}
	return found
}

// depth counts the locks of each mode over one byte.
type depth [store.WriteLock + 1]int

func (d depth) strongest() store.LockMode {
	mode := store.WriteLock
	for mode > store.Unlocked && d[mode] == 0 {
		mode--
	}
	return mode
}
