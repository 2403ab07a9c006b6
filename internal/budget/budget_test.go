package budget

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestHoldersThatNeverGiveBackLeaveRoomForOthers(t *testing.T) {
	b := New(1024)
	for _, want := range []int64{512, 256, 128} {
		var held int64
		for b.TryReserve(8, held) {
			held += 8
		}
		require.Equal(t, want, held)
	}
	b.Release(512)
	require.EqualValues(t, 384, b.Used())
	require.EqualValues(t, 640, b.Free())
}

func TestBuffersOfAPageOrMoreSuitDirectIO(t *testing.T) {
	var pool Pool[byte]
	for size := 4096; size <= 8<<20; size += size / 2 {
		for range 8 {
			buffer := pool.Get(size)
			require.Len(t, buffer, size)
			require.Zero(t, uintptr(unsafe.Pointer(&buffer[0]))%4096, "size %d", size)
		}
	}
}

func TestGrowingKeepsTheContent(t *testing.T) {
	var pool Pool[int]
	grown := pool.Grow(append(pool.Get(0), 1, 2, 3), 100)
	require.Equal(t, []int{1, 2, 3}, grown)
	require.Equal(t, 128, cap(grown))
}
