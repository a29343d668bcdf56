package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const internal = "github.com/cordon-run/cordon/internal/"

// layers run from the top down. A package may import only from its own folder, and from the layers below that.
var layers = [][]string{
	{"frontend/cli"},
	{"frontend/server", "frontend/console", "frontend/monitor"},
	{"frontend/e2b"},
	{"frontend/envd", "frontend/peer"},
	{"assurance/observe", "assurance/cases"},
	{"assurance/certify/host", "assurance/certify/adapter", "assurance/rehearse"},
	{"runs/launch", "runs/fleet", "runs/diffpage"},
	{"runs/service", "runs/promote"},
	{"runs/proofs", "runs/signin"},
	{"runs/supervisor"},
	{"runs/changes", "runs/notify", "runs/reviewkey"},
	{"runs/admission"},
	{"assurance/packet"},
	{"runs/toolimport", "runs/oauth", "runs/explain", "runs/pinned", "runs/resign", "assurance/receiptlog"},
	{"runs/reach", "runs/projectdir"},
	{"runs/runsecrets", "runs/images", "runs/disks"},
	{"runs/statedir", "assurance/certify"},
	{"actions/toolcall", "actions/egress"},
	{"actions/operator"},
	{"actions/gate"},
	{"sandbox", "stage", "store", "actions/target", "actions/usage", "secrets/secret", "rules/preset", "evidence/verifier", "evidence/signer", "base/dirwatch"},
	{"base/tracing"},
	{firstPure},
	{"rules/catalog", "secrets/standin"},
	{"rules/contractfile", "evidence/proofdir"},
	{"rules/contract", "evidence/proof", "secrets/redact"},
	{"rules/condition"},
	{"evidence/canon", "secrets/credential", "base"},
}

// From this layer down, no package uses the network or starts a process.
const firstPure = "rules/policy"

func TestImportsPointDown(t *testing.T) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, internal+"...")
	out, err := list.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list: %v", err)
	}
	place := func(name string) (string, int) {
		for dir := strings.TrimPrefix(name, internal); dir != "."; dir = path.Dir(dir) {
			if layer := slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, dir) }); layer >= 0 {
				return dir, layer
			}
		}
		t.Fatalf("%s is in no layer", name)
		return "", 0
	}
	_, pureLayer := place(firstPure)
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		from, fromLayer := place(paths[0])
		for _, path := range paths[1:] {
			if strings.HasPrefix(path, internal) {
				if to, toLayer := place(path); to != from && toLayer <= fromLayer {
					t.Errorf("%s imports %s", paths[0], path)
				}
			}
			const backend = internal + "sandbox/namespaces"
			if strings.HasPrefix(path, backend+"/") && !strings.HasPrefix(paths[0], backend) && !strings.HasPrefix(paths[0], internal+"sandbox/gvisor") && paths[0] != internal+"frontend/cli/early" {
				t.Errorf("%s imports %s, which is private to its back end", paths[0], path)
			}
			pure := fromLayer >= pureLayer
			if pure && slices.Contains([]string{"net", "net/http", "os/exec"}, path) || path == "os/exec" && from == "stage" {
				t.Errorf("%s imports %s", paths[0], path)
			}
		}
	}
}

// Go initialises net after CEL and protobuf, so init would wait for those too.
func TestInitDoesNotImportNet(t *testing.T) {
	list := exec.Command("go", "list", "-deps", internal+"sandbox/namespaces/initproc", internal+"sandbox/landlock/warden", internal+"frontend/cli/early")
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
	if err != nil || !slices.Equal(callers, []string{"runs/reviewkey/verdict.go"}) {
		t.Errorf("gate.Answer is called in %q (%v)", callers, err)
	}
}
