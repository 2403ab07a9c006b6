package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// task is one worker's share of a trial. The conversation, in lines of JSON, is:
// task to the worker, signal back once it is ready, signal to start, span back.
type task struct {
	Pattern Pattern
	Worker  int
	Paths   []string
}

type signal struct{}

// span is a stretch of CLOCK_MONOTONIC, which all processes share.
type span struct{ Start, End time.Duration }

// workerEnv keeps the Go runtime from signalling or pausing a worker, so that it loads the
// filesystem and the processors as a C program would.
var workerEnv = []string{"GODEBUG=asyncpreemptoff=1", "GOGC=off"}

// runTogether starts the tasks at one moment, and returns how long they took between them.
func runTogether(ctx context.Context, command []string, tasks []task) (time.Duration, error) {
	var workers []*worker
	defer func() {
		for _, w := range workers {
			w.kill()
		}
	}()
	for _, t := range tasks {
		w, err := startWorker(ctx, command)
		if err != nil {
			return 0, err
		}
		workers = append(workers, w)
		if err := errors.Join(w.send(t), w.receive(&signal{})); err != nil {
			return 0, w.failure(ctx, err)
		}
	}
	for _, w := range workers {
		if err := w.send(signal{}); err != nil {
			return 0, w.failure(ctx, err)
		}
	}
	whole := span{Start: math.MaxInt64}
	for _, w := range workers {
		var s span
		if err := w.receive(&s); err != nil {
			return 0, w.failure(ctx, err)
		}
		whole = span{min(whole.Start, s.Start), max(whole.End, s.End)}
	}
	return whole.End - whole.Start, nil
}

// worker is the parent's end of a worker process.
type worker struct {
	*child
	send, receive func(any) error
}

func startWorker(ctx context.Context, command []string) (*worker, error) {
	c := newChild(ctx, command)
	c.cmd.Env = append(os.Environ(), workerEnv...)
	in, inErr := c.cmd.StdinPipe()
	out, outErr := c.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &worker{c, json.NewEncoder(in).Encode, json.NewDecoder(out).Decode}, c.cmd.Start()
}

func (w *worker) kill() {
	_ = w.cmd.Process.Kill() // it may have exited
	_ = w.cmd.Wait()         // its result came through the pipe
}

// failure explains why the conversation with a worker broke off.
func (w *worker) failure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return w.explain(errors.Join(w.cmd.Wait(), err))
}

// ServeWorker is the body of a worker process, which talks to Trial.Run on in and out.
func ServeWorker(in io.Reader, out io.Writer) error {
	receive, send := json.NewDecoder(in).Decode, json.NewEncoder(out).Encode
	var t task
	if err := receive(&t); err != nil {
		return fmt.Errorf("read the task: %w", err)
	}
	offsets, buf := t.Pattern.offsets(t.Worker), make([]byte, t.Pattern.Record)
	copy(buf, tape()) // both are paid for before the clock starts
	if err := errors.Join(send(signal{}), receive(&signal{})); err != nil {
		return fmt.Errorf("wait for the start: %w", err)
	}
	start, startErr := readClock(unix.CLOCK_MONOTONIC)
	err := t.perform(offsets, buf)
	end, endErr := readClock(unix.CLOCK_MONOTONIC)
	if err := errors.Join(startErr, err, endErr); err != nil {
		return err
	}
	return send(span{start, end})
}

// perform is the timed part of a task. After an error, the process's exit closes the files.
func (t task) perform(offsets []int64, buf []byte) error {
	flags := unix.O_WRONLY | unix.O_CREAT
	if t.Pattern.Access == Read {
		flags = unix.O_RDONLY
	}
	fds := make([]int, len(t.Paths))
	for file, path := range t.Paths {
		var err error
		if fds[file], err = unix.Open(path, flags, 0o600); err != nil {
			return fmt.Errorf("open %s: %w", path, err)
		}
	}
	for _, offset := range offsets {
		for file, fd := range fds {
			if err := t.move(file, fd, offset, buf); err != nil {
				return fmt.Errorf("record at %d of %s: %w", offset, t.Paths[file], err)
			}
		}
	}
	for file, fd := range fds {
		if t.Pattern.Access != Read {
			if err := unix.Fsync(fd); err != nil {
				return fmt.Errorf("fsync %s: %w", t.Paths[file], err)
			}
		}
		if err := unix.Close(fd); err != nil {
			return fmt.Errorf("close %s: %w", t.Paths[file], err)
		}
	}
	return nil
}

// move writes one record, or reads it into buf and checks it.
func (t task) move(file, fd int, offset int64, buf []byte) error {
	if t.Pattern.Access != Read {
		return transfer(unix.SYS_PWRITE64, fd, newBytes(file, offset, t.Pattern.Record), offset)
	}
	if err := transfer(unix.SYS_PREAD64, fd, buf, offset); err != nil {
		return err
	}
	return compare(t.Paths[file], offset, buf, oldBytes(file, offset, t.Pattern.Record))
}

// transfer makes one pread or pwrite. It is a raw call, because Go's scheduler answers a stream of
// blocking calls by waking a second thread every 20 µs, which takes a processor from the daemon.
func transfer(call uintptr, fd int, buf []byte, offset int64) error {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), uintptr(offset), 0, 0)
	if errno != 0 {
		return errno
	}
	if int(n) != len(buf) {
		return fmt.Errorf("only %d of %d bytes were moved", n, len(buf))
	}
	return nil
}

func readClock(clock int32) (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(clock, &now)
	return time.Duration(now.Nano()), os.NewSyscallError("clock_gettime", err)
}
