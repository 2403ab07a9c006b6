package manual

import (
	"os"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func TestOptionReferenceIsCurrent(t *testing.T) {
	page, err := os.ReadFile("../../docs/options.md")
	require.NoError(t, err)
	require.Equal(t, Options(), string(page), "run `go generate ./cmd/sievefs`")
}

func TestTextCannotBecomeRoffRequests(t *testing.T) {
	page := Page(&cobra.Command{Use: "sievefs", Long: ".so file\n`--flag` a\\b"}, nil)
	require.Contains(t, page, `\&.so file`+"\n"+`\&\fB\-\-flag\fR a\eb`)
}
