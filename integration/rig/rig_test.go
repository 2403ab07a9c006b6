package rig

import (
	"bytes"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckersNoticeAByteThatIsLostStaleOrMisplaced(t *testing.T) {
	records := Records{Offset: 3, Size: 9, Stride: 20, Count: 50}
	right := records.Apply(nil)
	require.NoError(t, records.Check(bytes.NewReader(right)))

	stale := records
	stale.Seed++
	lost, misplaced := bytes.Clone(right), bytes.Clone(right)
	lost[records.At(7)+8] = 0
	copy(misplaced[records.At(8):], records.Record(9))
	for name, wrong := range map[string][]byte{
		"lost": lost, "stale": stale.Apply(nil), "misplaced": misplaced, "short": right[:len(right)-1],
	} {
		require.Error(t, Compare(right, wrong), name)
		require.Error(t, records.Check(bytes.NewReader(wrong)), name)
	}
}

func TestOnlyRoutineAndExpectedLinesMayBeLogged(t *testing.T) {
	const (
		routine = `{"level":"info","msg":"mounted"}` + "\n"
		warning = `{"level":"warn","msg":"flush failed"}` + "\n"
		text    = "sievefs: data was lost\n"
		race    = "WARNING: DATA RACE\n"
	)
	const output = routine + warning + text + race
	expect := func(pattern string) []*regexp.Regexp { return []*regexp.Regexp{regexp.MustCompile(pattern)} }
	require.Equal(t, []string{warning, text, race}, strayLines(output, nil))
	require.Equal(t, []string{text, race}, strayLines(output, expect("flush failed")))
	require.Equal(t, []string{race}, strayLines(output, expect(".")))
}
