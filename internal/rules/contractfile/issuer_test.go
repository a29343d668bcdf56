package contractfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func TestIssuers(t *testing.T) {
	dir := t.TempDir()
	put := func(name, text string) string {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	with := func(entry string) string { return put("cordon.yaml", "version: 1\nissuers: {ci: {"+entry+"}}\n") }
	const good = `url: "https://id.test", audience: cordon, allow: claims.sub == "a"`
	put("private.json", `{"keys": [{"kty": "OKP", "d": "AA"}]}`)
	for entry, want := range map[string]string{
		`url: "https://id.test", audience: cordon`:                "anybody with an account",
		`url: "https://id.test", allow: true`:                     "has no audience",
		`url: "http://id.test", audience: cordon, allow: true`:    "only on loopback",
		`url: "https://id.test", audience: c, allow: args.n == 1`: "know only claims",
		good + ", tenant: acme":                                   "undeclared reference",
		good + ", actor: 7":                                       "must give text",
		good + ", lease: 25h":                                     "over the limit",
		good + ", jwks_file: private.json":                        "private or a shared key",
		good + ", jwks_file: cordon.yaml":                         "not a JSON Web Key Set",
	} {
		if _, err := Load(with(entry), dir); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", entry, err, want)
		}
	}
	var versions []*contract.Contract
	for _, id := range []string{"a", "b"} {
		put("jwks.json", `{"keys": [{"kid": "`+id+`"}]}`)
		bundle, packed, err := Pack(with(good+", jwks_file: jwks.json"), dir)
		if err != nil {
			t.Fatal(err)
		}
		c, err := bundle.Load(filepath.Join(t.TempDir(), "cordon.yaml"), dir)
		if err != nil || c.Digest() != packed.Digest() || !strings.Contains(c.Issuers[0].Keys, `"`+id+`"`) {
			t.Fatalf("a bundle does not carry the keys: %v", err)
		}
		versions = append(versions, c)
	}
	a, b, none := versions[0], versions[1], contract.Default()
	got := fmt.Sprint(contract.Widenings(none, a), contract.Widenings(a, b), contract.Widenings(a, a), contract.Widenings(a, none))
	if got != "[issuers: adds ci] [issuers: changes ci] [] []" {
		t.Errorf("the widenings are %s", got)
	}
	if child, err := Delegate(a, ""); err != nil || child.Issuers != nil {
		t.Errorf("a child has issuers (%v)", err)
	} else if _, err := Delegate(a, "version: 1\nissuers: {ci: {"+good+"}}"); !strings.Contains(fmt.Sprint(err), "cannot have issuers") {
		t.Errorf("a child asked for issuers: %v", err)
	}
}
