// Package manifests checks the Compose file and the Kubernetes Job with their platforms' own decoders.
package manifests

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

func decodeJob(t *testing.T, text string) (*batchv1.Job, error) {
	t.Helper()
	scheme := runtime.NewScheme()
	require.NoError(t, batchv1.AddToScheme(scheme))
	var job batchv1.Job
	_, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer().Decode([]byte(text), nil, &job)
	return &job, err
}

func decodeCompose(t *testing.T, text string) (*types.Project, error) {
	t.Helper()
	return loader.LoadWithContext(t.Context(), types.ConfigDetails{
		WorkingDir:  "..",
		ConfigFiles: []types.ConfigFile{{Filename: "compose.yaml", Content: []byte(text)}},
		Environment: types.Mapping{"STORE": "/gluster/run", "SHARED": "/run/sievefs"},
	}, func(o *loader.Options) { o.SetProjectName("sievefs", true) })
}

func TestTheDecodersRefuseAMisspeltKey(t *testing.T) {
	_, err := decodeJob(t, strings.Replace(read(t, "../job.yaml"), "mountPropagation", "mountpropagation", 1))
	require.ErrorContains(t, err, "mountpropagation")
	_, err = decodeCompose(t, strings.Replace(read(t, "../compose.yaml"), "cap_add", "add_cap", 1))
	require.ErrorContains(t, err, "add_cap")
}

func TestTheJobHasANativeSidecarWhoseMountReachesIt(t *testing.T) {
	job, err := decodeJob(t, read(t, "../job.yaml"))
	require.NoError(t, err)
	pod := job.Spec.Template.Spec
	sidecar, app := pod.InitContainers[len(pod.InitContainers)-1], pod.Containers[0]

	require.Equal(t, corev1.ContainerRestartPolicyAlways, *sidecar.RestartPolicy)
	require.True(t, *sidecar.SecurityContext.Privileged)
	require.GreaterOrEqual(t, *pod.TerminationGracePeriodSeconds, int64(60))

	probe, port := sidecar.StartupProbe.HTTPGet, sidecar.Ports[0]
	require.Equal(t, "/healthz", probe.Path)
	require.Equal(t, port.Name, probe.Port.String())
	require.Contains(t, sidecar.Args, "--listen=:"+strconv.Itoa(int(port.ContainerPort)))

	shared := app.VolumeMounts[0]
	require.Equal(t, corev1.MountPropagationHostToContainer, *shared.MountPropagation)
	i := slices.IndexFunc(sidecar.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == shared.Name })
	require.Equal(t, corev1.MountPropagationBidirectional, *sidecar.VolumeMounts[i].MountPropagation)
	require.Equal(t, sidecar.VolumeMounts[i].MountPath, path.Dir(sidecar.Args[len(sidecar.Args)-1]))
}

func TestTheComposeJobWaitsForAHealthySidecar(t *testing.T) {
	project, err := decodeCompose(t, read(t, "../compose.yaml"))
	require.NoError(t, err)
	sidecar, job := project.Services["sievefs"], project.Services["job"]

	require.Equal(t, types.ServiceConditionHealthy, job.DependsOn["sievefs"].Condition)
	require.NotEmpty(t, sidecar.HealthCheck.Test)
	require.GreaterOrEqual(t, time.Duration(*sidecar.StopGracePeriod), time.Minute)
	require.FileExists(t, path.Join(sidecar.Build.Context, sidecar.Build.Dockerfile))
}
