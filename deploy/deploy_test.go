// Package deploy tests the manifests beside it.
package deploy

import (
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/sidepost/sidepost/config"
)

const secret = "t0123456789abcdef"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	must(t, err)
	return string(text)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, yaml.UnmarshalStrict([]byte(text), &value))
	return value
}

func eachFile(t *testing.T, folder string, test func(t *testing.T, name string)) {
	entries, err := os.ReadDir(folder)
	must(t, err)
	for _, entry := range entries {
		t.Run(entry.Name(), func(t *testing.T) { test(t, filepath.Join(folder, entry.Name())) })
	}
}

// load checks the variables on top of the image's own.
func load(t *testing.T, env ...string) *config.Config {
	t.Helper()
	var all []string
	for line := range strings.Lines(read(t, "../Dockerfile")) {
		if variable, ok := strings.CutPrefix(strings.TrimSpace(line), "ENV "); ok {
			all = append(all, variable)
		}
	}
	cfg, err := config.Load(append(all, env...), nil)
	must(t, err)
	if len(cfg.Subscriptions) == 0 {
		t.Fatal("no subscription is declared")
	}
	return cfg
}

// variables resolves secrets, references and the settings file, which is in files.
func variables(env []corev1.EnvVar, files string) (resolved []string) {
	var references []string
	for _, v := range env {
		switch {
		case v.ValueFrom != nil:
			v.Value = secret
		case v.Name == "SIDEPOST_CONFIG":
			v.Value = filepath.Join(files, path.Base(v.Value))
		}
		resolved = append(resolved, v.Name+"="+strings.NewReplacer(references...).Replace(v.Value))
		references = append(references, "$("+v.Name+")", v.Value)
	}
	return resolved
}

// decodeKubernetes returns a manifest's Pod, and a folder of its ConfigMaps' files.
func decodeKubernetes(t *testing.T, name string) (pod corev1.PodSpec, files string) {
	t.Helper()
	files = t.TempDir()
	for document := range strings.SplitSeq(read(t, name), "\n---\n") {
		var meta metav1.TypeMeta
		must(t, yaml.Unmarshal([]byte(document), &meta))
		switch kind := meta.APIVersion + " " + meta.Kind; kind {
		case "apps/v1 Deployment":
			pod = decode[appsv1.Deployment](t, document).Spec.Template.Spec
		case "apps/v1 StatefulSet":
			pod = decode[appsv1.StatefulSet](t, document).Spec.Template.Spec
		case "v1 Service":
			decode[corev1.Service](t, document)
		case "v1 ConfigMap":
			for file, text := range decode[corev1.ConfigMap](t, document).Data {
				must(t, os.WriteFile(filepath.Join(files, file), []byte(text), 0o600))
			}
		default:
			t.Fatalf("unknown kind %s", kind)
		}
	}
	return pod, files
}

func TestKubernetes(t *testing.T) {
	eachFile(t, "kubernetes", func(t *testing.T, name string) {
		pod, files := decodeKubernetes(t, name)
		first := append(pod.InitContainers, pod.Containers...)[0]
		if first.Name == "nats" {
			wantDurableServer(t, filepath.Join(files, "nats.conf"))
			return
		}
		cfg := load(t, variables(first.Env, files)...)
		if grace := time.Duration(*pod.TerminationGracePeriodSeconds) * time.Second; cfg.DrainTimeout >= grace {
			t.Errorf("a drain of %v does not fit in a grace period of %v", cfg.DrainTimeout, grace)
		}
		if len(pod.InitContainers) > 0 {
			wantSidecarOrder(t, cfg, first, pod.Containers[0])
		}
	})
}

func wantSidecarOrder(t *testing.T, cfg *config.Config, sidecar, app corev1.Container) {
	t.Helper()
	delivery := cfg.Subscriptions[0].Delivery
	if *sidecar.RestartPolicy != corev1.ContainerRestartPolicyAlways || sidecar.StartupProbe.HTTPGet.Path != "/startup" || delivery.PushReadyURL == "" {
		t.Error("the sidecar must start first, and pull only once the application is ready")
	}
	hook := app.Lifecycle.PreStop.HTTPGet
	if strings.Join(sidecar.Lifecycle.PreStop.Exec.Command, " ") != "/sidepost drain" || hook.Path != "/drained" || ":"+hook.Port.String() != cfg.HealthAddress {
		t.Error("the application must outlast the sidecar's drain")
	}
	if delivery.PushTimeout >= cfg.DrainTimeout {
		t.Errorf("a push of %v does not fit in a drain of %v", delivery.PushTimeout, cfg.DrainTimeout)
	}
}

func wantDurableServer(t *testing.T, file string) {
	t.Helper()
	t.Setenv("POD_NAME", "nats-0")
	t.Setenv("NATS_TOKEN", secret)
	options, err := server.ProcessConfigFile(file)
	must(t, err)
	if !options.SyncAlways || options.MaxPayload < 11_000_000 || options.Authorization != secret {
		t.Errorf("sync always %v, max payload %d, token %q", options.SyncAlways, options.MaxPayload, options.Authorization)
	}
}

func TestSidecarAllowsATwentyMinuteHandler(t *testing.T) {
	pod, files := decodeKubernetes(t, "kubernetes/sidecar.yaml")
	if got := load(t, variables(pod.InitContainers[0].Env, files)...).Subscriptions[0].Delivery.PushTimeout; got <= 20*time.Minute {
		t.Errorf("the push timeout is %v", got)
	}
}

type cloudRunMetadata struct {
	Name        string
	Annotations map[string]string
}

type cloudRunManifest struct {
	APIVersion, Kind string
	Metadata         cloudRunMetadata
	Spec             struct {
		Template struct {
			Metadata cloudRunMetadata
			Spec     struct {
				ServiceAccountName string
				Containers         []struct {
					Name, Image  string
					Ports        []struct{ ContainerPort int }
					Env          []corev1.EnvVar
					StartupProbe corev1.Probe
					Resources    struct{ Limits corev1.ResourceList }
				}
			}
		}
	}
}

func TestCloudRun(t *testing.T) {
	eachFile(t, "cloud-run", func(t *testing.T, name string) {
		manifest := decode[cloudRunManifest](t, read(t, name))
		template := manifest.Spec.Template
		cfg := load(t, append(variables(template.Spec.Containers[1].Env, ""), "K_SERVICE=orders")...)
		if cfg.DrainTimeout >= 10*time.Second {
			t.Errorf("a drain of %v is cut short by SIGKILL", cfg.DrainTimeout)
		}
		notes := template.Metadata.Annotations
		if manifest.Kind == "Service" && (notes["run.googleapis.com/cpu-throttling"] != "false" || notes["autoscaling.knative.dev/minScale"] != "1") {
			t.Errorf("a service needs CPU and an instance between requests, got %v", notes)
		}
	})
}

func TestCompose(t *testing.T) {
	sidepost := decode[struct {
		Services map[string]struct {
			Image, Build   string
			DependsOn      []string `json:"depends_on"`
			Environment    map[string]string
			Ports, Volumes []string
		}
		Volumes map[string]struct{}
	}](t, read(t, "compose.yaml")).Services["sidepost"]
	var env []string
	for name, value := range sidepost.Environment {
		env = append(env, name+"="+value)
	}
	load(t, env...)
	for _, port := range sidepost.Ports {
		if !strings.HasPrefix(port, "127.0.0.1:") {
			t.Errorf("port %s lets in anyone on the network", port)
		}
	}
}
