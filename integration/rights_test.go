package integration

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

// rightsCase is something that user 1000, of group 1000 and also of group 2000, tries in a
// directory that root has prepared.
type rightsCase struct {
	name, prepare, attempt string
	allowed                bool
}

var rightsCases = []rightsCase{
	{"read a private file", "echo x >f; chmod 600 f", "cat f", false},
	{"write a read-only file", "echo x >f", "echo y >>f", false},
	{"truncate a read-only file", "echo x >f", "truncate -s0 f", false},
	{"enter a private directory", "mkdir -m700 d; echo x >d/f", "cat d/f", false},
	{"list a search-only directory", "mkdir -m711 d", "ls d", false},
	{"read in a search-only directory", "mkdir -m711 d; echo x >d/f", "cat d/f", true},
	{"run an execute-only program", "install -m711 /bin/true p", "./p", true},
	{"create in a read-only directory", "mkdir d", "touch d/f", false},
	{"remove another's file from a sticky directory", "mkdir -m1777 d; touch d/f", "rm -f d/f", false},
	{"change another's mode", "touch f; chmod 666 f", "chmod 777 f", false},
	{"give a file away", "", "touch f; chown 0 f", false},
	{"set another's times", "touch f; chmod 666 f", "touch -d 2001-01-01 f", false},
	{"touch another's writable file", "touch f; chmod 666 f", "touch f", true},
	{"write another's writable file", "echo old >f; chmod 666 f", "echo new >f; echo more >>f", true},
	{"set an attribute on a read-only file", "touch f", "setfattr -n user.k -v v f", false},
	{"list trusted attributes", "touch f; setfattr -n trusted.k -v v f", "getfattr -m- f", true},
	{"make a device", "", "mknod null c 1 3", false},

	{"write by a supplementary group", "touch f; chown 0:2000 f; chmod 660 f", "echo x >f", true},
	{"create by a supplementary group", "mkdir -m770 d; chgrp 2000 d", "echo x >d/f; mkdir d/d", true},
	{"write by a foreign group", "touch f; chown 0:3000 f; chmod 660 f", "echo x >f", false},
	{"change to a supplementary group", "", "touch f; chgrp 2000 f", true},
	{"change to a foreign group", "", "touch f; chgrp 3000 f", false},

	{"write by an ACL", "touch f; chmod 600 f; setfacl -m u:1000:rw f", "echo x >f; cat f", true},
	{"read against an ACL", "echo x >f; setfacl -m u:1000:- f", "cat f", false},
	{"write against an ACL's mask", "touch f; setfacl -m g:2000:rw,m::r f", "echo x >f", false},
	{"set an ACL and change the mode", "", "touch f; setfacl -m u:7:rwx f; chmod g-w f; getfacl -n f", true},
	{"set an ACL on a set-gid file of a foreign group", "install -m2755 -o1000 -g3000 /dev/null f", "setfacl -m u:7:r f", true},

	{"create under a umask", "", "umask 027; " + createEachKind, true},
	{"create under no umask", "", "umask 0; " + createEachKind, true},
	{"create in a set-gid directory", "chgrp 3000 .; chmod g+s .", createEachKind, true},
	{"create under a default ACL", "setfacl -dm u:7:rwx,g::rwx,o::- .", "umask 077; " + createEachKind, true},

	{"write a write-only file", "echo 0123456789 >f; chmod 622 f", "dd if=/dev/zero of=f bs=1 seek=3 count=2 conv=notrunc status=none", true},
	{"write a file created read-only", "", "umask 222; " + patchTwoBytes + " 3>f", true},
	{"write a file after revoking one's own right", "", "exec 3>f; chmod 0 f; " + patchTwoBytes, true},

	{"write a set-id file", setIDFile, "echo x >>f", true},
	{"overwrite part of a set-id file", setIDFile, "echo x 1<>f", true},
	{"truncate a set-id file", setIDFile, "truncate -s1 f", true},
	{"open a set-id file with O_TRUNC", setIDFile, ": >f", true},
	{"allocate in a set-id file", setIDFile, "fallocate -l 9000 f", true},
	{"change the group of a set-id file", setIDFile + "; chown 1000 f; chmod 6777 f", "chgrp 2000 f", true},
	{"make a file set-id between writing and closing", "", "exec 3>f; echo x >&3; chmod 4755 f", true},
	{"write a file with capabilities", "echo old >f; chmod 666 f; setcap cap_net_raw=p f", "echo x 1<>f", true},
}

const (
	createEachKind = "echo x >f; mkdir d; mkfifo p; ln -s f s; ln f h"
	setIDFile      = "echo content >f; chmod 6777 f"
	// patchTwoBytes writes through descriptor 3, leaving a gap.
	patchTwoBytes = `perl -e 'open F, ">&=3"; for (2, 6) { sysseek F, $_, 0; syswrite F, "x" or die $! } close F or die $!'`

	// describeRights prints all that an attempt may have changed, but for times.
	describeRights = `find . -printf '%p %y %m %U:%G %n\n' | sort
		find . ! -type l | sort | xargs getfattr --dump --match=- --encoding=hex
		find . -type f | sort | xargs -r cksum`
)

// try prepares the case in a new directory on the store, and makes the attempt in view, which is
// the same directory as the user sees it. It returns what the user saw, and what became of the files.
func (c rightsCase) try(t *testing.T, store, view string) (seen, files string) {
	t.Helper()
	require.NoError(t, os.Mkdir(store, 0o777))
	rig.Shell(t, store, "umask 022; chmod 777 .; "+c.prepare)

	user := rig.Command(t, "setpriv", "--reuid=1000", "--regid=1000", "--groups=2000", "sh", "-ec", c.attempt)
	user.Dir = view
	output, err := user.CombinedOutput()
	require.Equal(t, c.allowed, err == nil, "%s: %v\n%s", view, err, output)
	return string(output), rig.Shell(t, store, describeRights)
}

