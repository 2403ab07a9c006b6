package sieve

import (
	"context"
	"errors"
	"syscall"
	"time"

	"sievefs/internal/store"
	"sievefs/lockmgr"
)

// persist repeats a change to the store for as long as its failure looks passing.
func (f *File) persist(change func(attempt int) error) error {
	const (
		quickTries = 3
		quickPause = 20 * time.Millisecond
		// serverRestart is longer than GlusterFS takes to reconnect to a server that has come back.
		serverRestart = 15 * time.Second
		restartPause  = 200 * time.Millisecond
	)
	began := time.Now()
	for attempt := 0; ; attempt++ {
		err := change(attempt)
		switch {
		case errors.Is(err, errUnrepeatable):
			f.Locks.Doubt()
			return err
		case errors.Is(err, lockmgr.ErrDoubtful), errors.Is(err, errShortRead): // the last attempt meets neither
		case store.Disconnected(err) && time.Since(began) < serverRestart:
			time.Sleep(restartPause)
		case f.Store.Dead(err) && attempt == 0:
		case errors.Is(err, syscall.ENOLCK) && attempt < quickTries:
			time.Sleep(quickPause)
		default:
			return err
		}
		if f.Store.Dead(err) {
			f.reconnect()
		}
		f.Locks.Doubt()
	}
}

// reconnect needs the turn, so that no batch is left without its lock.
func (f *File) reconnect() {
	f.LookUp() // or GlusterFS would ask for the attributes that an open needs through a dead descriptor
	f.Store.Reconnect()
	f.Locks.Doubt()
}

// Reviving repeats call once, on new descriptors, if it finds the old ones dead. The caller must not have the turn.
func (f *File) Reviving(ctx context.Context, call func() error) error {
	err := call()
	if !f.Store.Dead(err) {
		return err
	}
	if f.inTurn(ctx, func() error { f.reconnect(); return nil }) != nil {
		return err
	}
	return call()
}
