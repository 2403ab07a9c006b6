package doctor

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

// Speed is what a program sees when it uses the store directly.
type Speed struct {
	SmallWrite time.Duration // one strided record, with its share of the final sync
	Sync       time.Duration // one record and a sync
	Lock       time.Duration // taking and releasing a range lock
	LockErr    error

	WriteRate float64 // bytes a second
	ReadRate  float64 // bytes a second, with O_DIRECT
	DirectErr error
}

const (
	recordSize, recordStride = 64, 256

	blockSize, maxBlocks = units.MiB, 32
	sampleSize           = "32MiB"

	// stepTime keeps the whole examination to a second or two on a slow store.
	stepTime = 200 * time.Millisecond
)

// sample is a scratch file that has no name, so that not even SIGKILL leaves it behind.
type sample struct {
	file  *os.File
	block []byte // page-aligned, for O_DIRECT
}

func measure(dir string) (Speed, error) {
	block, err := unix.Mmap(-1, 0, blockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return Speed{}, err
	}
	defer func() { _ = unix.Munmap(block) }()
	_, _ = rand.Read(block) // a store may compress zeros

	file, err := os.CreateTemp(dir, ".sievefs-doctor-")
	if err != nil {
		return Speed{}, err
	}
	defer file.Close()
	direct, directErr := os.OpenFile(file.Name(), os.O_RDONLY|unix.O_DIRECT, 0)
	if directErr == nil {
		defer direct.Close()
	}
	if err := os.Remove(file.Name()); err != nil {
		return Speed{}, err
	}

	s := sample{file, block}
	speed, blocks, err := s.measureWrites()
	if err != nil {
		return Speed{}, err
	}
	speed.Lock, _, speed.LockErr = repeat(200, s.lock, nil)
	if directErr == nil {
		speed.ReadRate, directErr = s.measureReads(direct, blocks)
	}
	speed.DirectErr = cmp.Or(errors.Unwrap(directErr), directErr) // without the scratch file's name
	return speed, nil
}

func (s sample) measureWrites() (speed Speed, blocks int, err error) {
	if speed.SmallWrite, _, err = repeat(20000, s.writeRecord, s.file.Sync); err != nil {
		return speed, 0, err
	}
	if speed.Sync, _, err = repeat(50, func(i int) error { return errors.Join(s.writeRecord(i), s.file.Sync()) }, nil); err != nil {
		return speed, 0, err
	}
	perBlock, blocks, err := repeat(maxBlocks, s.writeBlock, s.file.Sync)
	speed.WriteRate = blockSize / perBlock.Seconds()
	return speed, blocks, err
}

func (s sample) measureReads(direct *os.File, blocks int) (rate float64, err error) {
	perBlock, _, err := repeat(blocks, func(i int) error {
		_, err := direct.ReadAt(s.block, int64(i)*blockSize)
		return err
	}, nil)
	return blockSize / perBlock.Seconds(), err
}

func (s sample) writeRecord(i int) error {
	_, err := s.file.WriteAt(s.block[:recordSize], int64(i)*recordStride)
	return err
}

func (s sample) writeBlock(i int) error {
	_, err := s.file.WriteAt(s.block, int64(i)*blockSize)
	return err
}

// lock tries the far range where a mount keeps its own locks.
func (s sample) lock(int) error {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: 1 << 62, Len: blockSize}
	if err := unix.FcntlFlock(s.file.Fd(), unix.F_OFD_SETLK, &lock); err != nil {
		return err
	}
	lock.Type = unix.F_UNLCK
	return unix.FcntlFlock(s.file.Fd(), unix.F_OFD_SETLK, &lock)
}

// repeat runs step until most calls or stepTime are up, and then finish, if there is one.
func repeat(most int, step func(i int) error, finish func() error) (each time.Duration, calls int, err error) {
	start := time.Now()
	for err == nil && (calls == 0 || calls < most && time.Since(start) < stepTime) {
		err = step(calls)
		calls++
	}
	if err == nil && finish != nil {
		err = finish()
	}
	return time.Since(start) / time.Duration(calls), calls, err
}
