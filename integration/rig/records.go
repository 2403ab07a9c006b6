package rig

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// Records is a strided pattern: Count records of Size bytes, Stride apart, the first at Offset.
// Its bytes depend on Seed and on their place in the file, and none is zero, so that a byte that
// is lost, stale or misplaced shows.
type Records struct {
	Offset, Size, Stride, Count int64
	Seed                        uint64
}

// At returns the offset of record i.
func (r Records) At(i int64) int64 { return r.Offset + i*r.Stride }

// End returns the offset just past the last record.
func (r Records) End() int64 { return r.At(r.Count-1) + r.Size }

// Record returns the bytes of record i.
func (r Records) Record(i int64) []byte {
	record := make([]byte, r.Size)
	fill(record, r.Seed, r.At(i))
	return record
}

// Write writes each record with a call of its own, first to last.
func (r Records) Write(w io.WriterAt) error {
	record := make([]byte, r.Size)
	for i := range r.Count {
		fill(record, r.Seed, r.At(i))
		if _, err := w.WriteAt(record, r.At(i)); err != nil {
			return fmt.Errorf("record %d: %w", i, err)
		}
	}
	return nil
}

// WriteFile opens or creates a file, writes the records into it, and closes it.
func (r Records) WriteFile(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(r.Write(f), f.Close())
}

// Apply returns what a file that held content holds after the records are written into it.
func (r Records) Apply(content []byte) []byte {
	result := make([]byte, max(int64(len(content)), r.End()))
	copy(result, content)
	for i := range r.Count {
		fill(result[r.At(i):][:r.Size], r.Seed, r.At(i))
	}
	return result
}

// Check reads each record with a call of its own, and reports the first that is wrong.
// It suits files that are too large for RequireFile.
func (r Records) Check(f io.ReaderAt) error {
	got := make([]byte, r.Size)
	for i := range r.Count {
		if _, err := f.ReadAt(got, r.At(i)); err != nil {
			return fmt.Errorf("record %d: %w", i, err)
		}
		if err := Compare(r.Record(i), got); err != nil {
			return fmt.Errorf("record %d at offset %d: %w", i, r.At(i), err)
		}
	}
	return nil
}

// Noise returns size bytes that depend on seed. None is zero.
func Noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	fill(data, seed, -1) // no record has this offset
	return data
}

func fill(data []byte, seed uint64, offset int64) {
	source := rand.NewPCG(seed, uint64(offset))
	var word [8]byte
	for len(data) > 0 {
		binary.LittleEndian.PutUint64(word[:], source.Uint64()|0x0101010101010101)
		data = data[copy(data, word[:]):]
	}
}

// Compare returns an error that says in one line how got differs from want, or nil.
func Compare(want, got []byte) error {
	if bytes.Equal(want, got) {
		return nil
	}
	first, wrong := min(len(want), len(got)), 0
	for i := first - 1; i >= 0; i-- {
		if want[i] != got[i] {
			first, wrong = i, wrong+1
		}
	}
	const shown = 16
	return fmt.Errorf("got %d bytes, %d of them wrong, and want %d; from byte %d got [% x] and want [% x]",
		len(got), wrong, len(want), first, got[first:min(len(got), first+shown)], want[first:min(len(want), first+shown)])
}

// RequireFile fails the test unless the file holds exactly want.
func RequireFile(tb testing.TB, path string, want []byte) {
	tb.Helper()
	got, err := os.ReadFile(path)
	require.NoError(tb, err)
	require.NoError(tb, Compare(want, got), path)
}

// Open opens a file, with mode 0644 if it creates it. The file is closed when the test ends,
// unless the test has closed it.
func Open(tb testing.TB, path string, flags int) *os.File {
	tb.Helper()
	f, err := os.OpenFile(path, flags, 0o644)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = f.Close() }) // a test that cares closes the file itself
	return f
}
