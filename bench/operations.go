package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sievefs/internal/bench"
	"sievefs/internal/stats"
)

// operation repeats one kind of call on a file that another node has written.
// Its sample gives the times for one repetition.
type operation struct {
	count         int
	before, after []byte // the file's content
	do            func(path string, count int) error
}

func (o operation) run(_ context.Context, s *stage) (bench.Sample, error) {
	dir := s.newFile()
	f := s.file(filepath.Join(filepath.Base(dir.setup), "file"))
	if err := errors.Join(os.Mkdir(dir.setup, 0o700), os.WriteFile(f.setup, o.before, 0o600)); err != nil {
		return bench.Sample{}, err
	}
	sample, err := s.time(func() error { return o.do(f.timed, o.count) })
	if err != nil {
		return sample, err
	}
	sample.Wall /= time.Duration(o.count)
	sample.CPU /= time.Duration(o.count)
	return sample, errors.Join(expectContent(f.server, o.after), os.RemoveAll(dir.setup))
}

const line = "The same sixty-four bytes stand in each record of these files..\n"

func lines(count int) []byte { return bytes.Repeat([]byte(line), count) }

// onLine returns an operation that leaves a file of one line as it is.
func onLine(count int, do func(path string, i int) error) operation {
	return operation{count, lines(1), lines(1), func(path string, count int) error {
		return repeat(count, func(i int) error { return do(path, i) })
	}}
}

// whileOpen times the open and close of a file along with what is done between them.
func whileOpen(flags int, do func(f *os.File, count int) error) func(string, int) error {
	return func(path string, count int) error {
		f, err := os.OpenFile(path, flags, 0)
		if err != nil {
			return err
		}
		return errors.Join(do(f, count), f.Close())
	}
}

func createOp() operation {
	return onLine(200, func(path string, i int) error { return os.WriteFile(path+strconv.Itoa(i), lines(1), 0o600) })
}

func openOp() operation {
	open := whileOpen(os.O_RDONLY, func(*os.File, int) error { return nil })
	return onLine(1000, open)
}

func statOp() operation {
	return onLine(10_000, func(path string, _ int) error { return expectSize(path, int64(len(line))) })
}

func renameOp() operation {
	return onLine(200, func(path string, i int) error {
		names := [2]string{path, path + ".moved"}
		return unix.Rename(names[i%2], names[1-i%2])
	})
}

func lockOp() operation {
	return operation{500, lines(1), lines(1), whileOpen(os.O_RDWR, func(f *os.File, count int) error {
		return repeat(count, func(int) error {
			return errors.Join(
				unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1}),
				unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Len: 1}))
		})
	})}
}

const linesPerPage = 4 * kib / len(line)

func fsyncOp() operation {
	const count = 200
	page := lines(linesPerPage)
	return operation{count, nil, lines(count * linesPerPage), whileOpen(os.O_WRONLY, func(f *os.File, count int) error {
		return repeat(count, func(int) error {
			_, err := f.Write(page)
			return errors.Join(err, f.Sync())
		})
	})}
}

func appendOp() operation {
	const count = 4000
	return operation{count, nil, lines(count), whileOpen(os.O_WRONLY|os.O_APPEND, func(f *os.File, count int) error {
		return repeat(count, func(int) error {
			_, err := f.WriteString(line)
			return err
		})
	})}
}

func mmapOp() operation {
	const count = 4096
	content := lines(count * linesPerPage)
	return operation{count, make([]byte, len(content)), content, whileOpen(os.O_RDWR, func(f *os.File, _ int) error {
		pages, err := unix.Mmap(int(f.Fd()), 0, len(content), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return os.NewSyscallError("mmap", err)
		}
		copy(pages, content)
		return errors.Join(unix.Msync(pages, unix.MS_SYNC), unix.Munmap(pages))
	})}
}

// mountJob times a daemon from its start until the mount answers, or from SIGTERM until it exits.
type mountJob struct{ timeUnmount bool }

func (j mountJob) run(_ context.Context, s *stage) (bench.Sample, error) {
	start := time.Now()
	d, err := s.mount(s.Setup)
	if err != nil {
		return bench.Sample{}, err
	}
	mounted := time.Now()
	err = s.unmount(d)
	if j.timeUnmount {
		return bench.Sample{Wall: time.Since(mounted)}, err
	}
	return bench.Sample{Wall: mounted.Sub(start)}, err
}

// crowd is a directory of empty files. It is slow to make, so rows share it and it only grows.
type crowd struct{ size int }

const crowdDir = "crowd"

func crowdFile(s *stage, i int) file { return s.file(filepath.Join(crowdDir, strconv.Itoa(i))) }

func (c *crowd) grow(s *stage, size int) error {
	if c.size >= size {
		return nil
	}
	if err := os.MkdirAll(s.file(crowdDir).setup, 0o700); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(4)
	for ; c.size < size; c.size++ {
		path := crowdFile(s, c.size).setup
		group.Go(func() error { return unix.Mknod(path, unix.S_IFREG|0o600, 0) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// All contenders go through one client, whose first listing is the slowest.
	_, err := os.ReadDir(filepath.Join(os.Getenv("NODE_A"), crowdDir))
	return err
}

type listJob struct{ crowd *crowd }

func (j listJob) run(_ context.Context, s *stage) (bench.Sample, error) {
	const size = 50_000
	if err := j.crowd.grow(s, size); err != nil {
		return bench.Sample{}, err
	}
	return s.time(func() error {
		entries, err := os.ReadDir(s.file(crowdDir).timed)
		if err == nil && len(entries) != size {
			return fmt.Errorf("%w: %d entries, not %d", bench.ErrWrongData, len(entries), size)
		}
		return err
	})
}

type statsJob struct{ crowd *crowd }

func (j statsJob) run(ctx context.Context, s *stage) (bench.Sample, error) {
	const size = 10_000
	if err := j.crowd.grow(s, size); err != nil {
		return bench.Sample{}, err
	}
	// The process is forked first and held back: a child closes its copy of each open descriptor,
	// and those 10,000 FLUSH requests would be charged to the command.
	var answer bytes.Buffer
	cmd := exec.CommandContext(ctx, "sh", "-c", `read -r start; exec "$0" stats --json "$1"`, s.config.binary, s.Dirs[0])
	cmd.Stdout, cmd.Stderr = &answer, os.Stderr
	gate, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return bench.Sample{}, err
	}
	for i := range size {
		f, err := os.Open(crowdFile(s, i).timed)
		if err != nil {
			return bench.Sample{}, errors.Join(err, gate.Close(), cmd.Wait())
		}
		defer f.Close()
	}
	return s.time(func() error {
		var snapshot stats.Snapshot
		err := errors.Join(gate.Close(), cmd.Wait(), json.Unmarshal(answer.Bytes(), &snapshot))
		if err == nil && snapshot.OpenFiles != size {
			return fmt.Errorf("%w: stats counts %d open files, not %d", bench.ErrWrongData, snapshot.OpenFiles, size)
		}
		return err
	})
}
