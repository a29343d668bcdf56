package contractfile

import (
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func TestReachKey(t *testing.T) {
	if key := mustLoadText(t, "version: 1\n# a note\nlimits: {time: 1m}\nenv: {set: {A: b}}").ReachKey(); key != "" {
		t.Errorf("limits and settings gave the key %s", key)
	}
	if mustLoadText(t, "version: 1\nnetwork: {allow: [a.test, b.test]}").ReachKey() != mustLoadText(t, "version: 1\nnetwork: {allow: [b.test, a.test]}").ReachKey() {
		t.Error("the order of hosts matters")
	}
	seen := map[string]string{"": "no contract"}
	for _, text := range []string{
		"network: {allow: [a.test]}", "network: {allow: [b.test]}", "network: {unlisted: ask}", "network: {host_ports: [5432]}",
		"network: {allow: [a.test]}\nsecrets: {A: {from: 'env:A', hosts: [a.test]}}", "env: {pass: [A]}", "commands: [git]", "waive: [seccomp]",
		"files: {workspace: live}", "files: {read: [/srv]}", "files: {write: [/srv]}", "files: {hide: [.env]}", "files: {home: [~/.netrc]}",
	} {
		key := mustLoadText(t, "version: 1\n"+text).ReachKey()
		if other, ok := seen[key]; ok {
			t.Errorf("%q shares a home with %q", text, other)
		}
		seen[key] = text
	}
}

func TestLiftedLimits(t *testing.T) {
	lifted := mustLoadText(t, "version: 1\nlimits: {memory: none, disk: none, processes: none}")
	if strings.Count(lifted.Text(), ": none") != 3 || len(contract.Widenings(contract.Default(), lifted)) != 3 || len(contract.Widenings(lifted, contract.Default())) != 0 {
		t.Errorf("%s%q", lifted.Text(), contract.Widenings(contract.Default(), lifted))
	}
	if _, err := Delegate(contract.Default(), "version: 1\nlimits: {memory: none}"); err == nil {
		t.Error("a child lifted its parent's default")
	}
	for parent, keeps := range map[*contract.Contract]bool{contract.Default(): true, lifted: false} {
		if child, err := Delegate(parent, "version: 1\nlimits: {memory: 1TiB}"); err != nil || child.Limits.KeepDefault.Memory != keeps {
			t.Errorf("%+v, %v", child, err)
		}
	}
}
