package lockmgr

import (
	"context"
	"math"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"sievefs/internal/extent"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/internal/store"
	"sievefs/internal/storetest"
)

func TestMain(m *testing.M) { storetest.Main(m) }

func mount(t *testing.T, path string, flags int) *Locks {
	return New(storetest.Open(t, path, flags, options.Defaults()), &stats.Set{})
}

func twoMounts(t *testing.T) (a, b *Locks) {
	path := storetest.Path(t, nil)
	return mount(t, path, unix.O_RDWR), mount(t, path, unix.O_RDWR)
}

// seenBy returns the lock that another mount finds on the store at offset.
func seenBy(t require.TestingT, other *Locks, offset int64) store.LockMode {
	_, mode, err := other.mirror.TestLock(extent.At(offset, 1), store.WriteLock)
	require.NoError(t, err)
	return mode
}

func canceled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// Other nodes may run other versions, so these numbers can never change.
func TestTheLayoutOfTheLockBytesIsFixed(t *testing.T) {
	require.Equal(t, extent.Range{Start: 0x3fff_ffff_c000_0000, End: 0x4000_0000_0000_0000}, slots)
	require.Equal(t, extent.Range{Start: 0x4000_0000_0000_0010, End: 0x4000_0000_0000_0020}, shadow(extent.Range{Start: 16, End: 32}))
	require.Equal(t, extent.Range{Start: 0x4000_0000_0000_0000, End: math.MaxInt64}, shadow(extent.All))
	require.Equal(t, extent.Range{Start: 0, End: slots.Start}, clamp(extent.All))
	require.Equal(t, extent.At(slots.Start-1, 1), clamp(extent.At(math.MaxInt64-9, 1)))
}

func TestTheStoreSeesTheUnionOfTheOwnersLocks(t *testing.T) {
	const size, owners = 12, 3
	a, b := twoMounts(t)
	rapid.Check(t, func(t *rapid.T) {
		defer a.Close()
		var model [owners][size]store.LockMode
		strongest := func(at int64, except int) (mode store.LockMode) {
			for o := range owners {
				if o != except {
					mode = max(mode, model[o][at])
				}
			}
			return mode
		}
		for range 30 {
			who, start := rapid.IntRange(0, owners-1).Draw(t, "owner"), rapid.Int64Range(0, size-1).Draw(t, "start")
			r := extent.Range{Start: start, End: rapid.Int64Range(start+1, size).Draw(t, "end")}
			mode, free := store.LockMode(rapid.IntRange(0, 2).Draw(t, "mode")), true
			for at := r.Start; at < r.End; at++ {
				other := strongest(at, who)
				free = free && (min(mode, other) == store.Unlocked || max(mode, other) == store.ReadLock)
			}
			err := a.Set(context.Background(), Lock{Range: r, Mode: mode, Owner: uint64(who)}, false)
			require.Equal(t, free, err == nil, "%v", err)
			for at := range int64(size) {
				if free && r.Contains(extent.At(at, 1)) {
					model[who][at] = mode
				}
				require.Equal(t, strongest(at, -1), seenBy(t, b, at), "byte %d", at)
			}
		}
	})
}

func TestARefusedLockLeavesNoPartBehind(t *testing.T) {
	a, b := twoMounts(t)
	require.NoError(t, a.Set(t.Context(), Lock{Range: extent.At(4, 1), Mode: store.WriteLock}, false))
	require.NoError(t, b.Set(t.Context(), Lock{Range: extent.At(8, 1), Mode: store.WriteLock}, false))
	require.ErrorIs(t, a.Set(t.Context(), Lock{Range: extent.At(0, 10), Mode: store.WriteLock}, false), syscall.EAGAIN)
	require.Equal(t, store.Unlocked, seenBy(t, b, 0))
	require.Equal(t, store.WriteLock, seenBy(t, b, 4))
}

func TestAFlushNeverWaitsForItsOwnProgram(t *testing.T) {
	a, b := twoMounts(t)
	a.file.FlockIsRange = true
	require.NoError(t, a.Set(t.Context(), Lock{Range: extent.All, Mode: store.WriteLock, Owner: 1}, false))
	require.NoError(t, a.Set(t.Context(), Lock{Flock: true, Mode: store.WriteLock, Owner: 2}, false))
	lease, err := a.LeaseGaps(canceled(), extent.At(0, 10))
	require.NoError(t, err)
	lease.Release()
	require.Equal(t, store.WriteLock, seenBy(t, b, 5))
	require.Equal(t, store.Unlocked, seenBy(t, b, shadowBase+5))
}

func TestExactWritersShareALeaseThatKeepsGapsFromBeingRewritten(t *testing.T) {
	a, b := twoMounts(t)
	r := extent.At(0, 10)
	first, err := a.Lease(canceled(), r, store.ReadLock)
	require.NoError(t, err)
	second, err := b.Lease(canceled(), r, store.ReadLock)
	require.NoError(t, err)
	second.Release()
	_, err = b.LeaseGaps(canceled(), r)
	require.ErrorIs(t, err, syscall.EINTR)
	first.Release()
	_, err = b.LeaseGaps(canceled(), r)
	require.NoError(t, err)
}

