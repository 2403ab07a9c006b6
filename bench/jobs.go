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
	"slices"
	"strconv"
	"time"

	"sievefs/bench/programs"
	"sievefs/internal/bench"
)

// patternJob makes one call for each record, or one call in all for ROMIO.
type patternJob bench.Pattern

func (j patternJob) run(ctx context.Context, s *stage) (bench.Sample, error) {
	trial, err := bench.NewTrial(bench.Pattern(j), s.Site)
	if err != nil {
		return bench.Sample{}, err
	}
	sample, err := s.Measure(func() (time.Duration, error) {
		if s.contender == romio {
			return runROMIO(ctx, s, trial)
		}
		return trial.Run(ctx, s.pin([]string{s.config.self, "--worker"}))
	})
	if err == nil {
		err = verifyTrial(s, trial)
	}
	return sample, errors.Join(err, trial.Remove())
}

// verifyTrial fails on wrong data, unless a peer wrote it: that is a finding to report.
func verifyTrial(s *stage, trial *bench.Trial) error {
	err := trial.Verify()
	// rclone uploads after close has returned. The wait is not charged to it.
	for deadline := time.Now().Add(10 * time.Second); s.contender == rclone && err != nil && time.Now().Before(deadline); {
		time.Sleep(50 * time.Millisecond)
		err = trial.Verify()
	}
	if errors.Is(err, bench.ErrWrongData) && slices.Contains(s.row.peers, s.contender) {
		s.wrongData = err.Error()
		return nil
	}
	return err
}

func runROMIO(ctx context.Context, s *stage, trial *bench.Trial) (time.Duration, error) {
	p := trial.Pattern
	cmd := exec.CommandContext(ctx, s.config.tool("romio"), trial.Paths(s.Dirs[0])[0],
		strconv.FormatInt(p.Record, 10), strconv.FormatInt(p.Stride, 10), strconv.FormatInt(p.Count, 10))
	cmd.Stdin = bytes.NewReader(p.Payload())
	var took time.Duration
	err := decodeOutput(cmd, &took)
	return took, err
}

// decodeOutput runs a command that prints JSON.
func decodeOutput(cmd *exec.Cmd, into any) error {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, into)
	}
	if err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// expectContent checks a file's length and every byte.
func expectContent(path string, want []byte) error {
	got, err := os.ReadFile(path)
	if err == nil && !bytes.Equal(got, want) {
		return fmt.Errorf("%w: the %d bytes of %s are not the %d expected", bench.ErrWrongData, len(got), path, len(want))
	}
	return err
}

// fioStrided is the headline pattern, made and timed by a tool that is not ours.
type fioStrided struct{}

func (fioStrided) run(ctx context.Context, s *stage) (bench.Sample, error) {
	const count, record, gap = 16 * kib, 64, 192
	f := s.newFile()
	sample, err := s.Measure(func() (time.Duration, error) {
		return fio(ctx, f.timed, fmt.Sprint("--rw=write:", gap), fmt.Sprint("--bs=", record), "--buffer_pattern=0xa5",
			fmt.Sprint("--size=", count*(record+gap)), fmt.Sprint("--io_size=", count*record))
	})
	if err != nil {
		return sample, err
	}
	want := bytes.Repeat(append(bytes.Repeat([]byte{0xa5}, record), make([]byte, gap)...), count)
	return sample, errors.Join(expectContent(f.server, want[:len(want)-gap]), os.Remove(f.setup))
}

// fioRandom has fio verify its random writes twice: where it made them, and on the server's copy.
type fioRandom struct{}

