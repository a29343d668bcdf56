package contractfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/rules/condition"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	maxIssuers     = 32
	maxKeySetSize  = 1 << 20
	maxIssuerLease = 24 * time.Hour
)

func issuersTable() shape {
	const example = `{ci: {url: "https://id.example.test", audience: cordon, allow: claims.sub == "builder"}}`
	address := func(set func(*contract.Issuer, string)) shape {
		return textual("https://id.example.test", `^https?://`, func(f *file, s string) error {
			set(&f.issuer, s)
			return checkIssuerURL(s)
		})
	}
	rule := func(example string, kind condition.Kind, set func(*contract.Issuer, string)) shape {
		return verbatim(example, func(f *file, s string) error {
			set(&f.issuer, s)
			if _, err := condition.Compile(s, kind, condition.Scope{Claims: true}); err != nil {
				return problem("the expression cannot be used: "+err.Error(), `write CEL over claims, such as `+example+`; a fixed text needs inner quotes, as in '"acme"'`)
			}
			return nil
		})
	}
	attribute := func(name string) shape {
		return rule("claims.team", condition.Text, func(i *contract.Issuer, s string) { i.Attrs = contract.Overlaid(i.Attrs, map[string]string{name: s}) })
	}
	fields := section(
		key{"url", "The issuer, exactly as its JWTs spell iss.", address(func(i *contract.Issuer, s string) { i.URL = s })},
		key{"audience", "What a JWT must have in aud.", textual("https://cordon.example.test/mcp", "", func(f *file, s string) error { f.issuer.Audience = s; return nil })},
		key{"jwks_url", "Where its keys are. Omitted: found by discovery.", address(func(i *contract.Issuer, s string) { i.KeysURL = s })},
		key{"jwks_file", "A file with its public keys, in place of fetching them.", textual("jwks.json", "", func(f *file, s string) error { return f.embed(&f.issuer.Keys, "keys:", s, readKeySet) })},
		key{"ca_file", "A PEM file with the only roots to trust when keys are fetched.", textual("ca.pem", "", func(f *file, s string) error { return f.embed(&f.issuer.Roots, "roots:", s, readRoots) })},
		key{"allow", "A condition on claims, which says who may sign in.", rule(`claims.sub == "builder"`, condition.Boolean, func(i *contract.Issuer, s string) { i.Allow = s })},
		key{"actor", "The actor's name, from claims. Default: this entry's name, a colon and the subject.", rule("claims.email", condition.Text, func(i *contract.Issuer, s string) { i.Actor = s })},
		key{"tenant", "The tenant, from claims. Default: default.", rule("claims.org", condition.Text, func(i *contract.Issuer, s string) { i.Tenant = s })},
		key{"attrs", "The actor's attributes, from claims.", table("{team: claims.team}", entryPattern, entryName, attribute)},
		key{"run", "What tells the agents of one subject apart, from claims. Omitted: they share a run.", rule("claims.run_id", condition.Text, func(i *contract.Issuer, s string) { i.Run = s })},
		key{"lease", "How long a run outlasts its latest JWT. Default: 1h.", measure("1h", timePattern, func(f *file, s string) error { return lower(&f.issuer.Lease, s, parseDuration) })},
	)
	fields.schema["type"], fields.schema["required"] = "object", []string{"url", "audience", "allow"}
	return table(example, entryPattern, entryName, func(issuer string) shape {
		return shape{fields.schema, example, func(f *file, name string, n *node) error {
			f.issuer = contract.Issuer{Name: issuer}
			if err := fields.read(f, name, n); err != nil {
				return err
			}
			return n.locate(f.addIssuer(name, f.issuer))
		}}
	})
}

func (f *file) addIssuer(name string, i contract.Issuer) error {
	at, found := slices.BinarySearchFunc(f.Issuers, i.Name, func(o contract.Issuer, name string) int { return strings.Compare(o.Name, name) })
	switch {
	case i.URL == "":
		return problem(name+" has no url", "give what its JWTs have as iss")
	case strings.TrimSpace(i.Audience) == "":
		return problem(name+" has no audience, so a JWT that is meant for another service would do", "give what the JWTs for this gateway have as aud")
	case i.Allow == "":
		return problem(name+" has no allow, so anybody with an account there could sign in", `say who may, as in allow: claims.sub == "builder"`)
	case i.Keys != "" && (i.KeysURL != "" || i.Roots != ""):
		return problem("with jwks_file nothing is fetched, so jwks_url and ca_file do not apply", "remove them, or remove jwks_file")
	case i.Lease > maxIssuerLease:
		return problem(name+".lease is over the limit of 24h", "a fresh JWT extends the lease, so it need not be long")
	case found && f.Issuers[at].Entry() != i.Entry():
		return problem("two different issuers are named "+i.Name, "rename one of them")
	case found:
		return nil
	case len(f.Issuers) == maxIssuers:
		return problem(fmt.Sprintf("issuers is over the limit of %d entries", maxIssuers), "let one entry's allow cover several subjects")
	}
	f.Issuers = slices.Insert(f.Issuers, at, i)
	return nil
}

// checkIssuerURL never echoes s, which may hold a password.
func checkIssuerURL(s string) error {
	u, err := url.Parse(s)
	if err != nil || u.Hostname() == "" || u.User != nil || u.Fragment != "" || u.Scheme != "https" && u.Scheme != "http" {
		return problem("this is not an https URL without a user or a fragment", "write it like this: https://id.example.test")
	} else if address, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "http" && !address.IsLoopback() && u.Hostname() != "localhost" {
		return problem("plain HTTP is taken only on loopback, as anybody on the way could replace the keys", "use https")
	}
	return nil
}

// embed makes a file a part of the contract: the digest covers it, and a catalog carries it.
func (f *file) embed(into *string, kind, s string, read func(path string) ([]byte, error)) error {
	p, err := f.resolve(s)
	if err != nil {
		return err
	}
	*into, err = f.fetch(kind+p.spelling(), func() (string, error) {
		content, err := read(p.abs)
		return string(content), err
	})
	if e, ok := errors.AsType[*contract.Error](err); ok {
		e.Msg = "cannot use " + quote(s) + ": " + e.Msg
	}
	if err == nil {
		f.roots = contract.AddNew(f.roots, contract.Source{Path: p.abs, Digest: contract.TextDigest(*into)})
		f.AddSpelling("sources", p.abs, p.spelling())
	}
	return err
}

// readKeySet returns a file's JSON Web Key Set in one spelling.
func readKeySet(path string) ([]byte, error) {
	file, _, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var set struct {
		Keys []map[string]any `json:"keys"`
	}
	if json.NewDecoder(io.LimitReader(file, maxKeySetSize)).Decode(&set) != nil || len(set.Keys) == 0 {
		return nil, problem("it is not a JSON Web Key Set of at most 1 MiB", `save what the issuer's jwks_uri gives, which begins {"keys": [`)
	} else if slices.ContainsFunc(set.Keys, func(key map[string]any) bool { return key["d"] != nil || key["k"] != nil }) {
		return nil, problem("it holds a private or a shared key", "give only the issuer's public keys")
	}
	return json.Marshal(set)
}
