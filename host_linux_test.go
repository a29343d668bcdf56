package cordon_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

const allTools = "version: 1\nsandbox_tools: [shell, read_file, write_file, edit_file, list_files, search]\n"

// binDir holds cordon and the example agent.
var binDir string

func TestMain(m *testing.M) {
	if contract := os.Getenv("HARNESS_CONTRACT"); contract != "" {
		doomedHarness(contract)
		return
	}
	binDir = must(os.MkdirTemp("", "cordon-client-"))
	code := 1
	if out, err := exec.Command("go", "build", "-o", binDir, "./cmd/cordon", "./examples/agent").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build: %v\n%s", err, out)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(binDir)
	os.Exit(code)
}

// doomedHarness starts a server, does some work, and waits to be killed.
func doomedHarness(contract string) {
	ctx := context.Background()
	client := must(cordon.Connect(ctx, cordon.Options{Contract: contract}))
	result := must(client.Provision(ctx, cordon.Recipe{})).Call(ctx, "shell", "echo early >notes")
	fmt.Println(client.Token(), result.Run)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// A host is a new home with a workspace and a contract in it, and a cleared environment.
type host struct {
	*testing.T
	cordon.Options
	home string
}

func newHost(t *testing.T, contract string) *host {
	home := must(os.MkdirTemp("", "cordon-test-"))
	t.Cleanup(func() { check(fstree.RemoveTree(home)) })
	h := &host{t, cordon.Options{
		Contract: home + "/cordon.yaml", Workspace: home + "/project", Binary: binDir + "/cordon",
		Env: []string{"HOME=" + home, "PATH=" + binDir + ":/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8"},
	}, home}
	check(os.Mkdir(h.Workspace, 0o755))
	check(os.WriteFile(h.Contract, []byte(contract), 0o600))
	check(os.WriteFile(h.Workspace+"/greeting", []byte("helo\n"), 0o644))
	return h
}

func (h *host) connect() *cordon.Client {
	h.Helper()
	client, err := cordon.Connect(h.Context(), h.Options)
	if err != nil {
		h.Fatal(err)
	}
	h.Cleanup(func() {
		if err := client.Close(); err != nil {
			h.Error(err)
		}
	})
	return client
}

func (h *host) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Dir, command.Env = h.Workspace, h.Env
	return command
}

func (h *host) run(program string, args ...string) (stdout, stderr string) {
	h.Helper()
	var said strings.Builder
	command := h.command(program, args...)
	command.Stderr = &said
	out, err := command.Output()
	if err != nil {
		h.Fatalf("%s %q: %v\n%s%s", program, args, err, out, &said)
	}
	return string(out), said.String()
}

func (h *host) cordon(args ...string) string {
	h.Helper()
	out, _ := h.run(h.Binary, args...)
	return out
}

func (h *host) holds(name, want string) {
	h.Helper()
	if got, err := os.ReadFile(filepath.Join(h.Workspace, name)); string(got) != want {
		h.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func (h *host) eventually(what string, holds func() bool) {
	h.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			h.Fatal("it is still not true that " + what)
		}
	}
}

// call requires a call to fail in that layer, or with "" to succeed.
func (h *host) call(box *cordon.Sandbox, name, input string, layer cordon.Layer, texts ...string) cordon.Result {
	h.Helper()
	got := box.Call(h.Context(), name, input)
	if got.Failed != layer {
		h.Fatalf("%s %s: got %+v, want the layer %q", name, input, got, layer)
	} else if layer != "" {
		texts = append(texts, "error ("+string(layer)+"): ")
	}
	has(h.T, got.Output, texts...)
	return got
}
