package integration

import (
	"errors"
	"flag"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"sievefs/integration/rig"
)

// Every run tries the same sequences, unless -rapid.seed names others. Zero draws fresh ones.
func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

func TestTheMountMatchesAPlainDirectory(t *testing.T) {
	rig.EachMode(t, func(t *testing.T, mode string) {
		for _, policy := range []string{"always", "auto", "never"} {
			t.Run(policy, func(t *testing.T) {
				m := rig.Start(t, rig.Config{Binary: rig.RaceBinary(t), Lifetime: soakLifetime(t), Flags: []string{
					"--mode", mode, "--sieve-writes", policy, "--sieve-reads", policy, "--memory", "1MiB", "--max-age", "20ms",
					"--window", "8KiB", "--read-window", "16KiB", "--cycle", "4KiB", "--max-gap", "2KiB", "--queue-depth", "3",
				}})
				plain := rig.TempDir(t)
				rapid.Check(t, func(t *rapid.T) {
					model := newFileModel(t, m, plain)
					t.Repeat(rapid.StateMachineActions(model))
					model.Reopen(t)
					model.requireSameContent(t, model.mounted.path)
				})
				if mode == "shared" { // the others seldom have gaps to rewrite
					require.Equal(t, policy == "always", m.Stats().GapBytesRead > 0)
				}
			})
		}
	})
}

// soakLifetime lifts the limit on a daemon's life when the test itself has none.
func soakLifetime(t *testing.T) time.Duration {
	if _, limited := t.Deadline(); limited {
		return 0
	}
	return math.MaxInt64
}

// modelFile is a file with the handles that the model acts through.
type modelFile struct {
	path    string
	handles [2]*os.File
	log     *os.File // O_APPEND
}

func (f *modelFile) open(t *rapid.T) {
	open := func(flags int) *os.File {
		handle, err := os.OpenFile(f.path, flags, 0)
		require.NoError(t, err)
		return handle
	}
	f.handles, f.log = [2]*os.File{open(os.O_RDWR), open(os.O_RDWR)}, open(os.O_WRONLY|os.O_APPEND)
}

func (f *modelFile) close() error {
	return errors.Join(f.handles[0].Close(), f.handles[1].Close(), f.log.Close())
}

// fileModel does the same to a file on the mount and to one in a plain directory.
// Its exported methods are the actions that rapid chooses from.
type fileModel struct {
	mounted, plain modelFile
	backing        string
}

// modelSpan is a dozen windows: small enough that actions often meet.
const modelSpan = 100 * kib

var (
	// Offsets and lengths gather around multiples of the page size, where mistakes are likeliest.
	nearAPage = rapid.Custom(func(t *rapid.T) int64 {
		return rapid.Int64Range(1, modelSpan/(4*kib)).Draw(t, "page")*4*kib + rapid.Int64Range(-2, 2).Draw(t, "skew")
	})
	modelOffsets = rapid.OneOf(rapid.Int64Range(0, modelSpan), nearAPage)
	modelLengths = rapid.OneOf(rapid.Int64Range(1, 300), rapid.Int64Range(1, 20*kib), nearAPage)
)

func newFileModel(t *rapid.T, m *rig.Daemon, plainDir string) *fileModel {
	// The file starts on the store, under a name that the kernel has never seen.
	stored, err := os.CreateTemp(m.Backing, "")
	require.NoError(t, err)
	require.NoError(t, stored.Close())
	name := filepath.Base(stored.Name())
	model := &fileModel{
		mounted: modelFile{path: m.Path(name)}, plain: modelFile{path: filepath.Join(plainDir, name)}, backing: stored.Name(),
	}
	content := rig.Noise(0, int(modelOffsets.Draw(t, "size")))
	require.NoError(t, os.WriteFile(model.backing, content, 0o644))
	require.NoError(t, os.WriteFile(model.plain.path, content, 0o644))
	for _, f := range model.files() {
		f.open(t)
		t.Cleanup(func() { require.NoError(t, errors.Join(f.close(), os.Remove(f.path))) })
	}
	return model
}

func (m *fileModel) files() []*modelFile { return []*modelFile{&m.plain, &m.mounted} }

// both acts through the same handle of each file.
func (m *fileModel) both(t *rapid.T, act func(*os.File) error) {
	handle := rapid.IntRange(0, 1).Draw(t, "handle")
	for _, f := range m.files() {
		require.NoError(t, act(f.handles[handle]), f.path)
	}
}

