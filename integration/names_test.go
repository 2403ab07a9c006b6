package integration

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

func TestDataFollowsARenamedFile(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		require.NoError(t, os.Mkdir(m.Path("d"), 0o755))
		f, want := dirtyFile(t, m.Path("old"))
		require.NoError(t, os.Rename(m.Path("old"), m.Path("d/new")))
		require.NoError(t, os.Rename(m.Path("d"), m.Path("e")))
		require.NoError(t, os.WriteFile(m.Path("old"), []byte("another file"), 0o644))
		require.NoError(t, f.Close())
		requireOnBothSides(t, m, "e/new", want)
		requireOnBothSides(t, m, "old", []byte("another file"))
	})
}

func TestAFileThatLosesItsNameKeepsItsDataToItself(t *testing.T) {
	removals := map[string]func(t *testing.T, path string){
		"unlinked": func(t *testing.T, path string) {
			require.NoError(t, os.Remove(path))
			require.NoError(t, os.WriteFile(path, []byte("successor"), 0o644))
		},
		"replaced": func(t *testing.T, path string) {
			require.NoError(t, os.WriteFile(path+".new", []byte("successor"), 0o644))
			require.NoError(t, os.Rename(path+".new", path))
		},
	}
	for name, remove := range removals {
		t.Run(name, func(t *testing.T) {
			onEachMount(t, func(t *testing.T, m *rig.Daemon) {
				f, want := dirtyFile(t, m.Path("f"))
				remove(t, m.Path("f"))

				more := rig.Records{Offset: 100, Size: 20, Stride: 700, Count: 200}
				require.NoError(t, more.Write(f))
				require.NoError(t, f.Sync())
				require.NoError(t, f.Chmod(0o600))
				requireOpenFile(t, f, more.Apply(want))
				require.NoError(t, f.Close())

				requireOnBothSides(t, m, "f", []byte("successor"))
				require.EqualValues(t, unix.S_IFREG|0o644, freshStat(t, m.BackingPath("f")).Mode)
				require.Equal(t, []string{"f"}, namesIn(t, m.Backing))
			})
		})
	}
}

func TestAFileThatIsReplacedByRenameCanAlwaysBeRead(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		content := storeFile(t, m, "f", 100)
		var replaced atomic.Bool
		var readers errgroup.Group
		for range 2 {
			readers.Go(func() error {
				for !replaced.Load() {
					_, statErr := os.Stat(m.Path("f"))
					got, readErr := os.ReadFile(m.Path("f"))
					if err := cmp.Or(statErr, readErr, rig.Compare(content, got)); err != nil {
						return err
					}
				}
				return nil
			})
		}
		defer replaced.Store(true)

		for range 500 {
			require.NoError(t, os.WriteFile(m.Path("new"), content, 0o644))
			require.NoError(t, os.Rename(m.Path("new"), m.Path("f")))
		}
		replaced.Store(true)
		require.NoError(t, readers.Wait())
	})
}

func TestHardLinksToADirtyFileHaveOneSizeAndContent(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		a, want := dirtyFile(t, m.Path("a"))
		require.NoError(t, os.Link(m.Path("a"), m.Path("b")))
		require.NoError(t, os.Link(m.BackingPath("a"), m.BackingPath("c"))) // one that the mount has to recognize
		for i, name := range []string{"b", "c"} {
			require.EqualValues(t, len(want), freshStat(t, m.Path(name)).Size)
			link := rig.Open(t, m.Path(name), os.O_RDWR)
			requireOpenFile(t, link, want)

			more := rig.Records{Offset: int64(len(want)) - 50, Size: 100, Count: 1, Seed: uint64(i)}
			require.NoError(t, more.Write(link))
			want = more.Apply(want)
			requireOpenFile(t, a, want)
			require.Equal(t, freshStat(t, m.Path("a")).Ino, freshStat(t, m.Path(name)).Ino)
		}
		require.NoError(t, a.Sync())
		rig.RequireFile(t, m.BackingPath("a"), want)
	})
}

