package fs

import (
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/internal/extent"
)

func TestPagesArePreloadedOnlyAheadOfASteadyWriter(t *testing.T) {
	const page = 4096
	var steady, scattered pageReads
	var leads []int64
	for offset := int64(0); offset < 16<<20; offset += page {
		if r := steady.observe(offset); !r.Empty() {
			leads, offset = append(leads, r.Len()>>20), r.End-page
		}
	}
	require.Equal(t, []int64{1, 4, 8, 8}, leads)
	for i := range int64(100) {
		require.Equal(t, extent.Range{}, scattered.observe(i*16*page))
	}
}
