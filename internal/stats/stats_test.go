package stats

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAFilesCountsAreAlsoTheMounts(t *testing.T) {
	var mount Set
	first, second := mount.ForFile(), mount.ForFile()
	first.Add(AppWrites, 2)
	second.Add(AppWrites, 3)
	require.Equal(t, Totals{AppWrites: 2}, first.Totals())
	require.Equal(t, Totals{AppWrites: 5}, mount.Totals())
}

func TestHistogramBucketsAreCumulative(t *testing.T) {
	var mount Set
	for _, took := range []time.Duration{firstBound, firstBound + 1, time.Hour} {
		mount.ForFile().Observe(PhaseRead, took)
	}
	h := mount.Phases().Read
	require.Equal(t, []uint64{1, 2, 2, 3}, []uint64{h.Buckets[0].Count, h.Buckets[1].Count, h.Buckets[buckets-1].Count, h.Count})
	require.Zero(t, mount.Phases().Write.Count)
}

// BenchmarkCountingAWrite is all the counting that a buffered write does.
func BenchmarkCountingAWrite(b *testing.B) {
	file := new(Set).ForFile()
	for b.Loop() {
		file.Add(AppWrites, 1)
		file.Add(AppWriteBytes, 64)
	}
}
