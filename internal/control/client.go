package control

import (
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"sievefs/internal/stats"
)

var (
	// ErrNotSievefs means that the path is not the root of a sievefs mount.
	ErrNotSievefs = errors.New("not a sievefs mountpoint")
	// ErrDead means that the path is on a FUSE mount that no daemon serves any more.
	ErrDead = errors.New("its daemon is gone")
)

// Stats asks the mount for its statistics.
func Stats(mountpoint string) (stats.Snapshot, error) {
	return ask[stats.Snapshot](mountpoint, StatsAttr)
}

// Flush asks the mount to make all its buffered data durable, and waits for the outcome.
func Flush(mountpoint string) (FlushReport, error) {
	return ask[FlushReport](mountpoint, FlushAttr)
}

func ask[Answer any](mountpoint, attr string) (answer Answer, err error) {
	value := make([]byte, MaxAnswer) // asking for the size first would make the request twice
	n, err := unix.Getxattr(mountpoint, attr, value)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Getxattr(mountpoint, attr, value)
	}
	switch {
	case errors.Is(err, unix.ENODATA), errors.Is(err, unix.EOPNOTSUPP):
		return answer, ErrNotSievefs
	case errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ECONNABORTED), errors.Is(err, unix.ECONNREFUSED):
		return answer, ErrDead
	case err != nil:
		return answer, err
	}
	if err := json.Unmarshal(value[:n], &answer); err != nil {
		return answer, fmt.Errorf("decode the daemon's answer: %w", err)
	}
	return answer, nil
}
