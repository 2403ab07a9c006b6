package sieve

import (
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/internal/extent"
)

func TestWindowsAreFlushedBehindAWriterUntilItComesBack(t *testing.T) {
	const window = 1 << 20
	var p pacing
	behind := func(offset int64) extent.Range { return p.leftBehind(extent.At(offset, 64), window) }
	require.True(t, behind(100).Empty())
	require.Equal(t, extent.At(0, window), behind(window+5))
	require.True(t, behind(0).Empty(), "a header")
	require.Equal(t, extent.At(window, 2*window), behind(3*window))
	require.True(t, behind(window).Empty())
	require.True(t, behind(9*window).Empty(), "a second pass is kept")
	p.restart()
	require.True(t, behind(0).Empty())
	require.Equal(t, extent.At(0, window), behind(window))
}
