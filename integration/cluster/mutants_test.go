package cluster

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/integration/rig"
)

// mutant is sievefs with one safeguard taken out of one source file.
type mutant struct {
	name  string
	file  string
	edits map[string]string // from text that the file has exactly once
}

var mutants = []mutant{
	{"no lock", "sieve/batch.go", map[string]string{
		"b.Locks.LeaseGaps(ctx, b.data.span())": "b.Locks.Lease(ctx, b.data.span(), store.Unlocked)",
	}},
	{"no O_DIRECT read", "sieve/read.go", map[string]string{
		"File: f.Store.Direct()": "File: f.Store.Reader()",
	}},
	// Without that first write a short read is normal, so the mutant takes it for the end of the file.
	{"no last extent first", "sieve/steps.go", map[string]string{
		"b.writeExtent(s.last)": "error(nil)",
		"return errShortRead":   "clear(buffer[n:])",
	}},
}

// build compiles the mutant without touching the source tree, and returns the binary's path.
func (m mutant) build(t *testing.T) string {
	t.Helper()
	original := filepath.Join(rig.SourceDir(t), m.file)
	content, err := os.ReadFile(original)
	require.NoError(t, err)
	source := string(content)
	for from, to := range m.edits {
		require.Equal(t, 1, strings.Count(source, from), "%s has changed: bring the edit of %q up to date", m.file, from)
		source = strings.Replace(source, from, to, 1)
	}
	dir := rig.TempDir(t)
	mutated, overlay, binary := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sievefs")
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{original: mutated}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(mutated, []byte(source), 0o644))
	require.NoError(t, os.WriteFile(overlay, replacements, 0o644))
	rig.Run(t, "env", "CGO_ENABLED=0", "go", "build", "-buildvcs=false", "-overlay", overlay, "-o", binary, "sievefs/cmd/sievefs")
	return binary
}

// This shows both that each safeguard is needed and that the interleaved rounds can tell.
func everySafeguardIsMissedWhenRemoved(t *testing.T, c *cluster) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			c, binary := c.subdirectory(t, c.random.Uint64()), m.build(t)
			var mounts [2]*rig.Daemon
			for node, backing := range c.clients {
				mounts[node] = rig.Start(t, rig.Config{Backing: backing, Binary: binary, Flags: alwaysSieve})
			}
			// It stops at the first wrong byte, so the limit costs nothing and keeps chance out of it.
			_, wrong := interleave(t, c, mounts, 400)
			require.Error(t, wrong, "no byte went wrong")
			t.Log(wrong)
		})
	}
}
