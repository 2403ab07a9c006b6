package deploy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"sievefs/integration/rig"
)

const sidecarImage = "localhost/sievefs"

// service is the part of a Compose service that decides whether the mount works.
type service struct {
	Command     []string
	User        string
	Devices     []string
	CapAdd      []string `yaml:"cap_add"`
	CapDrop     []string `yaml:"cap_drop"`
	SecurityOpt []string `yaml:"security_opt"`
	Healthcheck struct{ Test []string }
	Volumes     []struct {
		Source, Target string
		Bind           struct{ Propagation string }
	}
}

// flags returns the same settings for `podman run`.
func (s service) flags() []string {
	flags := []string{"--network=none", "--user=" + s.User}
	for flag, values := range map[string][]string{
		"--device": s.Devices, "--cap-add": s.CapAdd, "--cap-drop": s.CapDrop, "--security-opt": s.SecurityOpt,
	} {
		for _, value := range values {
			flags = append(flags, flag, value)
		}
	}
	for _, v := range s.Volumes {
		flags = append(flags, "--volume", strings.TrimSuffix(v.Source+":"+v.Target+":"+v.Bind.Propagation, ":"))
	}
	return flags
}

// pod runs the services of deploy/compose.yaml with podman.
type pod struct {
	podman
	store, shared string
	sidecar, job  service
}

func startPod(t *testing.T, engine podman) *pod {
	t.Helper()
	p := &pod{podman: podman{t, engine.dir}, store: rig.TempDir(t), shared: rig.TempDir(t)}
	require.NoError(t, os.Chown(p.store, 1000, 1000))
	rig.MountKernel(t, "tmpfs", p.shared, "mode=755")
	require.NoError(t, syscall.Mount("", p.shared, "", syscall.MS_SHARED, ""))
	require.NoError(t, os.Mkdir(p.shared+"/data", 0o755))
	p.readServices()

	t.Cleanup(func() {
		if t.Failed() {
			log, _ := p.command("logs", "sidecar").CombinedOutput() // it may never have started
			t.Logf("the sidecar printed:\n%s", log)
		}
		p.removeContainers()
	})
	p.run(slices.Concat([]string{"create", "--name=sidecar", "--env=SIEVEFS_MAX_AGE=10m", "--env=SIEVEFS_SIEVE_WRITES=always"},
		p.sidecar.flags(), []string{sidecarImage}, p.sidecar.Command)...)
	p.startSidecar()
	return p
}

func (p *pod) readServices() {
	text, err := os.ReadFile(rig.SourceDir(p.t) + "/deploy/compose.yaml")
	require.NoError(p.t, err)
	text = regexp.MustCompile(`\$\{STORE.*}`).ReplaceAllLiteral(text, []byte(p.store))
	text = regexp.MustCompile(`\$\{SHARED.*}`).ReplaceAllLiteral(text, []byte(p.shared))
	var file struct{ Services map[string]service }
	require.NoError(p.t, yaml.Unmarshal(bytes.ReplaceAll(text, []byte("$$"), []byte("$")), &file))
	p.sidecar, p.job = file.Services["sievefs"], file.Services["job"]
}

func (p *pod) startSidecar() {
	p.run("start", "sidecar")
	check := append([]string{"exec", "sidecar"}, p.sidecar.Healthcheck.Test[1:]...)
	rig.Await(p.t, "the sidecar is healthy", func() bool { return p.command(check...).Run() == nil })
}

// jobArgs returns podman's arguments for running a command as the job.
func (p *pod) jobArgs(command []string, flags ...string) []string {
	return slices.Concat([]string{"run", "--volume=/usr:/usr:ro"}, flags, p.job.flags(), []string{baseImage}, command)
}

// recordWriter writes records into each file that its input names, answers with the error, and
// never closes the file.
var recordWriter = rig.NewRole("record writer", func([]string) error {
	var open []*os.File // or the garbage collector would close them
	names := bufio.NewScanner(os.Stdin)
	for names.Scan() {
		f, err := os.Create(names.Text())
		if err == nil {
			open, err = append(open, f), jobRecords.Write(f)
		}
		fmt.Println(err)
	}
	runtime.KeepAlive(open)
	return names.Err()
})

// startWriter starts recordWriter as the job. It returns a function that has it write one file.
func (p *pod) startWriter() func(name string) string {
	self, err := os.Executable()
	require.NoError(p.t, err)
	cmd := p.command(p.jobArgs([]string{"/writer"}, "--interactive", "--volume", self+":/writer:ro", "--env", recordWriter.Variable())...)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(p.t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(p.t, err)
	require.NoError(p.t, cmd.Start())
	p.t.Cleanup(func() { require.NoError(p.t, errors.Join(input.Close(), cmd.Wait())) })

	answers := bufio.NewScanner(output)
	return func(name string) string {
		_, err := io.WriteString(input, "/sievefs/data/"+name+"\n")
		require.NoError(p.t, err)
		require.True(p.t, answers.Scan(), "the writer has exited")
		return answers.Text()
	}
}

func (p *pod) requireCleanStop() {
	p.run("stop", "--time=60", "sidecar")
	require.Equal(p.t, "0", p.run("inspect", "--format={{.State.ExitCode}}", "sidecar"))
	left, err := mountinfo.GetMounts(mountinfo.PrefixFilter(p.shared + "/data"))
	require.NoError(p.t, err)
	require.Empty(p.t, left)
}

func TestSidecar(t *testing.T) {
	const written = "<nil>"
	engine := newPodman(t)
	engine.buildImage(sidecarImage)

	t.Run("the image is small and knows its version", func(t *testing.T) {
		p := podman{t, engine.dir}
		size, err := strconv.Atoi(p.run("image", "inspect", "--format={{.Size}}", sidecarImage))
		require.NoError(t, err)
		require.Less(t, size, 30_000_000)
		require.Contains(t, p.run("run", "--network=none", sidecarImage, "--version"), testVersion)
	})

	t.Run("an unprivileged job writes through it", func(t *testing.T) {
		p := startPod(t, engine)
		p.run(p.jobArgs(p.job.Command)...)
		record := strings.Repeat("x", 64)
		rig.RequireFile(t, p.store+"/records", []byte(strings.Repeat(record+strings.Repeat("\x00", 192), 9999)+record))
		require.Equal(t, "1000:1000\n", rig.Run(t, "stat", "--format=%u:%g", p.store+"/records"))
		s, err := rig.ReadStats(p.shared + "/data")
		require.NoError(t, err)
		require.Positive(t, s.SievedSpans)
		p.requireCleanStop()
	})

	t.Run("stopping it drains an open file and leaves no mount", func(t *testing.T) {
		p := startPod(t, engine)
		require.Equal(t, written, p.startWriter()("f"))
		s, err := rig.ReadStats(p.shared + "/data")
		require.NoError(t, err)
		require.Positive(t, s.DirtyBytes)
		p.requireCleanStop()
		rig.RequireFile(t, p.store+"/f", jobRecords.Apply(nil))
	})

	t.Run("a running job opens files again after it is killed and restarted", func(t *testing.T) {
		p := startPod(t, engine)
		write := p.startWriter()
		require.Equal(t, written, write("before"))
		p.run("kill", "sidecar")
		p.run("wait", "sidecar")
		require.Contains(t, write("meanwhile"), syscall.ENOTCONN.Error())
		p.startSidecar()
		require.Equal(t, written, write("after"))
		p.requireCleanStop()
		rig.RequireFile(t, p.store+"/after", jobRecords.Apply(nil))
	})
}
