package sieve

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"sievefs/internal/extent"
	"sievefs/internal/storetest"
)

func TestMain(m *testing.M) { storetest.Main(m) }

// runsOf returns the runs of bytes in drawing that are not blank.
func runsOf(drawing []byte, blank byte) (runs []extent.Range) {
	for i, b := range drawing {
		if b == blank {
			continue
		}
		if i == 0 || drawing[i-1] == blank {
			runs = append(runs, extent.At(int64(i), 0))
		}
		runs[len(runs)-1].End++
	}
	return runs
}

func TestWritesMerge(t *testing.T) {
	for name, rows := range map[string][]string{ // the writes, and last their result
		"a short one inside a long one": {
			".aaaaaaaa.",
			"...bb.....",
			".aabbaaaa."},
		"one that joins two": {
			"aaa....aaa",
			"..bbbbbb..",
			"aabbbbbbaa"},
		"one that only touches two": {
			"aa..aa..aa",
			"..bb......",
			"aabbaa..aa"},
		"backwards": {
			"........aa",
			"....bb....",
			"cc........",
			"cc..bb..aa"},
	} {
		t.Run(name, func(t *testing.T) {
			var l layer
			want := []byte(rows[len(rows)-1])
			for _, row := range rows[:len(rows)-1] {
				for _, r := range runsOf([]byte(row), '.') {
					l.write(r.Of([]byte(row), 0), r.Start, &chunkPool{})
				}
			}
			got := bytes.Repeat([]byte("."), len(want))
			l.overlay(got, 0)
			require.Equal(t, string(want), string(got))
			require.Equal(t, runsOf(want, '.'), slices.Collect(l.extents(extent.All)))
		})
	}
}

func TestALayerMatchesAFlatImage(t *testing.T) {
	const size = 3 * chunkSize
	nearEdges := rapid.Custom(func(t *rapid.T) int64 {
		return max(0, rapid.Int64Range(0, 2).Draw(t, "chunk")*chunkSize+rapid.Int64Range(-40, 40).Draw(t, "from edge"))
	})
	var pool chunkPool
	rapid.Check(t, func(t *rapid.T) {
		var l layer
		image := make([]byte, size)
		for step := range 25 {
			offset := nearEdges.Draw(t, "offset")
			if rapid.IntRange(0, 9).Draw(t, "truncate") == 9 {
				l.truncate(offset, &pool)
				clear(image[offset:])
				continue
			}
			length := rapid.OneOf(rapid.IntRange(1, 9), rapid.IntRange(1, chunkSize+80)).Draw(t, "length")
			r := extent.At(offset, length).Intersect(extent.At(0, size))
			data, limit := bytes.Repeat([]byte{byte(step + 1)}, int(r.Len())), l.memory+l.growth(r)
			l.write(data, offset, &pool)
			copy(image[offset:], data)
			require.LessOrEqual(t, l.memory, limit, "more memory than was reserved")
		}
		part := extent.Range{Start: nearEdges.Draw(t, "from"), End: size}
		got := make([]byte, part.Len())
		l.overlay(got, part.Start)
		require.True(t, bytes.Equal(part.Of(image, 0), got))
		require.Equal(t, runsOf(image, 0), slices.Collect(l.extents(extent.All)))
		require.EqualValues(t, size-bytes.Count(image, []byte{0}), l.bytes)
		l.truncate(0, &pool)
		require.Zero(t, l.memory)
	})
}
