package sieve

import (
	"fmt"
	"syscall"
	"time"

	"sievefs/internal/options"
	"sievefs/internal/store"
)

// watch looks out for programs that write the file without a mount and without locks.
// Nothing protects their bytes from a read-modify-write, so none is made while they are at work.
type watch struct {
	stamp      store.Stamp // as the file was last seen, or left
	known      bool
	restamped  time.Time
	quietSince time.Time // since when the stamp has been seen to hold
	// need is how long it must hold before gaps are rewritten. It is zero while nothing is suspected.
	need     time.Duration
	peerSeen bool
	violated bool // in exclusive mode: the file has been changed from outside
}

const (
	// One unexplained change is most often a mount that has just closed the file.
	quietAfterOne = 100 * time.Millisecond
	// A second one is a writer at work, whose pauses may be longer.
	quietAfterMany = time.Second
)

// begin starts from the stamp at open. A change just before it may be a steady writer's latest.
func (w *watch) begin(seen, leftByUs store.Stamp) {
	*w = watch{stamp: seen, known: true, quietSince: time.Now()}
	if seen != leftByUs && seen.Size > 0 && time.Since(timeOf(seen.Ctime)).Abs() < quietAfterOne {
		w.need = quietAfterOne / 5
	}
}

// restamp notes the stamp that this mount's own change has left. The caller has the turn.
func (f *File) restamp() {
	st, err := f.freshStat()
	f.watch.stamp, f.watch.known, f.watch.quietSince = store.StampOf(&st), err == nil, time.Now()
	f.watch.restamped = f.watch.quietSince
	if err == nil {
		f.clean.SetSize(int64(st.Size))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.times.Settled, f.altered = f.watch.stamp, true
	f.alone.valid, f.alone.size = f.alone.valid && err == nil, f.watch.stamp.Size
}

// undisturbed reports whether no outsider is writing the file. It waits to find out only
// if that is quicker than exactCost, the time that doing without gaps would take.
func (f *File) undisturbed(exactCost time.Duration) bool {
	const glance = 10 * time.Millisecond
	w := &f.watch
	for {
		if suspicious := f.look(); suspicious && w.need == quietAfterMany {
			return false
		}
		left := w.need - time.Since(w.quietSince)
		if left <= 0 {
			w.need = 0
			return true
		}
		if left > exactCost && (f.sieve.opts.SieveWrites != options.SieveAlways || w.need == quietAfterMany) {
			return false
		}
		time.Sleep(min(left, glance))
	}
}

// look compares the file with its stamp, and reports a change that no mount accounts for.
func (f *File) look() (suspicious bool) {
	w := &f.watch
	st, err := f.freshStat()
	stamp := store.StampOf(&st)
	changed := err != nil || !w.known || stamp != w.stamp
	if !changed && w.need == 0 && !w.peerSeen {
		return false
	}
	peerWasSeen := w.peerSeen
	w.peerSeen = f.Locks.PeerWriting()
	if changed {
		w.stamp, w.known, w.quietSince = stamp, err == nil, time.Now()
	}
	switch {
	case w.peerSeen || peerWasSeen:
		if w.need < quietAfterMany { // a peer's arrival does not explain an outsider already seen
			w.need = 0
		}
		return false
	case changed && w.need == 0:
		w.need = quietAfterOne
	case changed:
		w.need = quietAfterMany
	}
	return changed
}

// solitude is what an exclusive mount knows about a backing file while it is writing it. File.mu guards it.
type solitude struct {
	valid    bool
	size     int64
	dataEnd  int64 // from here on the store has only zeros
	lastHole int64 // the latest read from there
}

// mayHoldData is called before the store is given bytes up to end.
func (f *File) mayHoldData(end int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.alone.dataEnd = max(f.alone.dataEnd, end)
}

// ErrChangedOutside is exclusive mode's answer to a change that it did not make. The kernel hands over
// whole pages, which would put stale bytes over the other writer's.
var ErrChangedOutside = fmt.Errorf("the file was changed from outside while open in exclusive mode: %w", syscall.ESTALE)

func (f *File) checkUnchanged() error {
	w := &f.watch
	if f.exclusive() && w.known && !w.violated {
		st, err := f.freshStat()
		if err != nil {
			return err
		}
		// On GlusterFS a reader can have hidden the mtime of our own last write from the stamp.
		ours := f.Store.CachesBlindly && timeOf(st.Mtime).After(timeOf(w.stamp.Mtime)) && timeOf(st.Mtime).Before(w.restamped)
		w.violated = int64(st.Size) != w.stamp.Size || st.Mtime != w.stamp.Mtime && !ours
	}
	if w.violated {
		return ErrChangedOutside
	}
	return nil
}
