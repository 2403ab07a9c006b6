package cluster

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/integration/rig"
)

const (
	lanes      = 64 // how many batches of one node fit between two records
	laneWidth  = 16
	laneLength = 200
	laneStride = (2*lanes + 1) * laneWidth // with one lane that nobody writes
)

// ledger writes batches of records, and remembers which of them an fsync has confirmed. Each batch
// has bytes of its own, in the gaps of the other batches and of the other node's.
type ledger struct {
	node      int
	seed      uint64
	file      *os.File
	confirmed []bool // for each batch begun
	progress  atomic.Int64
}

func (l *ledger) batch(i int) rig.Records {
	block, lane := int64(i/lanes), int64(i%lanes*2+l.node)
	return rig.Records{
		Offset: block*laneLength*laneStride + lane*laneWidth,
		Size:   laneWidth, Stride: laneStride, Count: laneLength, Seed: l.seed,
	}
}

func (l *ledger) writeBatch() error {
	err := errors.Join(l.batch(len(l.confirmed)).Write(l.file), l.file.Sync())
	l.confirmed = append(l.confirmed, err == nil)
	if err == nil {
		l.progress.Add(1)
	}
	return err
}

// audit requires every confirmed byte to be on the server, and every gap to be as it was. A byte
// that was written but not confirmed may be old or new.
func audit(t *testing.T, old, arrived []byte, ledgers ...*ledger) {
	t.Helper()
	want := slices.Concat(old, make([]byte, max(0, len(arrived)-len(old))))
	for _, l := range ledgers {
		for i, confirmed := range l.confirmed {
			batch := l.batch(i)
			if confirmed {
				require.NoError(t, batch.Check(bytes.NewReader(arrived)), "confirmed batch %d of node %d", i, l.node)
			}
			for r := range batch.Count {
				for j, b := range batch.Record(r) {
					if at := int(batch.At(r)) + j; at < len(arrived) && arrived[at] == b {
						want[at] = b
					}
				}
			}
		}
	}
	require.NoError(t, rig.Compare(want, arrived), "a gap has changed")
}

func (c *cluster) newLedger(t *testing.T, node int, m *rig.Daemon, name string) *ledger {
	t.Helper()
	return &ledger{node: node, seed: c.random.Uint64(), file: rig.Open(t, m.Path(name), os.O_RDWR)}
}

func killedDaemonLosesNoConfirmedByte(t *testing.T, c *cluster) {
	survivor := c.mount(t, nodeB, alwaysSieve...)
	var gapBytes int64
	for kill := range 100 {
		name, mode := fmt.Sprint("kill", kill), []string{"shared", "shared", "shared", "exclusive", "atomic"}[kill%5]
		old := c.create(t, name, laneLength*laneStride/2)
		m := c.mount(t, nodeA, "--mode", mode, "--sieve-writes", "always", "--window", "128KiB")
		victim := c.newLedger(t, nodeA, m, name)
		ledgers, stopPeer := []*ledger{victim}, func() error { return nil }
		if mode != "exclusive" {
			peer := c.newLedger(t, nodeB, survivor, name)
			stop := meanwhile(t, peer.writeBatch)
			ledgers, stopPeer = append(ledgers, peer), func() error { return errors.Join(stop(), peer.file.Close()) }
		}
		require.NoError(t, victim.writeBatch())
		stop := meanwhile(t, victim.writeBatch)
		time.Sleep(time.Duration(c.random.Int64N(int64(40 * time.Millisecond))))
		gapBytes += m.Stats().GapBytesRead
		m.Kill()

		require.Error(t, errors.Join(stop(), victim.file.Close()), "the writer was not told")
		require.NoError(t, stopPeer(), "the other node goes on, whatever locks the dead one held")
		audit(t, old, c.arrived(t, name), ledgers...)
	}
	require.Positive(t, gapBytes)
}

// signalServer sends a signal to the GlusterFS server, and returns its process ID.
func signalServer(t *testing.T, signal unix.Signal) int {
	t.Helper()
	text, err := os.ReadFile(os.Getenv("BRICK_PID_FILE"))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	require.NoError(t, unix.Kill(pid, signal))
	return pid
}

func pausedServerOnlyDelays(t *testing.T, c *cluster) {
	old := c.create(t, "f", laneLength*laneStride)
	mounts := c.mountBoth(t, alwaysSieve...)
	a, b := c.newLedger(t, nodeA, mounts[nodeA], "f"), c.newLedger(t, nodeB, mounts[nodeB], "f")
	stopA, stopB := meanwhile(t, a.writeBatch), meanwhile(t, b.writeBatch)
	t.Cleanup(func() { signalServer(t, unix.SIGCONT) })
	for _, pause := range []time.Duration{50 * time.Millisecond, 300 * time.Millisecond, 3 * time.Second} {
		awaitProgress(t, &a.progress, &b.progress)
		signalServer(t, unix.SIGSTOP)
		time.Sleep(pause)
		require.Equal(t, 1, mounts[nodeA].Stats().OpenFiles, "statistics need no server")
		signalServer(t, unix.SIGCONT)
	}
	awaitProgress(t, &a.progress, &b.progress)
	require.NoError(t, errors.Join(stopA(), stopB(), a.file.Close(), b.file.Close()))
	audit(t, old, c.arrived(t, "f"), a, b)
}

