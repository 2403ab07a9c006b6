package cache

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/internal/budget"
	"sievefs/internal/extent"
	"sievefs/internal/options"
	"sievefs/internal/stats"
	"sievefs/internal/store"
	"sievefs/internal/storetest"
)

const fileSize = 32<<20 + 123

type fixture struct {
	*File
	t       *testing.T
	path    string
	content []byte
	stream  Stream
}

func newFixture(t *testing.T, memory int64) *fixture {
	opts := options.Defaults()
	opts.SieveReads, opts.ReadWindow, opts.MaxGap = options.SieveAlways, 1<<20, 16<<10
	f := &fixture{t: t, content: make([]byte, fileSize)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(f.content)
	f.path = storetest.Path(t, f.content)
	memoryBudget := budget.New(memory)
	f.File = New(opts, memoryBudget).Open(storetest.Open(t, f.path, unix.O_RDONLY, opts), storetest.Engine(t), &stats.Set{})
	f.SetSize(fileSize)
	t.Cleanup(func() {
		f.Close()
		require.Zero(t, memoryBudget.Used())
	})
	return f
}

// read reads the pages of a small record as the kernel would, and lets the guesses arrive.
func (f *fixture) read(offset int64) {
	r := extent.At(offset, 64).Aligned(store.PageSize)
	dst := make([]byte, r.Len())
	f.Expect(&f.stream, r)
	if !f.TryRead(dst, r.Start) {
		n, err := f.Read(dst, r.Start)
		require.NoError(f.t, err)
		dst = dst[:n]
	}
	require.Equal(f.t, r.Intersect(extent.At(0, len(f.content))).Of(f.content, 0), dst, "at %d", offset)
	f.requests.Wait()
}

func TestPatternsAreReadAhead(t *testing.T) {
	const reads = 300
	for name, c := range map[string]struct {
		offset       func(i int64) int64
		mostCalls    int64
		mostBytesPer int64
	}{
		"sequential":      {func(i int64) int64 { return i * 4096 }, 20, 20 << 10},
		"dense":           {func(i int64) int64 { return i * 12288 }, 25, 32 << 10},
		"dense, backward": {func(i int64) int64 { return 30<<20 - i*12288 }, 25, 32 << 10},
		"sparse":          {func(i int64) int64 { return i * 65536 }, 340, 5 << 10},
		"sparse, odd":     {func(i int64) int64 { return i * 100_003 }, 400, 20 << 10},
		"sparse backward": {func(i int64) int64 { return 30<<20 - i*65536 }, 340, 5 << 10},
		"nested":          {func(i int64) int64 { return i/5*(512<<10) + i%5*(32<<10) }, 360, 6 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 64<<20)
			for i := range int64(reads) {
				f.read(c.offset(i))
			}
			got := f.counts.Totals()
			require.GreaterOrEqual(t, got.CacheHits, int64(reads*9/10))
			require.LessOrEqual(t, got.BackingReads, c.mostCalls)
			require.LessOrEqual(t, got.BackingReadBytes, reads*c.mostBytesPer)
		})
	}
}

func TestGuessingStopsWhenGuessesGoUnused(t *testing.T) {
	f, random := newFixture(t, 64<<20), rand.New(rand.NewPCG(1, 2))
	for range 200 { // each run is just long enough to look like a stride
		start, stride := random.Int64N(6000)*4096, (10+random.Int64N(200))*4096
		for i := range int64(3) {
			f.read(start + i*stride)
		}
	}
	require.Less(t, f.counts.Get(stats.Prefetches), int64(60))
}

func TestAWindowAcrossTheEndGivesTheTrueCountAndSeesGrowth(t *testing.T) {
	f := newFixture(t, 64<<20)
	last := extent.RoundDown(fileSize, 4096)
	for offset := last - 40*4096; offset <= last; offset += 4096 {
		f.read(offset)
	}
	f.content = append(f.content, "more"...)
	require.NoError(t, os.WriteFile(f.path, f.content, 0o600))
	f.read(last)
}

func TestInvalidatedBytesAreReadAgain(t *testing.T) {
	f := newFixture(t, 64<<20)
	for i := range int64(10) {
		f.read(i * 4096)
	}
	copy(f.content[10*4096:], "changed")
	require.NoError(t, os.WriteFile(f.path, f.content, 0o600))
	f.Invalidate(extent.At(10*4096, 7))
	f.read(10 * 4096)
}

func TestPrefetchLeavesMostOfTheBudgetToWriters(t *testing.T) {
	const memory = 1 << 20
	f := newFixture(t, memory)
	for i := range int64(500) {
		f.read(i * 8192)
		require.LessOrEqual(t, f.cache.memory.Used(), int64(memory/2))
	}
	require.Positive(t, f.counts.Get(stats.CacheHits))
}
