package cordon_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon"
)

func TestAResultIsAppliedAndProved(t *testing.T) {
	h, ctx := newHost(t, allTools), t.Context()
	client := h.connect()
	box := must(client.Provision(ctx, cordon.Recipe{}))
	if tools := must(box.Tools(ctx)); len(tools) != 6 || !bytes.Contains(tools[0].Input, []byte("properties")) {
		t.Errorf("tools: %+v", tools)
	}
	h.call(box, "edit_file", `{"path": "greeting", "old": "helo", "new": "hello"}`, "")
	h.call(box, "shell", `cat greeting; printf 'caf\351\n' >"$(printf 'n\377')"`, "", "hello")
	diff := must(box.Diff(ctx))
	if want := []cordon.Change{{Path: "greeting", Kind: cordon.Modified}, {Path: "n\xff", Kind: cordon.Added}}; !slices.Equal(diff.Changes, want) {
		t.Errorf("changes: %+v", diff.Changes)
	}
	closed := must(box.Close(ctx))
	if closed.State != cordon.StateClosed || closed.Run != diff.Run || diff.Patch != h.cordon("diff", closed.Run) {
		t.Errorf("closed as %+v, with %+v", closed, diff)
	}
	check(client.Close())
	h.holds("greeting", "helo\n")
	h.cordon("apply", closed.Run)
	h.holds("greeting", "hello\n")

	dir, key := h.home+"/proof", []byte(h.cordon("key", "public"))
	h.cordon("proof", "export", closed.Run, "-o", dir)
	proof := must(cordon.VerifyProof(dir, cordon.ProofOptions{Key: key, Tree: h.Workspace}))
	if proof.Run != closed.Run || proof.Incomplete || len(proof.Claims) == 0 || len(proof.NonClaims) == 0 {
		t.Errorf("proof: %+v", proof)
	}
	must(cordon.VerifyProof(dir, cordon.ProofOptions{Trust: []byte(h.cordon("key", "trust")), ContractDigest: proof.ContractDigest}))
	broken := func(what string, o cordon.ProofOptions) {
		if _, err := cordon.VerifyProof(dir, o); !errors.Is(err, cordon.ErrBrokenProof) {
			t.Errorf("%s: %v", what, err)
		}
	}
	broken("another key", cordon.ProofOptions{Key: []byte(h.cordon("key", "generate", h.home+"/other"))})
	broken("another contract", cordon.ProofOptions{Key: key, ContractDigest: "sha256:" + strings.Repeat("0", 64)})
	broken("another tree", cordon.ProofOptions{Key: key, Tree: t.TempDir()})
	broken("another checkpoint", cordon.ProofOptions{Key: key, Checkpoint: []byte("none")})
	events := must(os.ReadFile(dir + "/events.jsonl"))
	check(os.WriteFile(dir+"/events.jsonl", bytes.Replace(events, []byte("allow"), []byte("deny"), 1), 0o600))
	broken("a changed event", cordon.ProofOptions{Key: key})
	_, err := cordon.VerifyProof(dir, cordon.ProofOptions{})
	has(t, fmt.Sprint(err), "either Key or Trust")
}

func TestFailuresNameTheirLayer(t *testing.T) {
	h, ctx := newHost(t, "version: 1\nsandbox_tools: [shell]\n"), t.Context()
	client := h.connect()
	box := must(client.Provision(ctx, cordon.Recipe{}))
	run := h.call(box, "shell", "echo x >made", "").Run
	h.call(box, "shell", "echo before; exit 3", cordon.LayerCommand, "before")
	h.call(box, "read_file", `{"path": "made"}`, cordon.LayerPolicy)
	h.call(box, "shell", "echo \xff", cordon.LayerPolicy, "not sent")
	stranger := must(cordon.Connect(ctx, cordon.Options{URL: client.URL(), Token: "made-up"}))
	h.call(stranger.Sandbox(box.ID()), "shell", "true", cordon.LayerCredential)
	check(box.Discard(ctx))
	has(t, h.cordon("show", run, "--json"), "discarded")
	h.call(box, "shell", "true", cordon.LayerSandbox)
	check(client.Close())
	h.call(box, "shell", "true", cordon.LayerTransport, "may have run")
}

func TestRecipes(t *testing.T) {
	h, ctx := newHost(t, allTools), t.Context()
	client := h.connect()
	box := must(client.Provision(ctx, cordon.Recipe{Files: map[string]string{"a/b": "given"}, TTL: time.Minute}))
	h.call(box, "shell", "test ! -e greeting && cat a/b", "", "given")
	if left := time.Until(must(box.Close(ctx)).Expires); left <= 0 || left > time.Minute {
		t.Errorf("the lease has %s left", left)
	}
	box = must(client.Provision(ctx, cordon.Recipe{Contract: "version: 1\nsandbox_tools: [read_file]\n"}))
	h.call(box, "read_file", `{"path": "greeting"}`, "", "helo")
	h.call(box, "shell", "true", cordon.LayerPolicy)
	_, err := client.Provision(ctx, cordon.Recipe{Git: cordon.Repository{URL: "https://git.test/a.git", Revision: "-x"}})
	has(t, fmt.Sprint(err), "git.revision")
	_, err = client.Provision(ctx, cordon.Recipe{Files: map[string]string{"a": "\xff"}})
	has(t, fmt.Sprint(err), "not UTF-8")

	elsewhere := cordon.Recipe{Folder: h.home + "/elsewhere"}
	check(os.MkdirAll(elsewhere.Folder+"/marker", 0o755))
	_, err = client.Provision(ctx, elsewhere)
	refused(t, err, "POLICY_DENIED")
	token := strings.TrimSpace(h.cordon("token", "create", "ops", "--role", "operator"))
	operator := must(cordon.Connect(ctx, cordon.Options{URL: client.URL(), Token: token}))
	h.call(must(operator.Provision(ctx, elsewhere)), "shell", "ls", "", "marker")
}

func TestAHarnessReconnectsAndCarriesOn(t *testing.T) {
	h, ctx := newHost(t, allTools), t.Context()
	owner := h.connect()
	kept := cordon.Options{URL: owner.URL(), Token: owner.Token()}
	first := must(cordon.Connect(ctx, kept))
	box := must(first.Provision(ctx, cordon.Recipe{}))
	seen := must(first.Events(ctx, h.call(box, "shell", "echo one >notes", "").Run, 0, 0))
	last := seen[len(seen)-1].Seq
	h.call(box, "write_file", `{"path": "more", "content": "two"}`, "")
	check(first.Close())

	second := must(cordon.Connect(ctx, kept))
	open := must(second.Sandboxes(ctx))
	if len(open) != 1 || open[0].ID != box.ID() || open[0].State != cordon.StateRunning {
		t.Fatalf("open: %+v", open)
	}
	var missed []cordon.Event
	h.eventually("the write is among the events", func() bool {
		missed = must(second.Events(ctx, open[0].Run, last+1, 0))
		return slices.ContainsFunc(missed, func(e cordon.Event) bool { return e.Resource == "write_file" })
	})
	if missed[0].Seq != last+1 {
		t.Errorf("after event %d: %+v", last, missed)
	}
	if own := must(second.Events(ctx, cordon.Self, 1, 1)); len(own) != 1 || own[0].Kind != "start" {
		t.Errorf("its own first event: %+v", own)
	}
	h.call(second.Sandbox(open[0].ID), "shell", "cat notes more", "", "one\ntwo")
}
