package faults

import (
	"net/rpc"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// store is a test's end of a faulty store.
type store struct {
	t          *testing.T
	dir        string // what the store really holds
	mountpoint string
	client     *rpc.Client
}

func newStore(t *testing.T) *store {
	t.Helper()
	s := &store{t: t, dir: rig.TempDir(t), mountpoint: rig.TempDir(t)}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.SetNonblock(ends[0], true)) // so that Close interrupts the client's read
	ours, theirs := os.NewFile(uintptr(ends[0]), "store"), os.NewFile(uintptr(ends[1]), "test")
	server := faultyServer.Command(t, s.dir, s.mountpoint)
	server.Stdin, server.Stderr = theirs, os.Stderr
	require.NoError(t, server.Start())
	require.NoError(t, theirs.Close())
	s.client = rpc.NewClient(ours)
	t.Cleanup(func() {
		require.NoError(t, s.client.Close())
		require.NoError(t, server.Wait())
	})
	s.heal() // the first answer means that it has mounted
	return s
}

// mount starts a daemon that believes in the store's locks, and flushes only when it has to.
func (s *store) mount(flags ...string) *rig.Daemon {
	s.t.Helper()
	return rig.Mount(s.t, s.mountpoint, append([]string{"--locks", "trust", "--max-age", "1h"}, flags...)...)
}

// inject arms a fault until heal is called or t ends. The files that t has open by now are closed
// after that, so a failed test does not hang on a stalled one.
func (s *store) inject(t *testing.T, fault Fault) {
	t.Helper()
	require.NoError(t, s.client.Call("Injector.Inject", fault, nil))
	t.Cleanup(s.heal)
}

func (s *store) heal() { require.NoError(s.t, s.client.Call("Injector.Heal", struct{}{}, nil)) }

func (s *store) report() (report Report) {
	require.NoError(s.t, s.client.Call("Injector.Report", struct{}{}, &report))
	return report
}

func (s *store) path(name string) string { return filepath.Join(s.dir, name) }

// create puts a file of noise into the store, and returns its content.
func (s *store) create(name string, size int64) []byte {
	content := rig.Noise(uint64(size), int(size))
	require.NoError(s.t, os.WriteFile(s.path(name), content, 0o644))
	return content
}

// requireExitAfterLoss waits for a daemon that has given data up, and that must not exit as if all were well.
func requireExitAfterLoss(t *testing.T, m *rig.Daemon) {
	t.Helper()
	m.AllowLog(`^sievefs: .* could not be written`)
	require.Positive(t, m.Wait(), "the daemon's exit status")
}

// task is a call on a mount that may block.
type task chan error

func start(call func() error) task {
	result := make(task, 1)
	go func() { result <- call() }()
	return result
}

func (k task) done() bool { return len(k) > 0 }

// wait returns the call's error, and fails the test if the call does not return.
func (k task) wait(t *testing.T, what string) error {
	t.Helper()
	select {
	case err := <-k:
		return err
	case <-time.After(rig.Patience):
		require.FailNow(t, "timed out", what)
		return nil
	}
}
