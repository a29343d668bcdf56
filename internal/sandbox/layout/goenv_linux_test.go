package layout

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestGoSettingsAreCarriedOver(t *testing.T) {
	host, private := t.TempDir(), t.TempDir()
	root, err := os.OpenRoot(private)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	l := &Layout{Home: "/home/nobody", in: Input{Workspace: t.TempDir(), Host: Host{Env: []string{"GOENV=" + host + "/env"}}}}
	start := func(saved string) string {
		if err := errors.Join(os.WriteFile(host+"/env", []byte(saved), 0o644), l.writeGoSettings(&privateHome{root: root})); err != nil {
			t.Fatal(err)
		}
		text, _ := root.ReadFile(goSettings)
		return string(text)
	}
	got := start("GOFLAGS=-tags=foo -toolexec=absent -overlay=" + host + "/env\nGOPRIVATE=a.test/*\nGOPATH=/go\nCC=absent\n" +
		"GOPROXY=https://me:Summer2024x@a.test,file:///absent,direct\nGOWORK=" + l.in.Workspace + "\n")
	for text, want := range map[string]bool{
		"\nGOFLAGS=-tags=foo\n": true, "\nGOPRIVATE=a.test/*\n": true, "@a.test,direct\n": true, "\nGOWORK=": true,
		"Summer": false, "absent": false, "GOPATH=": false,
	} {
		if strings.Contains(got, text) != want {
			t.Errorf("%q: want %v in\n%s", text, want, got)
		}
	}
	if err := root.WriteFile(goSettings, []byte(strings.Replace(got, "\nGOFLAGS=-tags=foo", "\nGOFLAGS=-v", 1)), 0o644); err != nil {
		t.Fatal(err)
	}
	if got := start("GOFLAGS=-tags=bar\n"); got != "GOFLAGS=-v\n" {
		t.Errorf("the run's own setting should stay, and those that the host has dropped should go:\n%s", got)
	}
}
