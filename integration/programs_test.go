package integration

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

func TestPosixSuitePasses(t *testing.T) {
	suite := maps.Clone(posixtest.All)
	// This one expects a process to conflict with its own fcntl lock, and fails on ext4 too.
	delete(suite, "FcntlFlockLocksFile")
	// OpenSymlinkRace follows a link to /etc/passwd. Let it find a file of ours there.
	standIn := rig.TempDir(t) + "/passwd"
	require.NoError(t, os.WriteFile(standIn, []byte("root:x:0:0::/root:/bin/sh\n"), 0o644))
	require.NoError(t, unix.Mount(standIn, "/etc/passwd", "", unix.MS_BIND, ""))
	defer func() { require.NoError(t, unix.Unmount("/etc/passwd", unix.MNT_DETACH)) }()

	rig.EachMode(t, func(t *testing.T, mode string) {
		for _, name := range slices.Sorted(maps.Keys(suite)) {
			skipped := false
			t.Run(name, func(t *testing.T) {
				defer func() { skipped = t.Skipped() }()
				newStore := rig.TempDir
				if name == "XAttrLarge" { // more than ext4 holds
					newStore = tmpfsDir
				}
				suite[name](t, rig.Mount(t, newStore(t), "--mode", mode, "--sieve-writes", "always").Dir)
			})
			require.False(t, skipped, "%s found something unsupported", name)
		}
	})
}

func TestCopyingToolsPreserveATree(t *testing.T) {
	const describe = `find . -mindepth 1 -printf '%p %y %m %U:%G %T@ %l\n' | sort
		find . -type f -printf '%p %n\n' -exec cksum {} + | sort
		getfattr --dump d/small`
	source := rig.TempDir(t)
	rig.Shell(t, source, `mkdir -p d/e empty
		echo small >d/small; seq 300000 >d/e/large; touch zero
		truncate -s 5M sparse; echo tail >>sparse
		ln d/small hard; ln -s d/small soft; mkfifo fifo
		setfattr -n user.k -v v d/small; chown 7:8 d/e/large; chmod 4750 d/e/large; chmod 444 d/small
		find . -exec touch -h -d '2001-02-03 04:05:06.789' {} +`)
	want := rig.Shell(t, source, describe)

	tools := map[string]string{
		"cp":            `cp -a "$1/." .`,
		"tar":           `tar -C "$1" --format=posix --xattrs --sparse -c . | tar --xattrs -x`,
		"rsync":         `rsync -aHXS "$1/" .`,
		"rsync-inplace": `mkdir -p d/e; seq 2 400000 >d/e/large; rsync -aHX --inplace --no-whole-file "$1/" .`,
	}
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for name, script := range tools {
			t.Run(name, func(t *testing.T) {
				require.NoError(t, os.Mkdir(m.Path(name), 0o755))
				rig.Shell(t, m.Path(name), script, source)
				require.Equal(t, want, rig.Shell(t, m.BackingPath(name), describe))
				require.Equal(t, want, rig.Shell(t, m.Path(name), describe))
			})
		}
	})
}

func TestGitWorks(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		status := rig.Shell(t, m.Dir, `export GIT_CONFIG_GLOBAL=/dev/null
			git init -q origin; cd origin
			git config user.name Test; git config user.email test@example.com
			for i in 1 2 3; do seq "$i" 20000 | split -l 1000; git add .; git commit -qm "$i"; done
			git gc -q; git checkout -q HEAD~2; git status --porcelain
			git clone -q . ../clone; git -C ../clone status --porcelain`)
		require.Empty(t, status)
		rig.Shell(t, m.BackingPath("clone"), `git fsck --strict; seq 20000 | cmp - <(cat x*)`)
	})
}

func TestGoBuildsAProgramThatRunsFromTheMount(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		source := `package main; import "fmt"; func main() { fmt.Println("built") }`
		require.NoError(t, os.WriteFile(m.Path("main.go"), []byte(source), 0o644))
		require.Equal(t, "built\n", rig.Shell(t, m.Dir, `CGO_ENABLED=0 GOTMPDIR=$PWD go build -o program main.go; ./program`))
		require.Equal(t, "built\n", rig.Run(t, m.BackingPath("program")))
	})
}

