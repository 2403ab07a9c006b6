package sieve

import (
	"context"
	"time"

	"go.uber.org/zap"

	"sievefs/internal/extent"
	"sievefs/internal/stats"
)

// trouble is a file's record of failed flushes. File.mu guards it.
type trouble struct {
	standing error // why the latest flush failed; nil once one has succeeded
	retries  int
	latest   error
	failures Failures
	lost     bool
}

// Failures counts a file's failed flushes. A handle keeps the count that it has been told of.
type Failures uint64

func (t *trouble) record(err error) {
	t.latest = err
	t.failures++
}

// Failures returns the count for a handle that is being opened.
func (f *File) Failures() Failures {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.trouble.failures
}

// Untold returns the latest failure if there has been one since told, and brings told up to date.
func (f *File) Untold(told *Failures) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if *told == f.trouble.failures {
		return nil
	}
	*told = f.trouble.failures
	return f.trouble.latest
}

// noteOutcome records how a flush ended, and arranges a retry if it failed.
func (f *File) noteOutcome(err error) {
	if interrupted(err) { // the timer is still set
		return
	}
	f.mu.Lock()
	wasFailing := f.trouble.standing != nil
	f.trouble.standing = err
	if err != nil {
		f.scheduleRetryLocked(err, wasFailing)
	} else if f.trouble.retries = 0; f.bufferedLocked() == 0 {
		f.disarmLocked()
	} else if wasFailing {
		f.armLocked(0)
	}
	f.pace.progressed()
	f.mu.Unlock()

	switch {
	case err != nil && !wasFailing:
		f.reportFailure(err)
	case err != nil:
		f.Counts.Add(stats.FlushErrors, 1)
	case wasFailing:
		f.Log().Info("flush succeeded after failing")
	}
	if err == nil {
		f.withdrawIfDone()
	}
}

// scheduleRetryLocked counts only the first of a series of failures: a writer that has heard of it,
// and has freed some space, is not to be failed by a retry that it never saw.
func (f *File) scheduleRetryLocked(err error, wasFailing bool) {
	const firstRetry, doublings = 100 * time.Millisecond, 5
	if !wasFailing {
		f.trouble.record(err)
	}
	f.disarmLocked()
	f.armLocked(min(firstRetry<<min(f.trouble.retries, doublings), f.sieve.opts.MaxAge))
	f.trouble.retries++
}

func (f *File) reportFailure(err error) {
	f.Counts.Add(stats.FlushErrors, 1)
	f.Log().Error("flush failed", zap.Error(err))
}

func (f *File) reportLost(where extent.Range, bytes int64, cause error) {
	f.mu.Lock()
	f.trouble.record(cause)
	f.trouble.lost = true
	f.mu.Unlock()
	f.Counts.Add(stats.LostBytes, bytes)
	f.Log().Error("data lost", zap.Stringer("range", where), zap.Int64("bytes", bytes), zap.Error(cause))
}

// giveUp discards what a failed flush has left, and says so.
func (f *File) giveUp() {
	_ = f.inTurn(context.Background(), func() error {
		f.mu.Lock()
		bytes, cause := f.bufferedLocked(), f.trouble.latest
		where := f.dirty.span().Hull(f.inFlight.span()).Hull(extent.Range{Start: f.appends.end - f.appends.bytes, End: f.appends.end})
		f.truncateLocked(&f.dirty, 0)
		f.truncateLocked(&f.inFlight, 0)
		f.removeAppendsLocked(f.appends.bytes)
		f.trouble.standing, f.times = nil, Times{}
		f.mu.Unlock()
		if bytes > 0 {
			f.reportLost(where, bytes, cause)
		}
		return nil
	})
}