// serverRestarter returns a function that kills the server and starts a new one. The process that
// does so is started now: later it would first have to close the test's files, and wait for the server.
func serverRestarter(t *testing.T) (restart func()) {
	t.Helper()
	starter := rig.Command(t, "sh", "-ec", `while read -r _; do gluster --mode=script volume start "$VOLUME" force </dev/null; done`)
	starter.Stderr = os.Stderr
	requests, err := starter.StdinPipe()
	require.NoError(t, err)
	stdout, err := starter.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, starter.Start())
	t.Cleanup(func() { require.NoError(t, errors.Join(requests.Close(), starter.Wait())) })
	answers := bufio.NewScanner(stdout)
	return func() {
		pid := signalServer(t, unix.SIGKILL)
		rig.Await(t, "the server is gone", func() bool { return unix.Kill(pid, 0) != nil })
		_, err := fmt.Fprintln(requests)
		require.NoError(t, err)
		require.True(t, answers.Scan(), "the server did not start")
	}
}

// persevere is meanwhile for a step that notes its own failures, and is to go on after an outage.
func persevere(t *testing.T, step func() error) (stop func() error) {
	t.Helper()
	return meanwhile(t, func() error {
		if step() != nil {
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	})
}

// A restarted server has forgotten all locks, and does not tell the clients that hold them.
func restartedServerLosesNoConfirmedByte(t *testing.T, c *cluster) {
	old := c.create(t, "f", laneLength*laneStride)
	mounts, restart := c.mountBoth(t, alwaysSieve...), serverRestarter(t)
	for _, m := range mounts {
		m.AllowLog(`"f"`)
	}
	a, b := c.newLedger(t, nodeA, mounts[nodeA], "f"), c.newLedger(t, nodeB, mounts[nodeB], "f")
	stopA, stopB := persevere(t, a.writeBatch), persevere(t, b.writeBatch)
	for range 2 {
		awaitProgress(t, &a.progress, &b.progress)
		restart()
	}
	awaitProgress(t, &a.progress, &b.progress)
	require.NoError(t, errors.Join(stopA(), stopB(), a.file.Close(), b.file.Close()))
	audit(t, old, c.arrived(t, "f"), a, b)
}

// diarist appends numbered lines, and remembers which of them an fsync has confirmed.
type diarist struct {
	node      int
	file      *os.File
	lines     int
	confirmed []string
	progress  atomic.Int64
}

func (d *diarist) appendLine() error {
	d.lines++
	line := fmt.Sprintf("node %d line %d\n", d.node, d.lines)
	_, err := d.file.WriteString(line)
	if err = errors.Join(err, d.file.Sync()); err == nil {
		d.confirmed = append(d.confirmed, line)
		d.progress.Add(1)
	}
	return err
}

// An append that is repeated after an outage must neither double a line nor cover the other node's.
func restartedServerLosesNoConfirmedLine(t *testing.T, c *cluster) {
	mounts, restart := c.mountBoth(t), serverRestarter(t)
	files := openOnBoth(t, mounts, "log", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	a, b := &diarist{node: nodeA, file: files[nodeA]}, &diarist{node: nodeB, file: files[nodeB]}
	stopA, stopB := persevere(t, a.appendLine), persevere(t, b.appendLine)
	awaitProgress(t, &a.progress, &b.progress)
	restart()
	awaitProgress(t, &a.progress, &b.progress)
	require.NoError(t, errors.Join(stopA(), stopB(), a.file.Close(), b.file.Close()))

	copies := map[string]int{}
	for line := range strings.Lines(string(c.arrived(t, "log"))) {
		require.Regexp(t, `^node [01] line \d+\n$`, line)
		copies[line]++
		require.Equal(t, 1, copies[line], line)
	}
	for _, line := range slices.Concat(a.confirmed, b.confirmed) {
		require.Equal(t, 1, copies[line], line)
	}
	for _, m := range mounts {
		// A line in flight may be given up, since nobody can tell whether it arrived.
		m.AllowLog(`"log"|^sievefs: .* could not be written`)
		lost := m.Stats().LostBytes > 0
		m.Signal(unix.SIGTERM)
		require.Equal(t, lost, m.Wait() != 0, "the exit status tells of a loss")
	}
}

// With strict locks, GlusterFS never revives a descriptor that held a lock, as a writer's does.
func idleWritersFileIsUsableAfterARestart(t *testing.T, c *cluster) {
	rig.Shell(t, c.server, `gluster --mode=script volume set "$VOLUME" client.strict-locks on`)
	t.Cleanup(func() { rig.Shell(t, c.server, `gluster --mode=script volume reset "$VOLUME" client.strict-locks`) })
	m, restart := c.mount(t, nodeA), serverRestarter(t)
	content := c.create(t, "read", 200_000)
	c.create(t, "locked", 10)
	c.create(t, "cut", 10)
	files := map[string]*os.File{}
	for _, name := range []string{"read", "locked", "cut"} {
		files[name] = rig.Open(t, m.Path(name), os.O_RDWR)
	}
	restart()
	for node := range c.clients {
		rig.Await(t, "the client is back", func() bool { return os.WriteFile(c.onClient(node, "probe"), nil, 0o644) == nil })
	}
	rig.RequireFile(t, m.Path("read"), content)
	require.NoError(t, unix.Flock(int(files["locked"].Fd()), unix.LOCK_EX|unix.LOCK_NB))
	require.NoError(t, files["cut"].Truncate(5))
}
