package fs

import (
	"errors"
	"log"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"go.uber.org/zap"
)

// status turns an error into what the kernel is told.
func (f *FS) status(err error) fuse.Status {
	var errno syscall.Errno
	switch {
	case err == nil:
		return fuse.OK
	case !errors.As(err, &errno):
		f.log.Error("request failed", zap.Error(err))
		return fuse.EIO
	case errno == syscall.ENOSYS: // the kernel would never send that kind of request again
		return fuse.ENOTSUP
	case errno >= maxErrno: // NFS leaks its own codes, and the kernel would drop the reply
		return fuse.EIO
	}
	return fuse.Status(errno)
}

const maxErrno = 512

// protocolLog takes go-fuse's remarks, which are about requests that newer kernels add.
func (f *FS) protocolLog() *log.Logger {
	logger, _ := zap.NewStdLogAt(f.log, zap.DebugLevel) // fails only for an unknown level
	return logger
}
