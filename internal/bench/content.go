package bench

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrWrongData marks an error that reports bytes other than those expected.
var ErrWrongData = errors.New("wrong data")

// period is the length after which file contents repeat. It is prime, so that bytes misplaced by
// any usual stride or block size do not match.
const period = 1_000_003

// tape holds one period of contents and enough of the next that any record is one slice of it.
// No byte is zero, so a hole never passes for data.
var tape = sync.OnceValue(func() []byte {
	random := rand.New(rand.NewPCG(2, 0))
	t := make([]byte, period+MaxRecord)
	for i := range t {
		if i < period {
			t[i] = byte(1 + random.UintN(255))
		} else {
			t[i] = t[i-period]
		}
	}
	return t
})

// oldBytes returns what an existing file holds before a run.
func oldBytes(file int, offset, length int64) []byte {
	return tape()[(offset+int64(file)*101)%period:][:length]
}

// newBytes returns what a run writes.
func newBytes(file int, offset, length int64) []byte {
	return oldBytes(file, offset+period/2, length)
}

// Payload returns the first file's records end to end, for a program that writes them in one call.
func (p Pattern) Payload() []byte {
	payload := make([]byte, 0, p.Count*p.Record)
	for record := range p.Count {
		payload = append(payload, newBytes(0, record*p.Stride, p.Record)...)
	}
	return payload
}

// expect fills buf with what a file holds from start on after a run.
func (p Pattern) expect(file int, start int64, buf []byte) {
	end := start + int64(len(buf))
	if p.Access == Create {
		clear(buf)
	} else {
		copy(buf, oldBytes(file, start, end-start))
	}
	if p.Access == Read {
		return
	}
	for record := start / p.Stride; record*p.Stride < end; record++ {
		from, to := max(record*p.Stride, start), min(record*p.Stride+p.Record, end)
		if _, moved := p.owner(record); moved && from < to {
			copy(buf[from-start:], newBytes(file, from, to-from))
		}
	}
}

// writeOld creates an existing file, and leaves none of it in the page cache.
func (p Pattern) writeOld(file int, path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	for offset, size := int64(0), p.size(); offset < size && err == nil; offset += MaxRecord {
		_, err = f.Write(oldBytes(file, offset, min(MaxRecord, size-offset)))
	}
	return errors.Join(err, f.Sync(), dropPages(f), f.Close())
}

// verify compares a file's length and every byte of it with what a run should have left.
func (p Pattern) verify(file int, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err = errors.Join(err, dropPages(f)); err != nil {
		return err
	}
	size := p.size()
	if info.Size() != size {
		return fmt.Errorf("%w: %s has %d bytes, not %d", ErrWrongData, path, info.Size(), size)
	}
	got, want := make([]byte, MaxRecord), make([]byte, MaxRecord)
	for offset := int64(0); offset < size; offset += MaxRecord {
		n := min(MaxRecord, size-offset)
		if _, err := io.ReadFull(f, got[:n]); err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
		p.expect(file, offset, want[:n])
		if err := compare(path, offset, got[:n], want[:n]); err != nil {
			return err
		}
	}
	return nil
}

// compare names the first difference between two slices of equal length that lie at offset in a file.
func compare(path string, offset int64, got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("%w: byte %d of %s is %#02x, not %#02x", ErrWrongData, offset+int64(i), path, got[i], want[i])
}

func dropPages(f *os.File) error {
	return os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}
