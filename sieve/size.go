package sieve

import (
	"context"

	"golang.org/x/sys/unix"

	"sievefs/internal/store"
)

// On GlusterFS the answer to a read, even an outsider's, can put an older size back into the client's cache.
// So a file that seems to end before bytes that this mount has delivered is asked about again.

func (f *File) seemsCut(size int64) bool { return f.Store.CachesBlindly && size < f.delivered.Load() }

// freshStat returns the server's attributes. The caller has the turn.
func (f *File) freshStat() (unix.Statx_t, error) {
	st, err := f.Store.Stat(store.Fresh)
	if err != nil || !f.seemsCut(int64(st.Size)) {
		return st, err
	}
	const tries = 3 // the stale answer can come again, while a truncate on another node stays
	for try := 0; try < tries && err == nil && f.seemsCut(int64(st.Size)); try++ {
		if err = f.syncStore(true); err == nil { // its answer replaces the cached one
			st, err = f.Store.Stat(store.Fresh)
		}
	}
	if err == nil {
		f.delivered.Store(min(f.delivered.Load(), int64(st.Size)))
	}
	return st, err
}

// confirmSize returns the true size of a backing file that seems to have the given one.
// It does not wait behind a flush that is waiting for someone's lock.
func (f *File) confirmSize(size int64) int64 {
	if !f.seemsCut(size) {
		return size
	}
	impatient, cancel := context.WithCancel(context.Background())
	cancel()
	_ = f.inTurn(impatient, func() error { // without an answer, what was delivered stands
		_, err := f.freshStat()
		return err
	})
	return max(size, f.delivered.Load())
}
