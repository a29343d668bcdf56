package main

import (
	"bytes"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// build makes an image from a fresh copy of a program, and returns the archive's path.
func build(t *testing.T, base, arch, program string, mode os.FileMode) (string, error) {
	dir := t.TempDir()
	file, archive := filepath.Join(dir, "cordon"), filepath.Join(dir, "image.tar")
	if err := os.WriteFile(file, []byte(program), mode); err != nil {
		t.Fatal(err)
	}
	r := recipe{base: base, arch: arch, programs: []string{file}, created: time.Unix(1e9, 0).UTC()}
	return archive, r.write(archive, "registry.test/cordon:1")
}

func TestImage(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	system := must(crane.Image(map[string][]byte{"etc/passwd": []byte("root:x:0:0::/root:/bin/sh"), "bin/sh": []byte("a shell")}))
	settings := must(system.ConfigFile())
	settings.Architecture, settings.Config = "arm64", v1.Config{Env: []string{"HOME=/root", "PATH=/bin"}, Cmd: []string{"sh"}}
	system = must(mutate.ConfigFile(system, settings))
	pushed, saved := strings.TrimPrefix(server.URL, "http://")+"/system:1", filepath.Join(t.TempDir(), "system.tar")
	if err := crane.Push(system, pushed); err != nil {
		t.Fatal(err)
	} else if err := crane.Save(system, "system:1", saved); err != nil {
		t.Fatal(err)
	}

	for _, base := range []string{pushed, "docker-archive:" + saved} {
		first := must(build(t, base, "arm64", "a program", 0o755))
		if again := must(build(t, base, "arm64", "a program", 0o600)); !bytes.Equal(must(os.ReadFile(first)), must(os.ReadFile(again))) {
			t.Errorf("%s: two builds differ", base)
		}
		image := must(tarball.ImageFromPath(first, nil))
		want := map[string]string{"/bin/sh": "a shell", "/usr/local/bin/cordon": "a program",
			"/etc/passwd": "root:x:0:0::/root:/bin/sh\ncordon:x:65532:65532::/home/cordon:/bin/sh\n"}
		for file, text := range want {
			if got := must(readFiles(image, file))[file]; got != text {
				t.Errorf("%s: %s holds %q", base, file, got)
			}
		}
		c := must(image.ConfigFile()).Config
		if c.User != "65532:65532" || len(c.Cmd) > 0 || !slices.Equal(c.Entrypoint, []string{"/usr/local/bin/cordon"}) ||
			!slices.Equal(c.Env, []string{"PATH=/bin", "HOME=/home/cordon"}) {
			t.Errorf("%s: it runs as %+v", base, c)
		}
		if _, err := build(t, base, "amd64", "a program", 0o755); err == nil || !strings.Contains(err.Error(), "is for arm64") {
			t.Errorf("%s: a base of another architecture gave %v", base, err)
		}
	}
}
