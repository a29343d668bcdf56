package contractfile

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const verified = `version: 1
extends: [preset:claude]
limits: {result_size: 1MiB, result_entries: 10}
verify:
  - {name: shape, run: [./check, -e, ".ok", 1, "a: b", ""], time: 90s}
  - {name: tests, run: [go, test, ./...], profile: build, digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
  - {name: remote, key: MCowBQYDK2VwAyEAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=}
promote: {product: ./out/, to: ~/results}
`

func TestVerifyAndPromoteAreRead(t *testing.T) {
	c := mustLoadText(t, verified)
	v := c.Verify[0]
	if len(c.Verify) != 3 || v.Run[0] != filepath.Join(filepath.Dir(c.Sources[0].Path), "check") || len(v.Run) != 6 || v.Profile != contract.Strict ||
		c.Promote.Product != "out" || !filepath.IsAbs(c.Promote.To) || c.Limits.ResultSize != 1<<20 || c.Limits.ResultEntries != 10 {
		t.Errorf("%+v %+v %+v", c.Verify, c.Promote, c.Limits)
	}
	body := func(c *contract.Contract) string { text, _, _ := strings.Cut(c.Text(), "\n# "); return text }
	if again := mustLoadText(t, c.Text()); body(again) != body(c) || !strings.Contains(body(c), "to: ~/results") {
		t.Errorf("the text does not read back:\n%s\n%s", c.Text(), again.Text())
	}
}

func TestVerifyMistakes(t *testing.T) {
	for _, m := range [][2]string{
		{"verify: [{run: [a]}]", "no name"},
		{"verify: [{name: structure, run: [a]}]", "reserved"},
		{"verify: [{name: a/b, run: [a]}]", "cannot be"},
		{"verify: [{name: a}]", "exactly one"},
		{"verify: [{name: a, run: [go test]}]", "not the name of a program"},
		{"verify: [{name: a, run: [a], digest: abc}]", "not a digest"},
		{"verify: [{name: a, key: abcd}]", "not an Ed25519"},
		{"verify: [{name: a, run: [a]}, {name: a, run: [b]}]", "two different"},
		{"verify: [{name: a, run: [a]}]\nfiles: {workspace: live}", "staged"},
		{"promote: {product: a}", "both"},
		{"promote: {product: ../a, to: /b}", "inside the workspace"},
		{"promote: {product: a, to: /b}\nfiles: {workspace: readonly}", "staged"},
	} {
		_, err := loadText(t, v1+m[0])
		if e, ok := errors.AsType[*contract.Error](err); !ok || !strings.Contains(e.Msg, m[1]) || e.Line != 2 {
			t.Errorf("%s: got %v, want %q on line 2", m[0], err, m[1])
		}
	}
	if c := mustLoadText(t, v1+"verify: [{name: a, run: [a]}, {name: a, run: [a]}]"); len(c.Verify) != 1 {
		t.Errorf("a repeated verifier gave %v", c.Verify)
	}
}

func TestContractSurvivesJSON(t *testing.T) {
	for _, c := range []*contract.Contract{contract.Default(), mustLoadText(t, sample), mustLoadText(t, gated), mustLoadText(t, verified)} {
		data, err := json.Marshal(c)
		var back *contract.Contract
		if err != nil || json.Unmarshal(data, &back) != nil {
			t.Fatalf("%s: %v", data, err)
		}
		if !reflect.DeepEqual(c, back) || c.Digest() != back.Digest() {
			t.Errorf("got\n%s\nwant\n%s", back.Text(), c.Text())
		}
	}
}
