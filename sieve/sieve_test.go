package sieve

import (
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/internal/options"
)

func TestWindowsFitTheStoresBlocksAndTheBudget(t *testing.T) {
	const kib, mib = 1 << 10, 1 << 20
	for name, c := range map[string]struct {
		given           options.Options
		blockSize, want int64
	}{
		"small blocks":                {options.Options{Memory: 256 * mib}, 4 * kib, 2 * mib},
		"blocks larger than a window": {options.Options{Memory: 256 * mib}, 4 * mib, 4 * mib},
		"a window that is asked for":  {options.Options{Memory: 256 * mib, Window: 8 * kib}, 128 * kib, 8 * kib},
		"a stripe that is asked for":  {options.Options{Memory: 256 * mib, Align: 768 * kib}, 4 * kib, 1536 * kib},
		"a small budget":              {options.Options{Memory: mib}, 4 * mib, 128 * kib},
	} {
		require.Equal(t, c.want, withDefaults(c.given, c.blockSize).Window, name)
	}
}
