// Package store is the backing filesystem as the layers above need it: what its type says about it,
// what calls on it cost, and its open files. The quirks of each filesystem live here, with their reasons.
package store

import (
	"sync/atomic"

	"go.uber.org/zap"

	"sievefs/internal/options"
)

// Volume is one filesystem at or below the backing directory. It is safe for concurrent use.
type Volume struct {
	Profile
	Costs *Costs

	opts     options.Options
	log      *zap.Logger
	lockless atomic.Bool // it has answered that it has no locks at all
}

// NewVolume returns the volume that fd is on, and logs how it will be written.
func NewVolume(fd int, opts options.Options, log *zap.Logger) (*Volume, error) {
	profile, err := Identify(fd, opts.Locks)
	if err != nil {
		return nil, err
	}
	v := &Volume{Profile: profile, Costs: NewCosts(profile.Remote), opts: opts, log: log}
	v.lockless.Store(opts.Locks == options.LocksNone)
	message := "writing exact extents"
	rewrites, reason := v.RewritesGaps()
	if rewrites {
		message = "rewriting gaps where that saves calls"
	}
	log.Info(message, zap.String("store", profile.Type), zap.String("because", reason))
	return v, nil
}

const noLocksReason = "the store has no locks"

// RewritesGaps reports whether gaps may be written on this volume, and why.
func (v *Volume) RewritesGaps() (bool, string) {
	profile := v.Profile
	if profile.LocksReach && v.lockless.Load() {
		profile.LocksReach, profile.LockReason = false, noLocksReason
	}
	return profile.RewritesGaps(v.opts)
}

// HasLocks reports whether it is worth passing a program's locks on.
func (v *Volume) HasLocks() bool { return !v.lockless.Load() }

// Coordinates reports whether mounts can keep out of each other's way with locks.
func (v *Volume) Coordinates() bool { return v.LocksReach && v.HasLocks() }

func (v *Volume) foundLockless() {
	if !v.lockless.Swap(true) {
		v.log.Warn("writing exact extents, and locks hold on this mount only", zap.String("store", v.Type), zap.String("because", noLocksReason))
	}
}
