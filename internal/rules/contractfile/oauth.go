package contractfile

import (
	"math"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func oauthSection() shape {
	fields := section(
		key{"client_id", "A client that was registered beforehand. Omitted: Cordon registers one.",
			verbatim("cordon", func(f *file, s string) error { return setText(&f.target.OAuth.ClientID, s) })},
		key{"issuer", "The only authorisation server that is accepted. Omitted: the first that the server names.",
			textual(`"https://id.example.test"`, `^https?://`, (*file).setOAuthIssuer)},
		key{"scopes", "What to ask for. Omitted: what the server names.", listOf(verbatim("files:read", (*file).addOAuthScope))},
		key{"port", "The port of the redirect to 127.0.0.1. Omitted: a free one.", whole("8976", math.MaxUint16, (*file).setOAuthPort)},
	)
	return shape{fields.schema, "{}", func(f *file, name string, n *node) error {
		f.target.OAuth = &contract.OAuth{}
		return fields.read(f, name, n)
	}}
}

func (f *file) setOAuthIssuer(s string) error {
	if _, err := endpointOf(s); err != nil {
		return problem("this is not the URL of an issuer", `write it like this: "https://id.example.test"`)
	}
	f.target.OAuth.Issuer = s
	return nil
}

func (f *file) addOAuthScope(s string) error {
	if s == "" || strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
		return problem(quote(s)+" is not a scope", "list each scope apart")
	}
	f.target.OAuth.Scopes = contract.AddNew(f.target.OAuth.Scopes, s)
	return nil
}

func (f *file) setOAuthPort(s string) error {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return problem(quote(s)+" is not a port", "write a number from 1 to 65535")
	}
	f.target.OAuth.Port = uint16(port)
	return nil
}

// takesToken reports whether a bearer token can safely be sent to a target.
func takesToken(t *contract.Target) bool {
	to, err := endpointOf(t.URL)
	_, taken := t.Headers["authorization"]
	taken = taken || strings.EqualFold(t.ActorHeader, "authorization") || strings.EqualFold(t.TenantHeader, "authorization")
	return err == nil && !taken && (strings.HasPrefix(strings.ToLower(t.URL), "https:") || to.Host.IsLocalhost())
}
