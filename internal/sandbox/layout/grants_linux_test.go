package layout

import (
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
)

func TestCopyWithPartsExplainsAsStaged(t *testing.T) {
	l := &Layout{Home: "/absent/home", in: Input{Workspace: "/absent/ws", Contract: contract.Default()}, reasons: map[string]string{}}
	l.Add(sandbox.Mount{Target: "/absent/ws", Access: sandbox.Writable, Staged: true}, "the workspace")
	l.Add(sandbox.Mount{Target: "/absent/ws", Access: sandbox.Layered, Parts: []string{"mods"}}, "the workspace")
	l.Add(sandbox.Mount{Target: "/absent/ws/out", Access: sandbox.Writable}, "listed under files.write")
	for path, want := range map[string]Reach{"/absent/ws/a": Staged, "/absent/ws/mods/a": Staged, "/absent/ws/out/a": Direct} {
		if got, why := l.Explain(path); got != want {
			t.Errorf("%s is %s, as %s; want %s", path, got, why, want)
		}
	}
}
