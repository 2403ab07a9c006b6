package integration

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/bench/programs"
	"sievefs/integration/rig"
)

func TestRealProgramsGetTheSameResultsAsOnAPlainDirectory(t *testing.T) {
	for _, program := range programs.All() {
		t.Run(program.Name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*rig.Patience)
			defer cancel()
			work := rig.TempDir(t)
			require.NoError(t, program.Prepare(ctx, work))
			plain := filepath.Join(work, "plain")
			wantChecksum, err := program.Run(ctx, work, plain)
			require.NoError(t, err)
			wantFile, err := os.ReadFile(plain)
			require.NoError(t, err)
			require.Greater(t, len(wantFile), 1<<20)

			rig.EachMode(t, func(t *testing.T, mode string) {
				// On a local disk, gaps are moved only on request.
				m := rig.Mount(t, "", "--mode", mode, "--sieve-writes=always", "--sieve-reads=always")
				checksum, err := program.Run(ctx, work, m.Path("data"))
				require.NoError(t, err)
				require.Equal(t, wantChecksum, checksum)
				rig.RequireFile(t, m.BackingPath("data"), wantFile)
			})
		})
	}
}
