package faults

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// Lustre answers so when it is mounted with noflock.
func TestStoreWithoutLocksGetsExactExtentsAndOneLogLine(t *testing.T) {
	for _, locks := range []string{"auto", "trust"} {
		t.Run(locks, func(t *testing.T) {
			s := newStore(t)
			s.inject(t, Fault{Calls: []Call{callLock, callUnlock, callTest}, Errno: unix.ENOSYS})
			m := s.mount("--locks", locks, "--sieve-writes", "always")
			m.AllowLog(`the store has no locks`)
			for _, name := range []string{"a", "b", "c"} {
				want := strided.Apply(s.create(name, oldSize))
				require.NoError(t, strided.WriteFile(m.Path(name)))
				rig.RequireFile(t, s.path(name), want)
			}
			require.Zero(t, m.Stats().GapBytesWritten)
			require.False(t, m.Stats().Store.RewritesGaps)
			require.Equal(t, 1, strings.Count(m.Log(), m.Stats().Store.Reason))
			require.LessOrEqual(t, strings.Count(m.Log(), `"level":"warn"`), 1)

			// Programs on this node still exclude each other.
			first, second := rig.Open(t, m.Path("a"), os.O_RDWR), rig.Open(t, m.Path("a"), os.O_RDWR)
			require.NoError(t, unix.FcntlFlock(first.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
			require.ErrorIs(t, unix.FcntlFlock(second.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}), unix.EAGAIN)
		})
	}
}