func TestGapsUnderAnOutsidersLockAreNotLeased(t *testing.T) {
	for name, outsiders := range map[string]extent.Range{"one byte": extent.At(5, 1), "whole file": extent.All} {
		t.Run(name, func(t *testing.T) {
			a, outsider := twoMounts(t)
			require.NoError(t, outsider.mirror.SetLock(outsiders, store.WriteLock))
			_, err := a.LeaseGaps(t.Context(), extent.At(0, 10))
			require.ErrorIs(t, err, ErrContended)
			require.Empty(t, a.held)
		})
	}
}

func TestAnExclusiveMountWritesAlone(t *testing.T) {
	for _, exclusive := range [][2]bool{{true, false}, {false, true}, {true, true}} {
		a, b := twoMounts(t)
		require.NoError(t, a.BeginWriting(t.Context(), exclusive[0], true))
		require.NoError(t, a.Set(t.Context(), Lock{Range: extent.All, Mode: store.WriteLock}, false), "must not look like an outsider's")
		require.True(t, b.PeerWriting())
		require.ErrorIs(t, b.BeginWriting(t.Context(), exclusive[1], false), syscall.EBUSY)
		a.EndWriting()
		require.False(t, b.PeerWriting())
		require.NoError(t, b.BeginWriting(t.Context(), exclusive[1], false))
	}
}

func TestAStandingLockEndsByItselfAndIsNotTakenBesideAPeer(t *testing.T) {
	a, b := twoMounts(t)
	require.NoError(t, a.BeginWriting(t.Context(), false, true))
	require.NoError(t, b.BeginWriting(t.Context(), false, false))
	lease, err := b.Lease(t.Context(), extent.At(0, 1), store.WriteLock)
	require.NoError(t, err)
	lease.Release()
	for range 3 {
		lease, err := a.Lease(t.Context(), extent.At(0, 1), store.ReadLock)
		require.NoError(t, err)
		lease.Release()
	}
	require.Equal(t, store.Unlocked, seenBy(t, b, shadowBase))
	require.True(t, b.PeerWriting())
}

func TestLocksSurviveTheMoveToAWritableDescriptor(t *testing.T) {
	path := storetest.Path(t, nil)
	a, b := mount(t, path, unix.O_RDONLY), mount(t, path, unix.O_RDWR)
	lock := Lock{Range: extent.At(0, 10), Mode: store.ReadLock}
	require.NoError(t, a.Set(t.Context(), lock, false))
	fd, err := unix.Open(path, unix.O_RDWR, 0)
	require.NoError(t, err)
	a.file.Adopt(fd, unix.O_RDWR)
	require.NoError(t, a.Set(t.Context(), Lock{Range: extent.At(0, 5), Mode: store.WriteLock}, false))
	require.Equal(t, []store.LockMode{store.WriteLock, store.ReadLock}, []store.LockMode{seenBy(t, b, 0), seenBy(t, b, 9)})
	a.Drop(OwnedBy(0))
	require.Equal(t, store.Unlocked, seenBy(t, b, 9))
}

func TestForgottenLocksAreSetAgainAfterDoubt(t *testing.T) {
	a, b := twoMounts(t)
	require.NoError(t, a.Set(t.Context(), Lock{Range: extent.At(0, 10), Mode: store.WriteLock}, false))
	require.NoError(t, a.mirror.SetLock(extent.All, store.Unlocked))
	a.Doubt()
	_, err := a.Lease(t.Context(), extent.At(100, 1), store.ReadLock)
	require.NoError(t, err)
	require.Equal(t, store.WriteLock, seenBy(t, b, 5))
}

func TestALeaseIsDoubtfulForGoodAfterAPause(t *testing.T) {
	a, _ := twoMounts(t)
	a.file.ForgetsLocks = true
	lease, err := a.Lease(t.Context(), extent.All, store.WriteLock)
	require.NoError(t, err)
	lease.began = lease.began.Add(-time.Minute)
	require.ErrorIs(t, lease.Check(), ErrDoubtful)
	require.ErrorIs(t, lease.Check(), ErrDoubtful)
}

func TestWaitingInACircleIsADeadlock(t *testing.T) {
	a, _ := twoMounts(t)
	lock := func(owner uint64, offset int64) Lock {
		return Lock{Range: extent.At(offset, 1), Mode: store.WriteLock, Owner: owner}
	}
	require.NoError(t, a.Set(t.Context(), lock(1, 1), false))
	require.NoError(t, a.Set(t.Context(), lock(2, 2), false))
	results := make(chan error)
	for _, owner := range []uint64{1, 2} {
		go func() {
			err := a.Set(t.Context(), lock(owner, 3-int64(owner)), true)
			results <- err
			a.Drop(OwnedBy(owner))
		}()
	}
	require.ErrorIs(t, <-results, syscall.EDEADLK)
	require.NoError(t, <-results)
}