func TestAnotherUserHasTheSameRightsAsOnTheStore(t *testing.T) {
	var mounts []*rig.Daemon
	for _, mode := range rig.Modes {
		mounts = append(mounts, rig.Mount(t, "", "--mode", mode, "--allow-other", "--sieve-writes", "always"))
	}
	for _, c := range rightsCases {
		t.Run(c.name, func(t *testing.T) {
			plain := rig.TempDir(t) + "/plain"
			wantSeen, wantFiles := c.try(t, plain, plain)
			for i, m := range mounts {
				t.Run(rig.Modes[i], func(t *testing.T) {
					seen, files := c.try(t, m.BackingPath(c.name), m.Path(c.name))
					require.Equal(t, wantSeen, seen)
					require.Equal(t, wantFiles, files, "on the store")
					require.Equal(t, wantFiles, rig.Shell(t, m.Path(c.name), describeRights), "through the mount")
				})
			}
		})
	}
}

func TestOtherUsersAreKeptOutByDefault(t *testing.T) {
	m := rig.Mount(t, "")
	storeFile(t, m, "public", 10)
	output, err := rig.Command(t, "setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", "cat", m.Path("public")).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "Permission denied")
}

func TestADaemonBoundByFileModesWritesFilesThatItCannotRead(t *testing.T) {
	rig.EachMode(t, func(t *testing.T, mode string) {
		m := rig.Start(t, rig.Config{
			Flags:   []string{"--mode", mode, "--sieve-writes", "always"},
			Wrapper: []string{"setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"},
		})
		old := storeFile(t, m, "write-only", 50_000)
		require.NoError(t, os.Chmod(m.BackingPath("write-only"), 0o200))
		require.NoError(t, sampleRecords.WriteFile(m.Path("write-only")))
		rig.RequireFile(t, m.BackingPath("write-only"), sampleRecords.Apply(old))

		for name, perm := range map[string]os.FileMode{"created read-only": 0o444, "created write-only": 0o200} {
			f, err := os.OpenFile(m.Path(name), os.O_WRONLY|os.O_CREATE, perm)
			require.NoError(t, err)
			require.NoError(t, sampleRecords.Write(f))
			require.NoError(t, f.Close())
			rig.RequireFile(t, m.BackingPath(name), sampleRecords.Apply(nil))
			require.EqualValues(t, unix.S_IFREG|perm, freshStat(t, m.BackingPath(name)).Mode)
		}
	})
}

func TestADirectorySwappedForASymlinkLeadsNowhereOutside(t *testing.T) {
	const describe = `find . -printf '%p %y %m %U %n %s %T@ %C@\n' | sort`
	rig.EachMode(t, func(t *testing.T, mode string) {
		m := rig.Start(t, rig.Config{Flags: []string{"--mode", mode}, Wrapper: []string{"prlimit", "--nofile=256"}})
		outside := rig.TempDir(t)
		rig.Shell(t, outside, "echo outside >f; mkdir sub")
		before := rig.Shell(t, outside, describe)
		rig.Shell(t, m.Backing, "mkdir -p d/sub many; echo inside >d/f; cd many; seq 500 | xargs touch")

		// Calls start from this descriptor. Given a path, the kernel itself would follow the link.
		dir := fdOf(rig.Open(t, m.Path("d"), unix.O_PATH))
		require.NoError(t, unix.Faccessat(dir, "f", unix.R_OK, 0))
		rig.Shell(t, m.Backing, `mv d moved; ln -s "$1" d`, outside)
		rig.Run(t, "ls", "-l", m.Path("many")) // makes the daemon give up its descriptor for d

		// Each call may act on the moved directory, or fail.
		for _, name := range []string{"f", "new"} {
			if fd, err := unix.Openat(dir, name, unix.O_RDWR|unix.O_CREAT, 0o644); err == nil {
				f := os.NewFile(uintptr(fd), name)
				content, err := preadUpTo(f, 0, 100)
				require.NoError(t, err)
				require.NotContains(t, string(content), "outside")
				mustWriteAt(t, f, []byte("changed"), 0)
				require.NoError(t, f.Close())
			}
		}
		_ = unix.Fchmodat(dir, "f", 0o777, 0)
		_ = unix.Fchownat(dir, ".", 1000, 1000, 0)
		_ = unix.Mkdirat(dir, "sub/new", 0o755)
		_ = unix.Linkat(dir, "f", dir, "link", 0)
		_ = unix.Renameat(dir, "sub", dir, "renamed")
		_ = unix.Unlinkat(dir, "f", 0)
		require.Equal(t, before, rig.Shell(t, outside, describe))
	})
}

func TestChangingASymlinkLeavesItsTargetAlone(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		target := rig.TempDir(t)
		before := freshStat(t, target)
		rig.Shell(t, m.Dir, `ln -s "$1" s; chown -h 7:7 s; touch -h -d @1000 s; setfattr -h -n trusted.k -v v s; ln -P s hard`, target)
		require.Equal(t, before, freshStat(t, target))
		link := freshStat(t, m.BackingPath("hard"))
		require.Equal(t, []int64{7, 1000}, []int64{int64(link.Uid), link.Mtime.Sec})
	})
}
