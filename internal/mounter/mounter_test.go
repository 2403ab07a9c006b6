package mounter

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sievefs/internal/options"
)

func TestEveryAcceptedGenericOptionHasAFlag(t *testing.T) {
	for _, option := range options.KernelOptions {
		require.True(t, slices.ContainsFunc(knownFlags, func(f flag) bool { return option == f.set || option == f.clear }), option)
	}
}

func TestLastGenericOptionWins(t *testing.T) {
	flags := applyOptions(unix.MS_NOSUID|unix.MS_NODEV, []string{"exec", "suid", "noexec", "lazytime"})
	require.Equal(t, uintptr(unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_LAZYTIME), flags)
	require.Equal(t, []string{"nodev", "noexec"}, helperOptions(flags))
}

func TestOnlyAPlainNumberNamesADescriptor(t *testing.T) {
	n, ok := Descriptor("/dev/fd/17")
	require.True(t, ok)
	require.Equal(t, 17, n)
	for _, path := range []string{"17", "/dev/fd/", "/dev/fd/-1", "/dev/fd/3/sub", "/dev/fd/99999999999"} {
		_, ok := Descriptor(path)
		require.False(t, ok, path)
	}
}
