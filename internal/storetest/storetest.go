// Package storetest opens backing files for the tests of the data path.
package storetest

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"sievefs/aio"
	"sievefs/internal/options"
	"sievefs/internal/store"
)

// Path returns the path of a new file with the given content.
func Path(t testing.TB, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// Open opens path as one mount would. Two such files lock against each other as two nodes do.
func Open(t testing.TB, path string, flags int, opts options.Options) *store.File {
	t.Helper()
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	volume, err := store.NewVolume(fd, opts, zap.NewNop())
	require.NoError(t, err)
	file := store.NewFile(volume, fd, flags)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	return file
}

// Engine returns an engine that must have no request outstanding when the test ends.
func Engine(t testing.TB) *aio.Engine {
	t.Helper()
	const depth, cycle = 64, 4 << 20
	engine := aio.New(depth, cycle)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return engine
}

// Main runs a package's tests with the same random sequences each time, unless -rapid.seed names others.
func Main(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
