package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sievefs/integration/rig"
)

// baseImage has no files of its own. With the host's /usr bound into it, it stands in for Debian
// and for the Go image, so that no test needs a registry.
const baseImage = "localhost/base"

// runc works with hybrid cgroups, which crun refuses. The limits are ones that a confined root can set.
const podmanConfig = `[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
`

// podman is a container engine that keeps all its state in directories of the test's own.
type podman struct {
	t   *testing.T
	dir string
}

func newPodman(t *testing.T) podman {
	t.Helper()
	p := podman{t, rig.TempDir(t)}
	rig.MountKernel(t, "tmpfs", p.dir, "") // unmounting it takes podman's own mounts along
	require.NoError(t, os.WriteFile(p.dir+"/containers.conf", []byte(podmanConfig), 0o644))
	t.Setenv("CONTAINERS_CONF", p.dir+"/containers.conf")
	t.Cleanup(p.removeContainers)

	rig.Shell(t, p.dir, `mkdir base; cd base; mkdir -m 1777 tmp; for d in bin lib lib64; do ln -s usr/$d; done; tar -cf ../base.tar .`)
	p.run("import", "--change", "ENV PATH=/go/bin:/usr/bin", "--change", "ENV GOMODCACHE=/modules", "--change", "ENV GOCACHE=/cache",
		p.dir+"/base.tar", baseImage)
	return p
}

func (p podman) command(args ...string) *exec.Cmd {
	state := []string{"--root", p.dir + "/root", "--runroot", p.dir + "/run", "--tmpdir", p.dir + "/tmp"}
	return rig.Command(p.t, "podman", slices.Concat(state, args)...)
}

func (p podman) run(args ...string) string {
	p.t.Helper()
	return strings.TrimSpace(rig.Output(p.t, p.command(args...)))
}

func (p podman) removeContainers() { p.run("rm", "--all", "--force", "--time", "0") }

// buildImage builds the Dockerfile with the host's Go and its caches.
func (p podman) buildImage(tag string) {
	p.t.Helper()
	goEnv := func(name string) string {
		dir, err := filepath.EvalSymlinks(strings.TrimSpace(rig.Run(p.t, "go", "env", name)))
		require.NoError(p.t, err)
		return dir
	}
	p.run("build", "--pull=never", "--network=none", "--tag", tag,
		"--build-arg", "GO_IMAGE="+baseImage, "--build-arg", "VERSION="+testVersion,
		"--volume", goEnv("GOROOT")+":/go:ro",
		"--volume", goEnv("GOMODCACHE")+":/modules:ro",
		"--volume", goEnv("GOCACHE")+":/cache",
		rig.SourceDir(p.t))
}