func (fioRandom) run(ctx context.Context, s *stage) (bench.Sample, error) {
	args := []string{"--rw=randwrite", "--bs=256", "--size=4m", "--verify=crc32c", "--verify_state_save=0"}
	f := s.newFile()
	sample, err := s.Measure(func() (time.Duration, error) { return fio(ctx, f.timed, args...) })
	if err != nil {
		return sample, err
	}
	stored, err := os.ReadFile(f.server)
	if err != nil {
		return sample, err
	}
	copied := filepath.Join(s.scratch, "fio") // fio opens for writing, which nothing may do on the server
	if err := os.WriteFile(copied, stored, 0o600); err != nil {
		return sample, err
	}
	_, err = fio(ctx, copied, append(args, "--verify_only")...)
	return sample, errors.Join(err, os.Remove(f.setup))
}

// fio returns the time that fio reports for its writes and the fsync after them.
func fio(ctx context.Context, path string, args ...string) (time.Duration, error) {
	var output struct {
		Jobs [1]struct {
			Write struct{ Runtime int64 }
		}
	}
	err := decodeOutput(exec.CommandContext(ctx, "fio", append([]string{
		"--name=bench", "--filename=" + path, "--output-format=json",
		"--ioengine=psync", "--fallocate=none", "--create_on_open=1", "--end_fsync=1",
	}, args...)...), &output)
	return time.Duration(output.Jobs[0].Write.Runtime) * time.Millisecond, err
}

// programJob compares what a real program reads and stores with a run on the local disk.
type programJob struct {
	program programs.Program

	work     string // empty until prepared
	checksum string
	stored   []byte
}

func (j *programJob) run(ctx context.Context, s *stage) (bench.Sample, error) {
	if j.work == "" {
		if err := j.prepare(ctx, filepath.Join(s.scratch, j.program.Name)); err != nil {
			return bench.Sample{}, err
		}
	}
	f := s.newFile()
	sample, err := s.time(func() error {
		checksum, err := j.program.Run(ctx, j.work, f.timed)
		if err == nil && checksum != j.checksum {
			return fmt.Errorf("%w: the program read back other data than on a local disk", bench.ErrWrongData)
		}
		return err
	})
	if err != nil {
		return sample, err
	}
	return sample, errors.Join(expectContent(f.server, j.stored), os.Remove(f.setup))
}

func (j *programJob) prepare(ctx context.Context, work string) (err error) {
	if err := j.program.Prepare(ctx, work); err != nil {
		return err
	}
	j.work = work
	reference := filepath.Join(work, "reference")
	if j.checksum, err = j.program.Run(ctx, work, reference); err != nil {
		return err
	}
	j.stored, err = os.ReadFile(reference)
	return err
}

// smallFiles takes a set of files through each step of their lives in turn.
type smallFiles struct{}

func (smallFiles) run(_ context.Context, s *stage) (bench.Sample, error) {
	const count, size = 400, 4 * kib
	files, content := make([]file, count), make([][]byte, count)
	for i := range files {
		files[i] = s.newFile()
		content[i] = bytes.Repeat([]byte(fmt.Sprintf("%07d\n", i)), size/8)
	}
	var took time.Duration
	steps := []struct {
		timed bool
		do    func(i int) error
	}{
		{true, func(i int) error { return os.WriteFile(files[i].timed, content[i], 0o600) }},
		{true, func(i int) error { return expectSize(files[i].timed, size) }},
		{true, func(i int) error { return expectContent(files[i].timed, content[i]) }},
		{false, func(i int) error { return expectContent(files[i].server, content[i]) }},
		{true, func(i int) error { return os.Remove(files[i].timed) }},
	}
	return s.Measure(func() (time.Duration, error) {
		for _, step := range steps {
			start := time.Now()
			if err := repeat(count, step.do); err != nil {
				return 0, err
			}
			if step.timed {
				took += time.Since(start)
			}
		}
		return took, nil
	})
}

func expectSize(path string, size int64) error {
	info, err := os.Stat(path)
	if err == nil && info.Size() != size {
		return fmt.Errorf("%w: %s has %d bytes, not %d", bench.ErrWrongData, path, info.Size(), size)
	}
	return err
}

func repeat(count int, do func(i int) error) error {
	for i := range count {
		if err := do(i); err != nil {
			return err
		}
	}
	return nil
}
