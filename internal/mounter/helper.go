package mounter

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// FindHelper returns the path of fusermount3, the set-uid program that mounts for ordinary users.
func FindHelper() (string, error) {
	for _, name := range []string{"fusermount3", "/usr/bin/fusermount3", "/bin/fusermount3"} { // mount(8) passes no PATH
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("fusermount3 is not installed")
}

// mountWithHelper has fusermount3 mount, and send the device back over a socket.
func mountWithHelper(r Request, flags uintptr) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("make a socket for fusermount3: %w", err)
	}
	ours, theirs := pair[0], os.NewFile(uintptr(pair[1]), "socket")
	defer unix.Close(ours)

	source := strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(r.Backing)
	options := slices.Concat(helperOptions(flags), r.fuseOptions(), []string{"subtype=" + subtype, "fsname=" + source})
	err = runHelper(theirs, "-o", strings.Join(options, ","), "--", r.Mountpoint)
	_ = theirs.Close()
	if err != nil {
		return -1, fmt.Errorf("cannot mount on %s: %w; %s", r.Mountpoint, err, helperRemedy(err))
	}
	device, err := receiveDescriptor(ours)
	if err != nil {
		_ = Detach(r.Mountpoint)
		return -1, fmt.Errorf("receive the device from fusermount3: %w", err)
	}
	return device, nil
}

func helperRemedy(err error) string {
	if strings.Contains(err.Error(), "user_allow_other") {
		return "have root add that line, or leave out --allow-other"
	}
	return "an ordinary user needs the fuse3 package and a mountpoint of their own"
}

// runHelper returns what fusermount3 printed as its error. The socket is for mounting only.
func runHelper(socket *os.File, args ...string) error {
	path, err := FindHelper()
	if err != nil {
		return err
	}
	helper := exec.Command(path, args...)
	if socket != nil {
		helper.ExtraFiles, helper.Env = []*os.File{socket}, []string{"_FUSE_COMMFD=3"}
	}
	output, err := helper.CombinedOutput()
	if err != nil && len(output) > 0 {
		return errors.New(strings.Join(strings.Fields(string(output)), " "))
	}
	return err
}

func receiveDescriptor(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return -1, errors.New("no descriptor came")
	}
	descriptors, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return -1, err
	}
	return descriptors[0], nil
}
