package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sievefs/internal/options"
)

func TestGapsAreRewrittenOnlyWhereLocksReachEveryWriter(t *testing.T) {
	usual := options.Defaults()
	with := func(change func(*options.Options)) options.Options {
		o := usual
		change(&o)
		return o
	}
	always := with(func(o *options.Options) { o.SieveWrites = options.SieveAlways })
	for _, c := range []struct {
		fsType, mountOptions string
		opts                 options.Options
		want                 bool
	}{
		{"fuse.glusterfs", "rw", usual, true},
		{"nfs", "rw,vers=3,local_lock=none", usual, true},
		{"nfs4", "rw,local_lock=flock", usual, true},
		{"nfs", "rw,nolock,local_lock=all", always, false},
		{"nfs4", "rw,local_lock=posix", always, false},
		{"lustre", "rw,flock", usual, true},
		{"lustre", "rw,localflock", always, false},
		{"lustre", "rw,noflock", always, false},
		{"lustre", "rw", always, false},
		{"fuse.sshfs", "rw", always, false},
		{"somefs", "rw", always, false},
		{"ext4", "rw", usual, false},
		{"ext4", "rw", always, true},
		{"fuse.sshfs", "rw", with(func(o *options.Options) { o.Locks = options.LocksTrust }), true},
		{"fuse.sshfs", "rw", with(func(o *options.Options) { o.Mode = options.ModeExclusive }), true},
		{"fuse.glusterfs", "rw", with(func(o *options.Options) { o.Locks = options.LocksNone }), false},
		{"fuse.glusterfs", "rw", with(func(o *options.Options) { o.SieveWrites = options.SieveNever }), false},
	} {
		got, reason := Classify(c.fsType, c.mountOptions, c.opts.Locks).RewritesGaps(c.opts)
		require.Equal(t, c.want, got, "%s %s: %s", c.fsType, c.mountOptions, reason)
	}
}

func TestCostsFollowTheStoreButNotOneStall(t *testing.T) {
	c := NewCosts(true)
	for range 40 {
		c.ObserveSmallWrites(100, 6400, 100*time.Millisecond)
		c.ObserveTransfers(1, 1e6, 10*time.Millisecond)
	}
	require.InEpsilon(t, 100_000, c.BytesPerWrite(), 0.01)
	c.ObserveSmallWrites(100, 6400, time.Hour)
	require.Less(t, c.WriteCall(), 2*time.Millisecond)
}
