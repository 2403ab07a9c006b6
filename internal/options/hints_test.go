package options

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func readHints(t *testing.T, content string) (*Settings, error) {
	t.Helper()
	s := NewSettings()
	s.Hints = filepath.Join(t.TempDir(), "hints")
	require.NoError(t, os.WriteFile(s.Hints, []byte(content), 0o600))
	return s, s.ReadHintsFile()
}

func TestHintsAreReadHoweverTheyWereSaved(t *testing.T) {
	sample, err := os.ReadFile("testdata/romio.hints")
	require.NoError(t, err)
	clean := string(sample)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	want := Defaults()
	want.SieveWrites, want.SieveReads, want.Window, want.ReadWindow, want.Align = SieveAlways, SieveNever, 512<<10, 4<<20, 1<<20

	for name, content := range map[string]string{
		"clean":            clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order mark":  "\ufeff" + strings.SplitN(clean, "\n", 2)[1],
		"UTF-16":           utf16,
		"capitals":         strings.ToUpper(clean),
		"tabs":             strings.ReplaceAll(clean, " ", "\t\t"),
		"equals signs":     strings.ReplaceAll(clean, " ", " = "),
		"no-break spaces":  strings.ReplaceAll(clean, " ", "\u00a0"),
		"comments":         strings.ReplaceAll(clean, "\n", " # caf\xe9\n\n  "),
		"no final newline": strings.TrimSpace(clean),
	} {
		s, err := readHints(t, content)
		require.NoError(t, err, name)
		require.Equal(t, want, s.Options, name)
		require.Len(t, s.Skipped, 3, name)
	}
}

func TestHintsThatHaveNoEffectAreListed(t *testing.T) {
	s, err := readHints(t, "max_aio_reqs 4\nmax_aio_reqs 8\nlog-file /elsewhere\n")
	require.NoError(t, err)
	require.Equal(t, 4, s.QueueDepth)
	require.Empty(t, s.LogFile)
	require.Equal(t, []Skipped{{"max_aio_reqs", s.Hints + ":2", alreadySet}, {"log-file", s.Hints + ":3", doesNotApply}}, s.Skipped)
}

func TestWrongHintsFileIsRefusedWithTheCause(t *testing.T) {
	for content, want := range map[string]string{
		"\r\nromio_ds_write sometimes": `hints:2: invalid value "sometimes" for romio_ds_write`,
		"ind_wr_buffer_size":           "takes a size",
		"ind_wr_buffer_size 4,194,304": "takes a size",
		"r\x00o\x00":                   "is not text",
		strings.Repeat("#\n", 1<<16):   "is longer than 64KiB",
	} {
		_, err := readHints(t, content)
		require.ErrorContains(t, err, want)
	}
}

func FuzzHints(f *testing.F) {
	for _, seed := range []string{"romio_ds_write enable # c\r\n", "striping_unit=\"1m\"\ncb_nodes", "\ufeff\xff :"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := NewSettings()
		_ = s.setHints(text) // a refusal must leave valid values too
		requireRoundTrip(t, s)
		for _, o := range s.Table() {
			require.False(t, s.given[o.Name] && o.Hint == "", "a hints file set %s", o.Name)
		}
	})
}
