package toolimport

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// headers gathers those of every client, with Codex's variables written as the others write them.
func (s *server) headers() object {
	all := object{}
	maps.Copy(all, asObject(s.entry["headers"]))
	maps.Copy(all, asObject(s.entry["http_headers"]))
	for name, variable := range asObject(s.entry["env_http_headers"]) {
		all[name] = "${" + asText(variable) + "}"
	}
	if variable := asText(s.entry["bearer_token_env_var"]); variable != "" {
		all["Authorization"] = "Bearer ${" + variable + "}"
	} else if token := asText(s.entry["bearer_token"]); token != "" {
		all["Authorization"] = "Bearer " + token
	}
	return all
}

// endpoint returns the host of a URL as a rule, and whether that is on loopback.
func endpoint(address string) (rule string, loopback bool) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return "", false
	}
	ports := map[string]string{
		"https": "443", "wss": "443", "http": "80", "ws": "80", "postgres": "5432", "postgresql": "5432", "mysql": "3306", "redis": "6379", "mongodb": "27017",
	}
	rule = u.Host
	if u.Port() == "" {
		rule += ":" + ports[u.Scheme]
	}
	parsed, err := contract.ParseRule(rule)
	if err != nil {
		return "", false
	} else if parsed.Host.IsLocalhost() {
		return rule, true
	}
	return strings.TrimSuffix(rule, ":443"), false
}

// locate gives a target its URL, and returns how a secret for it is bound.
func (t *Target) locate(address string) (Secret, error) {
	host, loopback := endpoint(address)
	if host == "" || !strings.HasPrefix(address, "http") {
		return Secret{}, errors.New("its url is not one for HTTP")
	} else if urlHasCredential(address) {
		return Secret{}, errors.New("its url seems to hold a credential, which a contract may not; use an address that takes it in a header, or by a sign-in")
	}
	t.URL, t.production, t.how = address, !loopback, fields{{"url", address}}
	return Secret{hosts: []string{host}, plainHTTP: loopback && strings.HasPrefix(address, "http:")}, nil
}

func inHeader(bound Secret, name string) Secret {
	if name != "authorization" {
		bound.in = []string{"header:" + name}
	}
	return bound
}

func (s *server) readRemote(address string, given object) error {
	parsed, err := s.parse(address)
	if err != nil {
		return err
	}
	address, ok := parsed.literal()
	if !ok {
		return errors.New("its url has a variable that is a credential, or is not set to an address")
	}
	bound, err := s.locate(address)
	if err != nil {
		return err
	}
	headers := object{}
	for _, key := range sortedKeys(given) {
		name := strings.ToLower(key)
		v, err := s.parse(asText(given[key]))
		if err != nil {
			return err
		}
		text, isLiteral := v.literal()
		if mixesCredential(v) {
			return errors.New("the header " + entryName(name) + " has both a variable and a credential")
		} else if !isLiteral || isCredential(name, text) {
			if text, err = s.withSecrets(s.Name+"_"+strings.TrimPrefix(name, "x-"), v, inHeader(bound, name)); err != nil {
				return err
			}
		}
		if !slices.Contains([]string{"accept", "content-type"}, name) { // the protocol's own
			headers[name] = text
		}
	}
	s.how, s.MayAskSignIn = s.how.with("headers", headers), headers["authorization"] == nil
	if s.entry["headersHelper"] != nil {
		s.Lacks("%s: its headersHelper is not run; declare a secret with a command: source, and name it under headers", s.Name)
	}
	if s.MayAskSignIn {
		s.how = s.how.with("oauth", s.oauth())
	}
	return nil
}

// oauth reads Claude Code's oauth, Cursor's auth and Codex's scopes. A client's secret is not copied.
func (s *server) oauth() (settings fields) {
	given := object{"scopes": s.entry["scopes"]}
	maps.Copy(given, asObject(s.entry["oauth"]))
	maps.Copy(given, asObject(s.entry["auth"]))
	id := cmp.Or(asText(given["clientId"]), asText(given["CLIENT_ID"]), asText(given["client_id"]))
	if strings.Contains(id, "${") {
		s.Lacks("%s: its client id is a variable; write it under oauth.client_id", s.Name)
		id = ""
	}
	settings = settings.with("client_id", id).with("scopes", append(asTexts(given["scopes"]), strings.Fields(asText(given["scopes"]))...))
	if port, err := strconv.Atoi(asText(given["callbackPort"])); err == nil {
		settings = settings.with("port", port)
	}
	if given["CLIENT_SECRET"] != nil || given["clientSecret"] != nil {
		s.note("%s: set oauth.issuer, and give the client's secret to cordon tools --login in $CORDON_CLIENT_SECRET", s.Name)
	}
	return settings
}

// readBridge takes the server behind mcp-remote as the target, since Cordon does what that does.
func (s *server) readBridge(args []string, env object) error {
	var address string
	var own []string
	for name, text := range env {
		own = append(own, "${"+name+"}", asText(text))
	}
	headers := object{}
	for i, arg := range args {
		if name, text, ok := strings.Cut(arg, ":"); ok && i > 0 && args[i-1] == "--header" {
			headers[name] = strings.TrimSpace(strings.NewReplacer(own...).Replace(text))
		} else if address == "" && strings.HasPrefix(arg, "http") {
			address = arg
		}
	}
	return s.readRemote(address, headers)
}
