package printable

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestOnlyWhatActsOnATerminalIsEscaped(t *testing.T) {
	require.Equal(t, "résultats 結果.h5", Line("résultats 結果.h5"))
	require.Equal(t, `\u001b[2J\u000a\u009b\u202e\u007f`+"\ufffd", Line("\x1b[2J\n\u009b\u202e\x7f\x9b"))
	require.Equal(t, "a\\u000d\nb", Lines("a\r\nb"))
}

func FuzzLineIsHarmlessAndKeepsJSON(f *testing.F) {
	f.Add("\x1b]0;title\a\u0085\U000e0001\\")
	f.Fuzz(func(t *testing.T, text string) {
		require.True(t, utf8.ValidString(Line(text)))
		require.False(t, strings.ContainsFunc(Line(text), unicode.IsControl))

		encoded, err := json.Marshal(text)
		require.NoError(t, err)
		require.JSONEq(t, string(encoded), Line(string(encoded)))
	})
}
