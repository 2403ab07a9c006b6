// Package doctor examines a would-be backing directory and the host, and says whether sievefs
// will help there and what to change. Examine gathers the facts; Report only judges them.
package doctor

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"sievefs/internal/mounter"
	"sievefs/internal/options"
	"sievefs/internal/store"
)

// Findings are the facts about one directory on this host.
type Findings struct {
	Dir     string
	Options options.Options
	Profile store.Profile

	Speed    Speed
	SpeedErr error // why the store could not be measured

	Kernel   string
	CPUs     int
	Mounting string // how this user would mount
	MountErr error  // why this user cannot
}

// Examine fails only if it can learn nothing about dir.
func Examine(dir string, o options.Options) (Findings, error) {
	dir, err := mounter.ResolveDirectory("directory", dir)
	if err != nil {
		return Findings{}, err
	}
	f := Findings{Dir: dir, Options: o, CPUs: runtime.NumCPU()}
	if f.Profile, err = identify(dir, o.Locks); err != nil {
		return Findings{}, err
	}
	if f.Profile.Type == mounter.Type {
		return Findings{}, fmt.Errorf("%s is on a sievefs mount; examine its backing directory, or run `sievefs stats`", dir)
	}
	var host unix.Utsname
	if err := unix.Uname(&host); err != nil {
		return Findings{}, err
	}
	f.Kernel = unix.ByteSliceToString(host.Release[:])
	f.Mounting, f.MountErr = howToMount()
	f.Speed, f.SpeedErr = measure(dir)
	return f, nil
}

// Err returns what kept the examination from being complete, or would keep this user from mounting.
func (f Findings) Err() error {
	if f.SpeedErr != nil {
		return fmt.Errorf("cannot measure the store: %w; name a directory where this user can write %s", f.SpeedErr, sampleSize)
	}
	return f.MountErr
}

func identify(dir string, locks options.Locks) (store.Profile, error) {
	file, err := os.Open(dir)
	if err != nil {
		return store.Profile{}, err
	}
	defer file.Close()
	return store.Identify(int(file.Fd()), locks)
}

func howToMount() (string, error) {
	device, err := mounter.OpenDevice()
	if err != nil {
		return "", err
	}
	_ = unix.Close(device)
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		return "", fmt.Errorf("read the capabilities: %w", err)
	}
	if capabilities[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0 {
		return "directly", nil
	}
	if os.Geteuid() == 0 {
		return "", errors.New("root cannot mount without CAP_SYS_ADMIN; grant it (--cap-add SYS_ADMIN), or pass a mounted /dev/fd/N")
	}
	helper, err := mounter.FindHelper()
	if err != nil {
		return "", fmt.Errorf("%w; install the fuse3 package, or mount as root", err)
	}
	return "through " + helper, nil
}
