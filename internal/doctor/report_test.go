package doctor

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/internal/options"
	"sievefs/internal/store"
)

func TestVerdictAndAdviceFollowTheFindings(t *testing.T) {
	slow := Speed{SmallWrite: 60 * time.Microsecond}
	for _, c := range []struct {
		fsType, mountOptions string
		speed                Speed
		want                 []string
	}{
		{"ext4", "", slow, []string{"will not help: the filesystem is local"}},
		{"fuse.glusterfs", "", slow, []string{"will be rewritten", "should speed up", "client.strict-locks", "quick-read", "stat-prefetch"}},
		{"nfs4", "", Speed{SmallWrite: time.Microsecond}, []string{"will not help with speed"}},
		{"nfs", "rw,nolock", slow, []string{"will not be rewritten", "without nolock"}},
		{"fuse.sshfs", "", slow, []string{"will help little", "--locks trust", "--mode exclusive"}},
		{"lustre", "flock", Speed{SmallWrite: time.Millisecond, LockErr: unix.ENOSYS}, []string{"will not be rewritten", "--locks none"}},
		{"lustre", "flock", Speed{SmallWrite: time.Millisecond, DirectErr: unix.EINVAL}, []string{"cannot be read with O_DIRECT"}},
	} {
		f := Findings{Options: options.Defaults(), Profile: store.Classify(c.fsType, c.mountOptions, options.LocksAuto), Speed: c.speed, CPUs: 2}
		for _, want := range c.want {
			require.Contains(t, strings.Join(f.Report(1000), "\n"), want, c.fsType)
		}
	}
}
