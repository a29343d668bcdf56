package contractfile

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	defaultTimeout = 30 * time.Second
	maxTimeout     = 10 * time.Minute
	maxLag         = time.Minute

	entryPattern = `^[A-Za-z0-9_.-]{1,64}$`
)

var environments = []contract.Environment{contract.Sandbox, contract.Staging, contract.Production}

// entryName checks the name of a target, a tool or a unit.
func entryName(s string) (string, error) {
	if s == "" || len(s) > 64 || slices.ContainsFunc([]byte(s), func(b byte) bool { return !contract.IsWordByte(b) && b != '-' && b != '.' }) {
		return "", problem(quote(s)+" cannot be a name", "use 1 to 64 letters, digits, dots, hyphens and underscores")
	}
	return s, nil
}

func targetsTable() shape {
	const example = `{http: {url: "https://shop.example.test"}, environment: sandbox}`
	address := func() key {
		return key{"url", "Where it listens.", textual(`"https://shop.example.test"`, `^https?://`, (*file).setTargetURL)}
	}
	command := func() key {
		return key{"command", "A program and its arguments, run in a sandbox of its own.", nonEmpty(verbatim("server", (*file).addTargetWord), "name a program and its arguments")}
	}
	headers := func() key {
		return key{"headers", "Sent with each request. ${NAME} stands for a secret.", table(`{x-api-key: "${API_KEY}"}`, `^[A-Za-z0-9_.-]+$`, headerName, func(name string) shape {
			return verbatim(`"${API_KEY}"`, func(f *file, value string) error { return f.setHeader(name, value) })
		})}
	}
	header := func(name, about, example string, field func(*contract.Target) *string) key {
		return key{name, about, textual(example, "", func(f *file, s string) error {
			*field(f.target) = s
			_, err := headerName(s)
			return err
		})}
	}
	actor := func() key {
		return header("actor_header", "The header in which it is told the actor's name.", "X-Actor", func(t *contract.Target) *string { return &t.ActorHeader })
	}
	tenant := func() key {
		return header("tenant_header", "The header in which it is told the actor's tenant.", "X-Tenant", func(t *contract.Target) *string { return &t.TenantHeader })
	}
	fields := section(
		key{"environment", "How real it is.", choice(environments, func(f *file, e contract.Environment) { f.target.Environment = e })},
		key{"http", "A plain HTTP API.", section(address(), headers(), actor(), tenant(),
			header("idempotency_header", "The header in which it takes an idempotency key.", "Idempotency-Key", func(t *contract.Target) *string { return &t.IdempotencyHeader }))},
		key{"mcp", "An MCP server, by command or URL.", section(command(), address(), headers(), actor(), tenant(),
			key{"oauth", "It takes a sign-in, by cordon tools --login. {} has every default.", oauthSection()},
			key{"recheck", "How long its list of tools is relied on. Omitted: it is read for each call.", period("10s", func(f *file) *time.Duration { return &f.target.Recheck })})},
		key{"adapter", "A program that speaks the adapter protocol.", section(command())},
		key{"mode", "shadow decides and records writes, and does not send them. Default: live.",
			choice([]string{"live", "shadow"}, func(f *file, mode string) { f.target.Shadow = mode == "shadow" })},
		key{"timeout", "How long one call may take, up to 10m. Default: 30s.", period("30s", func(f *file) *time.Duration { return &f.target.Timeout })},
		key{"lag", "How long after a write its reads may still show the earlier state, up to 1m. Default: 3s.", measure("3s", timePattern, (*file).setLag)},
		key{"instance", "Who shares one process or MCP session of it. Default: tenant.",
			choice([]contract.Instance{contract.PerTenant, contract.PerRun, contract.Shared}, func(f *file, i contract.Instance) { f.target.Instance = i })},
		key{"idle", "How long an unused instance lasts. Default: 15m, for an MCP server that is not shared.", period("15m", func(f *file) *time.Duration { return &f.target.Idle })},
		key{"reach", "What its command may read, write and contact.", reachSection()},
	)
	fields.schema["type"], fields.schema["required"] = "object", []string{"environment"}
	fields.schema["oneOf"] = []schema{{"required": []string{"http"}}, {"required": []string{"mcp"}}, {"required": []string{"adapter"}}}
	return table("{shop: "+example+"}", entryPattern, entryName, func(target string) shape {
		return shape{fields.schema, example, func(f *file, name string, n *node) error {
			if err := f.claim(name, n, "keep one of the two, or rename one"); err != nil {
				return err
			}
			f.target = &contract.Target{Name: target, Timeout: defaultTimeout, Lag: contract.DefaultLag}
			if err := fields.read(f, name, n); err != nil {
				return err
			}
			return f.closeTarget(name, f.site(n))
		}}
	})
}