func TestRenameHonoursItsFlags(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		rename := func(from, to string, flags uint) error {
			return unix.Renameat2(unix.AT_FDCWD, m.Path(from), unix.AT_FDCWD, m.Path(to), flags)
		}
		a, dirty := dirtyFile(t, m.Path("a"))
		clean := storeFile(t, m, "b", 100)

		require.ErrorIs(t, rename("a", "b", unix.RENAME_NOREPLACE), unix.EEXIST)
		require.ErrorIs(t, rename("a", "c", unix.RENAME_EXCHANGE), unix.ENOENT)
		require.NoError(t, rename("a", "b", unix.RENAME_EXCHANGE))
		require.NoError(t, rename("a", "c", unix.RENAME_NOREPLACE))
		require.NoError(t, a.Close())

		requireOnBothSides(t, m, "b", dirty)
		requireOnBothSides(t, m, "c", clean)
		require.Equal(t, []string{"b", "c"}, namesIn(t, m.Dir))
	})
}

func TestATemporaryFileHasNoNameUntilItIsLinked(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		f := rig.Open(t, m.Dir, os.O_RDWR|unix.O_TMPFILE)
		require.NoError(t, sampleRecords.Write(f))
		require.Empty(t, namesIn(t, m.Backing))

		byNumber := fmt.Sprintf("/proc/self/fd/%d", fdOf(f))
		require.NoError(t, unix.Linkat(unix.AT_FDCWD, byNumber, unix.AT_FDCWD, m.Path("f"), unix.AT_SYMLINK_FOLLOW))
		require.NoError(t, f.Close())
		requireOnBothSides(t, m, "f", sampleRecords.Apply(nil))
	})
}

func TestSpecialFilesAreCreatedOnTheStore(t *testing.T) {
	nodes := map[string]struct{ kind, major, minor uint32 }{
		"regular":   {kind: unix.S_IFREG},
		"fifo":      {kind: unix.S_IFIFO},
		"socket":    {kind: unix.S_IFSOCK},
		"character": {unix.S_IFCHR, 1, 3},
		"block":     {unix.S_IFBLK, 300, 70_000}, // too large for the old 16-bit encoding
	}
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for name, node := range nodes {
			require.NoError(t, unix.Mknod(m.Path(name), node.kind|0o600, int(unix.Mkdev(node.major, node.minor))))
			for _, path := range []string{m.Path(name), m.BackingPath(name)} {
				st := freshStat(t, path)
				require.Equal(t, []uint32{node.kind | 0o600, node.major, node.minor},
					[]uint32{uint32(st.Mode), st.Rdev_major, st.Rdev_minor}, path)
			}
		}
		require.Equal(t, "through\n", rig.Shell(t, m.Dir, "echo through >fifo & cat fifo"))
	})
}

func TestNamesAndLinkTargetsAreArbitraryBytes(t *testing.T) {
	names := []string{" ", "-o", "line\nbreak", "\xff\xfe", "\x1b[31m", "...", "naïve", strings.Repeat("n", 255)}
	target := "../" + strings.Repeat("\xfe/", 500)
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		for _, name := range names {
			require.NoError(t, os.Symlink(target, m.Path(name)))
			for _, path := range []string{m.Path(name), m.BackingPath(name)} {
				got, err := os.Readlink(path)
				require.NoError(t, err)
				require.Equal(t, target, got)
			}
		}
		require.ElementsMatch(t, names, namesIn(t, m.Dir))
	})
}

func TestTheStoresRefusalsReachTheCaller(t *testing.T) {
	onEachMount(t, func(t *testing.T, m *rig.Daemon) {
		rig.Shell(t, m.Backing, "mkdir -p full/d empty")
		require.ErrorIs(t, unix.Rmdir(m.Path("full")), unix.ENOTEMPTY)
		require.ErrorIs(t, unix.Rename(m.Path("empty"), m.Path("full")), unix.ENOTEMPTY)
		require.ErrorIs(t, unix.Mkdir(m.Path(strings.Repeat("n", 256)), 0o755), unix.ENAMETOOLONG)
		require.ErrorIs(t, unix.Unlink(m.Path("missing")), unix.ENOENT)
	})
}

func TestALongListingHasEveryNameOnce(t *testing.T) {
	backing := tmpfsDir(t)
	rig.Shell(t, backing, "seq -f 'a-name-of-some-length-%g' 5000 | xargs touch")
	rig.EachMode(t, func(t *testing.T, mode string) {
		require.Equal(t, namesIn(t, backing), namesIn(t, rig.Mount(t, backing, "--mode", mode).Dir))
	})
}

// namesIn returns a directory's names in order.
func namesIn(t *testing.T, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}