func (m *fileModel) write(t *rapid.T, records rig.Records) {
	m.both(t, func(f *os.File) error { return records.Write(f) })
}

func (m *fileModel) size(t *rapid.T) int64 {
	info, err := m.plain.log.Stat()
	require.NoError(t, err)
	return info.Size()
}

func (m *fileModel) requireSameContent(t *rapid.T, path string) {
	want, err := os.ReadFile(m.plain.path)
	require.NoError(t, err)
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, rig.Compare(want, got), path)
}

func drawNoise(t *rapid.T, size int64) []byte {
	return rig.Noise(rapid.Uint64().Draw(t, "seed"), int(size))
}

// Check runs after every action.
func (m *fileModel) Check(t *rapid.T) {
	info, err := os.Stat(m.mounted.path)
	require.NoError(t, err)
	require.Equal(t, m.size(t), info.Size())
}

func (m *fileModel) Write(t *rapid.T) {
	size := modelLengths.Draw(t, "size")
	if rapid.IntRange(0, 49).Draw(t, "rarity") == 25 {
		size += mib // more than the budget
	}
	m.write(t, rig.Records{Offset: modelOffsets.Draw(t, "offset"), Size: size, Count: 1, Seed: rapid.Uint64().Draw(t, "seed")})
}

func (m *fileModel) WriteStrided(t *rapid.T) {
	size := rapid.Int64Range(1, 200).Draw(t, "size")
	m.write(t, rig.Records{
		Offset: modelOffsets.Draw(t, "offset"),
		Size:   size,
		Stride: size + rapid.Int64Range(0, 3*kib).Draw(t, "gap"),
		Count:  rapid.Int64Range(2, 30).Draw(t, "count"),
		Seed:   rapid.Uint64().Draw(t, "seed"),
	})
}

func (m *fileModel) Append(t *rapid.T) {
	data := drawNoise(t, rapid.Int64Range(1, 5000).Draw(t, "size"))
	for _, f := range m.files() {
		_, err := f.log.Write(data)
		require.NoError(t, err)
	}
}

// Read reads at a stride, which sets prefetching off when there are enough reads.
func (m *fileModel) Read(t *rapid.T) {
	if rapid.Bool().Draw(t, "cold") {
		m.both(t, dropPages)
	}
	offset, size := modelOffsets.Draw(t, "offset"), int(modelLengths.Draw(t, "size"))
	stride := rapid.Int64Range(-12*kib, 12*kib).Draw(t, "stride")
	for n := rapid.IntRange(1, 8).Draw(t, "count"); n > 0 && offset >= 0; n, offset = n-1, offset+stride {
		want, err := preadUpTo(m.plain.handles[0], offset, size)
		require.NoError(t, err)
		got, err := preadUpTo(m.mounted.handles[0], offset, size)
		require.NoError(t, err)
		require.NoError(t, rig.Compare(want, got), "at offset %d", offset)
	}
}

func (m *fileModel) Truncate(t *rapid.T) {
	size := modelOffsets.Draw(t, "size")
	m.both(t, func(f *os.File) error { return f.Truncate(size) })
}

func (m *fileModel) PunchHole(t *rapid.T) {
	offset, size := modelOffsets.Draw(t, "offset"), modelLengths.Draw(t, "size")
	m.both(t, func(f *os.File) error {
		return unix.Fallocate(fdOf(f), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, size)
	})
}

func (m *fileModel) StoreThroughMapping(t *rapid.T) {
	size := m.size(t)
	if size == 0 {
		return
	}
	offset, data := modelOffsets.Draw(t, "offset")%size, drawNoise(t, modelLengths.Draw(t, "size"))
	m.both(t, func(f *os.File) error {
		mapping, err := unix.Mmap(fdOf(f), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return err
		}
		copy(mapping[offset:], data)
		return unix.Munmap(mapping)
	})
}

func (m *fileModel) Sync(t *rapid.T) {
	require.NoError(t, m.mounted.handles[0].Sync())
	m.requireSameContent(t, m.backing)
}

func (m *fileModel) Reopen(t *rapid.T) {
	require.NoError(t, m.mounted.close())
	m.requireSameContent(t, m.backing)
	m.mounted.open(t)
}
