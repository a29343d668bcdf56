package gvisor

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/hosting"
)

func TestRunscIsTakenOnlyFromAFixedPlace(t *testing.T) {
	dir := t.TempDir()
	if _, err := locate([]string{dir}); err == nil || !strings.Contains(err.Error(), "not installed") {
		t.Errorf("with none: %v", err)
	}
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	} else if err := os.Symlink("/bin/sh", dir+"/runsc"); err != nil {
		t.Fatal(err)
	}
	if _, err := locate([]string{dir}); err == nil || !strings.Contains(err.Error(), "can be changed") {
		t.Errorf("in a folder that anyone can write: %v", err)
	}
	if err := checkStatic("/usr/bin/env"); err == nil {
		t.Error("a program that needs a loader was taken")
	}
}

func TestVersions(t *testing.T) {
	for out, usable := range map[string]bool{
		"runsc version 0.0~20221219.0\nspec: 1.0.2": true, "runsc version release-20261109.0\n": true, "runsc version VERSION_MISSING": true,
		"runsc version release-20220510.0": false, "runc version 1.1": false, "": false,
	} {
		if _, err := parseVersion(out); usable != (err == nil) {
			t.Errorf("%q: %v", out, err)
		}
	}
}

func TestARunThatCouldReplaceRunscIsRefused(t *testing.T) {
	s := &instance{runsc: Runsc{Path: "/usr/local/bin/runsc", Sidecars: "/opt/gvisor-bin"}}
	for source, refused := range map[string]bool{"/usr/local": true, "/opt/gvisor-bin/gvisor_sentry": true, "/usr/local/share": false} {
		_, err := s.outerSpec(sandbox.Spec{Root: sandbox.Root{Mounts: []sandbox.Mount{{Source: source, Target: source, Access: sandbox.Writable}}}})
		if refused != (err != nil) {
			t.Errorf("%s: %v", source, err)
		}
	}
}

func TestWhatCanChangeIsNotCached(t *testing.T) {
	spec := sandbox.Spec{Limits: sandbox.Limits{Disk: 4096}, Root: sandbox.Root{
		Links: []sandbox.Link{{Path: "/var/tmp/link"}},
		Mounts: []sandbox.Mount{
			{Target: "/"}, {Target: "/usr"}, {Target: "/usr/src/app", Access: sandbox.Writable}, {Target: "/tmp/shown"},
			{Target: "/data"}, {Target: "/data/out", Access: sandbox.Writable}, {Target: "/left-out"},
		},
	}}
	got := map[string]string{}
	for _, m := range planMounts(spec, func(path string) bool { return path != "/left-out" }) {
		got[m.Destination] = m.Options[len(m.Options)-1]
		if m.Type == "bind" && m.Source != hosting.Root+m.Destination {
			t.Errorf("%+v is not from the copy of the root", m)
		}
	}
	want := map[string]string{
		"/.cordon": "ro", "/usr/src/app": "rw", "/tmp/shown": "ro", "/data": "rw", "/var/tmp": "rw", "/tmp": "size=4096", "/dev/shm": "size=4096",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}
