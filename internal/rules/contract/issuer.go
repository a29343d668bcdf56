package contract

import (
	"maps"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/rules/condition"
)

// An Issuer is an identity provider whose JWTs open runs at a gateway.
type Issuer struct {
	Name     string
	URL      string // what a JWT has as its iss
	Audience string
	// KeysURL or Keys, the text of a key set, stand in for discovery.
	KeysURL, Keys string
	// Roots holds the only certificates that are trusted when keys are fetched. Empty means the system's.
	Roots string
	// Allow, Actor, Tenant, Run and the values of Attrs are expressions over claims. Only Allow is required.
	Allow, Actor, Tenant, Run string
	Attrs                     map[string]string
	// Lease is how long a run outlasts its latest JWT. Zero means the default.
	Lease time.Duration
}

// Entry returns the issuer as Text shows it, with the digests of its files in place of their names.
func (i Issuer) Entry() string {
	text := func(key, value string) string {
		if value == "" {
			return ""
		}
		return entry(key, YamlString(value))
	}
	file := func(key, content string) string {
		if content == "" {
			return ""
		}
		return text(key, TextDigest(content))
	}
	return block(YamlString(i.Name), text("url", i.URL), text("audience", i.Audience), text("jwks_url", i.KeysURL), file("jwks_file", i.Keys), file("ca_file", i.Roots),
		text("allow", i.Allow), text("actor", i.Actor), text("tenant", i.Tenant), pairs("attrs", i.Attrs), text("run", i.Run), entry("lease", i.Lease))
}

// Compile returns the expressions that were given, by keys such as "allow" and "attrs.team".
func (i Issuer) Compile() (compiled map[string]*condition.Expr, err error) {
	sources := map[string]string{"allow": i.Allow, "actor": i.Actor, "tenant": i.Tenant, "run": i.Run}
	for name, text := range i.Attrs {
		sources["attrs."+name] = text
	}
	maps.DeleteFunc(sources, func(_, text string) bool { return text == "" })
	compiled = map[string]*condition.Expr{}
	for key, text := range sources {
		kind := condition.Text
		if key == "allow" {
			kind = condition.Boolean
		}
		if compiled[key], err = condition.Compile(text, kind, condition.Scope{Claims: true}); err != nil {
			return nil, err
		}
	}
	return compiled, nil
}

func (c *Contract) issuersText() string {
	var entries []string
	for _, i := range c.Issuers {
		entries = append(entries, i.Entry())
	}
	return block("issuers", entries...)
}

// issuers counts any change, as for a tool. One that goes may also pass its JWTs to the next entry with its URL.
func (f *findings) issuers(old, next []Issuer) {
	for _, i := range next {
		at := slices.IndexFunc(old, func(o Issuer) bool { return o.Name == i.Name })
		f.note(at < 0, "issuers: adds %s", i.Name)
		f.note(at >= 0 && old[at].Entry() != i.Entry(), "issuers: changes %s", i.Name)
	}
	for _, o := range old {
		kept := slices.ContainsFunc(next, func(i Issuer) bool { return i.Name == o.Name })
		followed := slices.ContainsFunc(next, func(i Issuer) bool { return i.URL == o.URL && i.Name > o.Name })
		f.note(!kept && followed, "issuers: leaves the JWTs of %s to another entry", o.Name)
	}
}
