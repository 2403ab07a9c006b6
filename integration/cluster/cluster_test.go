package cluster

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/integration/rig"
)

// The nodes, as indexes.
const (
	nodeA = iota
	nodeB
)

// cluster is one directory on a store with two clients.
type cluster struct {
	kind    stores
	server  string    // the directory on the server's own disk
	clients [2]string // the same directory on each node, without sievefs
	random  *rand.Rand
}

func (c *cluster) subdirectory(t *testing.T, seed uint64) *cluster {
	t.Helper()
	t.Logf("seed %d", seed)
	dir, err := os.MkdirTemp(c.clients[nodeA], "") //nolint:usetesting // it has to be on the store
	require.NoError(t, err)
	// A client may still be letting go of a file, which NFS keeps under another name until then.
	t.Cleanup(func() { rig.Await(t, "the directory is removed", func() bool { return os.RemoveAll(dir) == nil }) })
	name := filepath.Base(dir)
	return &cluster{
		kind:    c.kind,
		server:  c.onServer(name),
		clients: [2]string{dir, c.onClient(nodeB, name)},
		random:  rand.New(rand.NewPCG(seed, 0)),
	}
}

func (c *cluster) onServer(name string) string { return filepath.Join(c.server, name) }

func (c *cluster) onClient(node int, name string) string { return filepath.Join(c.clients[node], name) }

func (c *cluster) mount(t *testing.T, node int, flags ...string) *rig.Daemon {
	t.Helper()
	return rig.Mount(t, c.clients[node], flags...)
}

func (c *cluster) mountBoth(t *testing.T, flags ...string) [2]*rig.Daemon {
	t.Helper()
	return [2]*rig.Daemon{c.mount(t, nodeA, flags...), c.mount(t, nodeB, flags...)}
}

// scaled returns how often to repeat something: a tenth as often on NFS, whose guest is emulated.
func (c *cluster) scaled(n int) int {
	if c.kind&nfs != 0 {
		return max(1, n/10)
	}
	return n
}

// create puts a file of noise on the store without sievefs, and returns its content.
func (c *cluster) create(t *testing.T, name string, size int64) []byte {
	t.Helper()
	content := rig.Noise(c.random.Uint64(), int(size))
	f := rig.Open(t, c.onClient(nodeA, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	_, err := f.Write(content)
	require.NoError(t, errors.Join(err, f.Sync(), f.Close()))
	return content
}

// arrived returns what the server has of a file.
func (c *cluster) arrived(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(c.onServer(name))
	require.NoError(t, err)
	return content
}

// smallRecords returns the pattern that gains most from sieving.
func (c *cluster) smallRecords(count int) rig.Records {
	return rig.Records{Size: 64, Stride: 256, Count: int64(count), Seed: c.random.Uint64()}
}

// openOnBoth opens a file on one node after the other. Clients that race to create a name may
// fail, with or without sievefs.
func openOnBoth(t *testing.T, mounts [2]*rig.Daemon, name string, flags int) [2]*os.File {
	t.Helper()
	return [2]*os.File{rig.Open(t, mounts[nodeA].Path(name), flags), rig.Open(t, mounts[nodeB].Path(name), flags)}
}

// together runs n jobs at the same time, and returns their errors.
func together(n int, job func(i int) error) error {
	var jobs sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		jobs.Go(func() { errs[i] = job(i) })
	}
	jobs.Wait()
	return errors.Join(errs...)
}

// meanwhile repeats step in the background until stop is called, which returns its error, if any.
func meanwhile(t *testing.T, step func() error) (stop func() error) {
	t.Helper()
	stopping, result := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(result)
		for {
			select {
			case <-stopping:
				return
			default:
			}
			if err := step(); err != nil {
				result <- err
				return
			}
		}
	}()
	stop = sync.OnceValue(func() error {
		close(stopping)
		return <-result
	})
	t.Cleanup(func() { _ = stop() }) // for a test that failed before it could ask
	return stop
}

// awaitProgress waits until each of the counters, which background steps keep, has gone up a little.
func awaitProgress(t *testing.T, counters ...*atomic.Int64) {
	t.Helper()
	for _, counter := range counters {
		goal := counter.Load() + 3
		rig.Await(t, "the writer has gone on", func() bool { return counter.Load() >= goal })
	}
}
