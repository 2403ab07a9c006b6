package logging

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"sievefs/internal/options"
)

func TestLinesAreHeldUntilReleaseAndCannotActOnATerminal(t *testing.T) {
	for format, want := range map[options.LogFormat]string{
		options.LogAuto: `^{"level":"info","ts":"[^"]+","msg":"early\\n","file":"\\u009b2J"}\n.*late.*\n$`,
		options.LogText: `^\S+ INFO early\\u000a {"file": "\\u009b2J"}\n.*late\n$`,
	} {
		settings := options.NewSettings()
		settings.LogFormat, settings.LogFile = format, filepath.Join(t.TempDir(), "log")
		written := func() string {
			text, err := os.ReadFile(settings.LogFile)
			require.NoError(t, err)
			return string(text)
		}
		log, err := Open(settings)
		require.NoError(t, err)

		log.Info("early\n", zap.String("file", "\u009b2J"))
		log.Debug("below the level")
		require.Empty(t, written())
		log.Release()
		log.Warn("late")
		require.Regexp(t, want, written())
		require.NoError(t, log.File.Close())
	}
}