func period(example string, field func(*file) *time.Duration) shape {
	return measure(example, timePattern, func(f *file, s string) (err error) {
		if *field(f), err = parseDuration(s); err != nil {
			return problem(quote(s)+" is not a time", "write a time above zero with its unit, such as 90s, 30m or 24h")
		}
		return nil
	})
}

func (f *file) closeTarget(name string, at site) error {
	t := f.target
	kinds := slices.DeleteFunc([]contract.TargetKind{contract.HTTPTarget, contract.MCPTarget, contract.AdapterTarget}, func(k contract.TargetKind) bool { return at.node.get(string(k)) == nil })
	if len(kinds) != 1 {
		return at.problem(name+" needs exactly one of http, mcp and adapter", `write it like this: {mcp: {command: [server]}, environment: sandbox}`)
	}
	t.Kind = kinds[0]
	switch how := at.at(string(t.Kind)); {
	case t.Environment == "":
		return at.problem(name+" has no environment", "add environment: sandbox, staging or production")
	case (t.URL == "") == (t.Command == nil):
		needs := map[contract.TargetKind]string{contract.HTTPTarget: "a url", contract.MCPTarget: "exactly one of command and url", contract.AdapterTarget: "a command"}
		return how.problem(name+"."+string(t.Kind)+" needs "+needs[t.Kind], "say how Cordon reaches the target")
	case t.Command != nil && t.Headers != nil:
		return how.at("headers").problem("headers apply to a url only", "give a command its secrets under reach.secrets")
	case t.Command != nil && t.ActorHeader+t.TenantHeader != "":
		return how.problem("actor_header and tenant_header apply to a url only", "remove them; a command has its tenant in $CORDON_TENANT")
	case t.OAuth != nil && !takesToken(t):
		return how.at("oauth").problem("oauth needs a url with https or on loopback, and the authorization header to itself", "remove it, or what stands against it")
	case setsHeaderTwice(t):
		return how.problem(name+" gives one header two meanings", "name another header")
	case t.Kind == contract.HTTPTarget && (t.Instance != "" || t.Idle != 0):
		return at.problem("instance and idle do not apply to an http target", "remove them; to tell it the tenant, set http.tenant_header")
	case t.Kind == contract.AdapterTarget && t.Instance == contract.PerRun:
		return at.at("instance").problem("an adapter keeps a tenant's state from run to run", "write tenant or shared")
	case t.Command == nil && t.Reach != nil:
		return at.at("reach").problem("reach applies to a command only", "remove it")
	case t.Timeout > maxTimeout:
		return at.at("timeout").problem("a timeout is at most 10m", "lower it")
	}
	t.Instance = cmp.Or(t.Instance, t.DefaultInstance())
	if t.Command != nil {
		t.Reach = cmp.Or(t.Reach, newReach(t))
		if f.bundle == nil {
			t.Dir = f.dir.abs
		}
	}
	f.Targets = append(f.Targets, t)
	return nil
}

func setsHeaderTwice(t *contract.Target) bool {
	actor, tenant := strings.ToLower(t.ActorHeader), strings.ToLower(t.TenantHeader)
	taken := append(slices.Collect(maps.Keys(t.Headers)), strings.ToLower(t.IdempotencyHeader))
	return actor != "" && (actor == tenant || slices.Contains(taken, actor)) || tenant != "" && slices.Contains(taken, tenant)
}

func (f *file) setLag(s string) (err error) {
	if f.target.Lag, err = time.ParseDuration(s); err != nil || f.target.Lag < 0 || f.target.Lag > maxLag {
		return problem(quote(s)+" is not a time from 0s to 1m", "write it with its unit, such as 0s, 500ms or 10s")
	}
	return nil
}

