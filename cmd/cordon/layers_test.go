package main

import (
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const internal = "github.com/cordon-run/cordon/internal/"

// layers run from the top down. A package may import only from the layers below its own.
var layers = [][]string{
	{"cli"},
	{"server", "console"},
	{"packet"},
	{"certify"},
	{"run"},
	{"gateway"},
	{"control"},
	{"gate"},
	{"sandbox", "stage", "verifier", "product", "egress", "store", "secret", "preset", "target", "signer", "dirwatch"},
	{"policy"},
	{"catalog"},
	{"standin"},
	{"contract", "proof", "redact"},
	{"condition"},
	{"canon", "cookiefilter", "credential", "gitconfig", "plain", "saved", "version"},
}

func TestImportsPointDown(t *testing.T) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, internal+"...")
	out, err := list.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list: %v", err)
	}
	place := func(path string) (string, int) {
		top, _, _ := strings.Cut(strings.TrimPrefix(path, internal), "/")
		layer := slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, top) })
		if layer < 0 {
			t.Fatalf("%s is in no layer", path)
		}
		return top, layer
	}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		from, fromLayer := place(paths[0])
		for _, path := range paths[1:] {
			if strings.HasPrefix(path, internal) {
				if to, toLayer := place(path); to != from && toLayer <= fromLayer {
					t.Errorf("%s imports %s", paths[0], path)
				}
			}
			pure := fromLayer >= len(layers)-6
			if pure && slices.Contains([]string{"net", "net/http", "os/exec"}, path) || path == "os/exec" && from == "stage" {
				t.Errorf("%s imports %s", paths[0], path)
			}
		}
	}
}

// Go initialises net after CEL and protobuf, so init would wait for those too.
func TestInitDoesNotImportNet(t *testing.T) {
	list := exec.Command("go", "list", "-deps", internal+"sandbox/inside", internal+"cli/early")
	list.Env = append(list.Environ(), "GOOS=linux")
	out, err := list.Output()
	if all := strings.Fields(string(out)); err != nil || !slices.Contains(all, "syscall") || slices.Contains(all, "net/netip") {
		t.Errorf("init imports %s (%v)", all, err)
	}
}

// gate.Answer believes what it is told of a key, so a route that called it could skip the check of that.
func TestOnePlaceHandsVerdictsToTheGate(t *testing.T) {
	var callers []string
	tree := os.DirFS("../../internal")
	err := fs.WalkDir(tree, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(tree, path)
		if strings.Contains(string(text), "gate.Answer(") {
			callers = append(callers, path)
		}
		return err
	})
	if err != nil || !slices.Equal(callers, []string{"run/verdict.go"}) {
		t.Errorf("gate.Answer is called in %q (%v)", callers, err)
	}
}
