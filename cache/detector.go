package cache

import (
	"sievefs/internal/extent"
	"sievefs/internal/store"
)

const (
	historyLen = 128 // a power of two
	// maxPeriod is the most reads in one turn of a nested pattern. A longer inner loop is followed as a plain stride.
	maxPeriod = 40
	// slack is how far a read may lie from its pattern, since the kernel rounds reads to pages.
	slack = store.PageSize
)

// detector infers from one handle's reads what MPI-IO would be told by a file view. A pattern is a
// series of steps that repeats, forwards or backwards:
//
//	period 1:  x...x...x...x...        period 3:  x.x.x.......x.x.x.......
type detector struct {
	history [historyLen]extent.Range
	reads   int
	period  int  // zero if there is no pattern
	run     int  // how many steps in a row have repeated the one a period before
	jitter  bool // some did so only within slack
}

// recent returns the read that came back reads before the latest.
func (d *detector) recent(back int) extent.Range { return d.history[(d.reads-1-back)%historyLen] }

// known returns how many reads the history holds.
func (d *detector) known() int { return min(d.reads, historyLen) }

// observe adds a read, and reports whether it continued the pattern.
func (d *detector) observe(r extent.Range) bool {
	d.history[d.reads%historyLen] = r
	d.reads++
	if d.period > 0 {
		if repeats, exact := d.repeats(0, d.period); repeats {
			d.run++
			d.jitter = d.jitter || !exact
			return true
		}
	}
	d.period, d.run = 0, 0
	for period := 1; period <= maxPeriod; period++ {
		// The longest run wins, so that an outer loop is preferred to the stride inside it.
		if run, jitter := d.runOf(period); run >= period && run > d.run {
			d.period, d.run, d.jitter = period, run, jitter
		}
	}
	return false
}

func (d *detector) runOf(period int) (run int, jitter bool) {
	for {
		repeats, exact := d.repeats(run, period)
		if !repeats {
			return run, jitter
		}
		run, jitter = run+1, jitter || !exact
	}
}

// repeats reports whether the step to recent(back) is the same as the one a period earlier.
func (d *detector) repeats(back, period int) (nearly, exactly bool) {
	if back+period+1 >= d.known() {
		return false, false
	}
	if period == 1 && d.adjoins(back) && d.adjoins(back+1) { // the kernel's readahead varies the length
		return true, true
	}
	step := func(back int) int64 { return d.recent(back).Start - d.recent(back+1).Start }
	off := step(back) - step(back+period)
	return -slack <= off && off <= slack && step(back) != 0, off == 0
}

func (d *detector) adjoins(back int) bool { return d.recent(back).Start == d.recent(back+1).End }

// predict returns the range of the read that is ahead reads away. There must be a pattern.
func (d *detector) predict(ahead int) extent.Range {
	if last := d.recent(0); d.period == 1 && d.adjoins(0) && !d.jitter {
		start := last.End + int64(ahead-1)*last.Len()
		return extent.Range{Start: start, End: start + last.Len()}
	}
	turnsSeen := min(d.run+d.period, d.known()-1) / d.period
	travelled := d.recent(0).Start - d.recent(turnsSeen*d.period).Start
	turns := (ahead + d.period - 1) / d.period
	shift := int64(float64(travelled) / float64(turnsSeen) * float64(turns))
	model := d.recent(turns*d.period - ahead)
	guess := extent.Range{Start: model.Start + shift, End: model.End + shift}
	if d.jitter {
		guess.Start, guess.End = guess.Start-slack, guess.End+slack
	}
	return guess
}