func TestFioVerifiesItsWrites(t *testing.T) {
	jobs := map[string]string{
		"random":  "--rw=randwrite --bsrange=64-8192 --bs_unaligned",
		"small":   "--rw=randwrite --bs=64 --io_size=256k",
		"strided": "--rw=write:192 --bs=64 --io_size=256k",
		"mapped":  "--rw=randwrite --bs=4k --ioengine=mmap",
		"direct":  "--rw=randwrite --bs=4k --ioengine=libaio --iodepth=8 --direct=1 --io_size=1m",
	}
	// fio replaces a file that is shorter than --size, even when it is only to verify it.
	const fio = `truncate -s 4M "$1"; fio --name="$1" --filename="$1" --size=4m --verify=crc32c --verify_state_save=0 $2`
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for name, job := range jobs {
			t.Run(name, func(t *testing.T) {
				require.Contains(t, rig.Shell(t, m.Dir, fio, name, job), "READ:")
				require.Contains(t, rig.Shell(t, m.Backing, fio+" --verify_only", name, job), "READ:")
			})
		}
	}, "--memory", "2MiB")
}

func TestSQLiteWithSeveralWritersStaysIntact(t *testing.T) {
	const write = `sqlite3 db "PRAGMA journal_mode=$1; CREATE TABLE t(writer, payload); CREATE INDEX i ON t(payload)"
		for writer in 1 2 3; do
			for _ in $(seq 30); do echo "INSERT INTO t VALUES($writer, randomblob(3000));"; done |
				sqlite3 -bail -cmd '.timeout 60000' db &
			writers+=($!)
		done
		for writer in "${writers[@]}"; do wait "$writer"; done`
	for _, journal := range []string{"wal", "delete"} {
		t.Run(journal, func(t *testing.T) {
			onEachMount(t, func(t *testing.T, m *rig.Daemon) {
				require.Equal(t, journal+"\n", rig.Shell(t, m.Dir, write, journal))
				for _, db := range []string{m.Path("db"), m.BackingPath("db")} {
					require.Equal(t, "ok\n90\n", rig.Run(t, "sqlite3", db, "PRAGMA integrity_check; SELECT count(*) FROM t"))
				}
			})
		})
	}
}

// stressors are those of stress-ng's filesystem, I/O and mapping classes that work on files in the
// directory they are given. The others exercise /proc, mounts, or every filesystem of the machine.
var stressors = [][]string{
	{"access", "chdir", "chmod", "chown", "dentry", "dir", "dirdeep", "dirmany", "filename", "link", "mknod", "rename", "symlink", "touch", "utime", "xattr"},
	{"aio", "copy-file", "fallocate", "fpunch", "fsize", "hdd", "mmap", "msync", "readahead", "revio", "seek", "sync-file"},
	{"dnotify", "fcntl", "flock", "inotify", "lease", "locka", "lockf", "lockofd"},
}

func TestStressNgRunsClean(t *testing.T) {
	const sizes = `--chdir-dirs 64 --dentries 128 --dir-dirs 128 --dirdeep-inodes 200 --dirmany-bytes 100 --mmap-file --mmap-bytes 1M
		--copy-file-bytes 128M --fallocate-bytes 4M --hdd-bytes 4M --msync-bytes 1M --readahead-bytes 4M --revio-bytes 4M
		--seek-size 4M --sync-file-bytes 4M`
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for _, group := range stressors {
			args := append(strings.Fields(sizes), "--verify", "--timeout", "1s", "--temp-path", m.Dir)
			for _, name := range group {
				args = append(args, "--"+name, "1")
			}
			output, err := rig.Command(t, "stress-ng", args...).CombinedOutput()
			require.NoError(t, err, "%s", output)
			require.Contains(t, string(output), " successful run completed")
			require.NotRegexp(t, `fail:|error:|skipp`, string(output))
		}
	}, "--memory", "16MiB", "--max-age", "100ms")
}
