package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sievefs/internal/bench"
)

// inventedReport has shared mode five times as fast as direct access in every row, exclusive mode
// half as fast, and the peers level with it.
func inventedReport() report {
	walls := map[string]time.Duration{shared: 200 * time.Millisecond, exclusive: 2 * time.Second}
	var results report
	for _, r := range allRows() {
		r.contenders = r.allContenders()
		m := measurement{Series: map[string]bench.Series{}, WrongData: map[string]string{romio: "a gap"}}
		for _, name := range r.contenders {
			wall, isMode := walls[name]
			if !isMode {
				wall = time.Second
			}
			m.Series[name] = bench.Series{{Wall: wall, BackingWrites: 64}}
		}
		results = append(results, result{r, m})
	}
	return results
}

func TestEveryTargetGetsAVerdict(t *testing.T) {
	for _, r := range inventedReport() {
		want := len(r.targets)
		if r.maxWrites > 0 {
			want++
		}
		require.Len(t, r.verdicts(), want, r.name)
	}
}

func TestPublishingShowsLossesAndKeepsTheProse(t *testing.T) {
	docs := t.TempDir()
	path := filepath.Join(docs, "performance.md")
	read := func(path string) string {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(content)
	}
	require.NoError(t, os.WriteFile(path, []byte(read("../docs/performance.md")), 0o600))
	require.NoError(t, inventedReport().publish(docs))

	page := read(path)
	for _, want := range []string{
		"## Method",
		"| 64 B, stride 256, new file | shared | direct | 4x | 5.00x | yes |",
		"| 64 B, stride 256, new file | exclusive | romio | 0.8x | 0.50x | **no** |",
		"| shared | backing writes per 1,000 | at most 1 | 1.95 | **no** |",
		"| The real programs, geometric mean | shared | direct | 1.8x | 5.00x | yes |",
		"|  | romio | 1.00 s | 1.00x |  | **wrong** |",
	} {
		require.Contains(t, page, want)
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(read(filepath.Join(docs, "performance.svg"))), &svg))
	require.Contains(t, svg.Texts, "0.50x")

	require.NoError(t, inventedReport().publish(docs))
	require.Equal(t, page, read(path))
}

func TestPageWithoutMarkersIsRefused(t *testing.T) {
	_, err := replaceBlocks("<!-- begin targets -->\nprose", map[string]string{"targets": "table"})
	require.ErrorContains(t, err, "targets")
}