// endpointOf never echoes s, which may hold a password.
func endpointOf(s string) (contract.Rule, error) {
	u, err := url.Parse(s)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.ContainsAny(s, "#\\ *"):
		return contract.Rule{}, problem("this is not the URL of a target", `write it like this: "https://shop.example.test/api"`)
	case u.User != nil:
		return contract.Rule{}, problem("a target's URL cannot hold a user or password", `declare a secret, and send it under headers, as in {authorization: "Basic ${LOGIN}"}`)
	case strings.Contains(s, "${"):
		return contract.Rule{}, problem("secrets are not filled into a URL", "send it under headers")
	case u.Port() != "":
		return contract.ParseRule(u.Host)
	case u.Scheme == "http":
		return contract.ParseRule(u.Host + ":80")
	}
	return contract.ParseRule(u.Host + ":443")
}

func (f *file) setTargetURL(s string) error {
	f.target.URL = s
	_, err := endpointOf(s)
	return err
}

func (f *file) addTargetWord(s string) error { return f.addWord("targets", &f.target.Command, s) }

func headerName(s string) (string, error) {
	name := strings.ToLower(s)
	if _, err := entryName(name); err != nil || slices.Contains(strings.Fields(unfitHeaders), name) {
		return "", problem(quote(s)+" is not a header that a contract can set", "name a header such as authorization or x-api-key")
	}
	return name, nil
}

func (f *file) setHeader(name, value string) error {
	if strings.ContainsFunc(value, unicode.IsControl) {
		return problem("the header "+name+" contains a control character", "write it on one line")
	}
	if f.target.Headers == nil {
		f.target.Headers = map[string]string{}
	}
	f.target.Headers[name] = value
	return nil
}

// checkHeaders refuses a secret that its own entry does not let go to this host in this header.
func (l *loader) checkHeaders(t *contract.Target, to contract.Rule) error {
	for _, header := range slices.Sorted(maps.Keys(t.Headers)) {
		at := l.sites["targets."+t.Name].at(string(t.Kind), "headers", header)
		for _, rest := range strings.Split(t.Headers[header], "${")[1:] {
			name, _, closed := strings.Cut(rest, "}")
			if _, err := variableName(name); err != nil || !closed {
				return at.problem("what follows ${ in the header "+header+" is not the name of a secret", "write ${NAME}")
			}
			place := contract.Place{Kind: contract.InHeader, Name: header}
			switch i, found := l.FindSecret(name); {
			case !found:
				return at.problem("there is no secret "+name, fmt.Sprintf(`add under secrets: %s: {from: "env:%[1]s", hosts: [%q], in: [%q]}`, name, to, place))
			case !l.Secrets[i].Binds(to.Host, to.Port):
				return at.problem("the secret "+name+" is not bound to "+to.String(), fmt.Sprintf("add %q under secrets.%s.hosts", to, name))
			case !slices.Contains(l.Secrets[i].In, place):
				return at.problem("the secret "+name+" is not bound to the header "+header, fmt.Sprintf("add %q under secrets.%s.in", place, name))
			case !strings.HasPrefix(strings.ToLower(t.URL), "https:") && !l.Secrets[i].PlainHTTP:
				return at.problem("the secret "+name+" would travel without TLS", "use https, or for a target on loopback set secrets."+name+".plain_http: true")
			}
		}
	}
	return nil
}

// finishTargets leaves the gate as the only way to each target.
func (l *loader) finishTargets() error {
	slices.SortFunc(l.Targets, func(a, b *contract.Target) int { return strings.Compare(a.Name, b.Name) })
	n := &l.Network
	for _, t := range l.Targets {
		if t.URL == "" {
			continue
		}
		to, err := endpointOf(t.URL)
		if err != nil {
			return err
		}
		n.Barred = contract.AddAll(n.Barred, []contract.Rule{to, {Host: n.Pinned(to.Host), Port: to.Port, Protocol: contract.TCP}})
		if err := cmp.Or(n.CheckBarred(n.Endpoints()...), l.checkHeaders(t, to)); err != nil {
			return l.sites["targets."+t.Name].at(string(t.Kind), "url").locate(err)
		}
	}
	for _, t := range l.Targets {
		if at := l.sites["targets."+t.Name].at("reach"); t.Reach != nil {
			if err := l.finishReach(t.Reach, at); err != nil {
				return at.locate(err)
			}
		}
	}
	return nil
}
