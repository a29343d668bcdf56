package contract

import (
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A Secret is a credential that stays outside the sandbox, and where it may be sent.
type Secret struct {
	// Name is the variable that holds the placeholder.
	Name  string
	From  SecretSource
	Hosts []Rule
	In    []Place
	// PlainHTTP lets it be sent without TLS, to loopback only.
	PlainHTTP bool
	// Refresh is how long a command's output is kept. Zero means the default.
	Refresh time.Duration
}

// Binds reports whether the secret may be sent to a port of h.
func (s Secret) Binds(h Host, port uint16) bool {
	return slices.ContainsFunc(s.Hosts, func(r Rule) bool { return r.Reaches(h, port) })
}

// A SourceKind says how a secret's value is found.
type SourceKind string

// The kinds of source, as they are written before the colon.
const (
	FromEnv     SourceKind = "env"
	FromFile    SourceKind = "file"
	FromSetting SourceKind = "setting"
	FromCommand SourceKind = "command"
	FromLogin   SourceKind = "login"
)

// A SecretSource says where a secret's value is found. It holds no secret.
type SecretSource struct {
	Kind SourceKind
	// Value is a variable, an absolute path, PATH#KEY, a command line, or "claude" or "codex".
	Value string
	// Dir is the folder of the file that named the source, or "" for a preset.
	Dir string
	// Variable makes a file one of variables, such as .env, and names the one that has the value.
	Variable string
}

// dotenv is how a contract writes the kind of a file that has a Variable.
const dotenv = "dotenv"

// String returns the source as a contract names it.
func (s SecretSource) String() string {
	if s.Variable != "" {
		return dotenv + ":" + s.Value + "#" + s.Variable
	}
	return string(s.Kind) + ":" + s.Value
}

// Setting splits the value of a setting: source. The path may start with ~/.
func (s SecretSource) Setting() (path, key string) {
	i := strings.LastIndexByte(s.Value, '#')
	if i < 0 {
		return s.Value, ""
	}
	return s.Value[:i], s.Value[i+1:]
}

// A PlaceKind is a part of a request.
type PlaceKind string

// The parts of a request that can carry a secret.
const (
	InHeader PlaceKind = "header"
	InQuery  PlaceKind = "query"
)

// A Place is where a request may carry a secret. A header's name is in lower case.
type Place struct {
	Kind PlaceKind
	Name string
}

// String returns the place as a contract names it.
func (p Place) String() string { return string(p.Kind) + ":" + p.Name }

// parseSource never echoes what may be a pasted secret. Name is the secret's, if it has one.
func (f *file) parseSource(s, name string) (SecretSource, error) {
	kind, value, _ := strings.Cut(s, ":")
	source := SecretSource{Kind: SourceKind(kind), Value: strings.TrimSpace(value), Dir: f.dir.abs}
	if f.bundle != nil {
		source.Dir = ""
	}
	if kind == dotenv {
		source.Kind, source.Variable = FromFile, name
		if i := strings.LastIndexByte(source.Value, '#'); i >= 0 {
			source.Value, source.Variable = source.Value[:i], source.Value[i+1:]
		}
		if _, err := variableName(source.Variable); err != nil {
			return source, problem("the source does not name a variable of the file", `write it like this: "dotenv:.env#API_KEY"`)
		}
	}
	switch source.Kind {
	case FromEnv:
		if _, err := variableName(source.Value); err != nil {
			return source, problem("what follows env: is not the name of a variable", "write the name alone, with no $, as in env:API_KEY")
		}
	case FromFile:
		p, err := f.resolve(source.Value)
		if err == nil {
			err = f.checkPortable(p)
		}
		if err != nil {
			return source, err
		}
		source.Value = p.abs
		f.spell("secrets", p.abs, p.spelling())
	case FromSetting:
		if path, key := source.Setting(); key == "" || !strings.HasPrefix(path, "~/") && !filepath.IsAbs(path) {
			return source, problem("what follows setting: is not PATH#KEY", `name a JSON file from / or ~/, as in "setting:~/.claude/settings.json#env.API_KEY"`)
		}
	case FromCommand:
		if source.Value == "" || strings.Contains(source.Value, "\x00") {
			return source, problem("what follows command: is not a command", `write it like this: "command:gh auth token"`)
		}
	case FromLogin:
		if loginHosts(source.Value) == nil {
			return source, problem("that login is not known", "write login:claude or login:codex")
		}
	default:
		return source, problem("a source must start with env:, file:, dotenv:, setting:, command: or login:",
			"say where the value is found, as in env:API_KEY; never write the value in a contract")
	}
	return source, nil
}

// loginHosts returns the hosts to which an agent's own login may be sent.
func loginHosts(login string) []string {
	switch login {
	case "claude":
		return []string{"api.anthropic.com"}
	case "codex":
		return []string{"chatgpt.com", "api.openai.com"}
	}
	return nil
}

func (c *Contract) findSecret(name string) (int, bool) {
	return slices.BinarySearchFunc(c.Secrets, name, func(s Secret, name string) int { return strings.Compare(s.Name, name) })
}

// openSecret starts an entry from what earlier files said of it.
func (f *file) openSecret(name string) {
	f.secret = Secret{Name: name}
	if i, found := f.findSecret(name); found {
		f.secret = f.Secrets[i]
	}
}

func (f *file) setFrom(s string) (err error) {
	f.secret.From, err = f.parseSource(s, f.secret.Name)
	if f.secret.From.Kind != FromCommand {
		f.secret.Refresh = 0
	}
	return err
}

func (f *file) bindHost(s string) error {
	if strings.Contains(s, "/") {
		return problem("a secret is bound to HOST or HOST:PORT", hintForURL(s))
	}
	rule, err := ParseRule(s)
	if err == nil {
		f.secret.Hosts = addNew(f.secret.Hosts, rule)
	}
	return err
}

// unfitHeaders frame a message or end at the next hop.
const unfitHeaders = "connection content-encoding content-length expect host keep-alive proxy-authenticate " +
	"proxy-authorization proxy-connection te trailer transfer-encoding upgrade"

func (f *file) addPlace(s string) error {
	kind, name, _ := strings.Cut(s, ":")
	p := Place{PlaceKind(kind), strings.TrimSpace(name)}
	unfit := func(b byte) bool { return !isWordByte(b) && strings.IndexByte("-.$~", b) < 0 }
	if p.Kind != InHeader && p.Kind != InQuery || p.Name == "" || slices.ContainsFunc([]byte(p.Name), unfit) {
		return problem("a place is header:NAME or query:NAME", `write the name alone, as in "header:x-api-key"`)
	}
	if p.Kind == InHeader {
		p.Name = strings.ToLower(p.Name)
		if slices.Contains(strings.Fields(unfitHeaders), p.Name) {
			return problem("the header "+p.Name+" cannot carry a secret", "name the header in which the server expects it")
		}
	}
	f.secret.In = addNew(f.secret.In, p)
	return nil
}

func (f *file) setRefresh(s string) error {
	if f.secret.From.Kind != FromCommand {
		return problem("refresh applies to command: sources only", "remove it")
	}
	if lower(&f.secret.Refresh, s, parseDuration) != nil {
		return problem(quote(s)+" is not a time", "write a time above zero with its unit, such as 90s or 5m")
	}
	return nil
}

func (f *file) closeSecret() error {
	s := f.secret
	switch {
	case s.From.Kind == "":
		return problem("the secret "+s.Name+" has no source", `add from: "env:`+s.Name+`"`)
	case len(s.Hosts) == 0:
		return problem("the secret "+s.Name+" has no hosts", "list under hosts those that may be sent it")
	case len(s.In) == 0:
		s.In = []Place{{InHeader, "authorization"}}
	}
	for _, rule := range s.Hosts {
		if own := loginHosts(s.From.Value); s.From.Kind == FromLogin && !slices.Contains(own, rule.pattern()) {
			return problem(s.From.String()+" cannot be bound to "+rule.pattern(), "a login goes only to its provider: "+strings.Join(own, ", "))
		}
	}
	if i, found := f.findSecret(s.Name); found {
		f.Secrets[i] = s
	} else {
		f.Secrets = slices.Insert(f.Secrets, i, s)
	}
	return f.checkVariables()
}

// checkVariables refuses a contract that would hand the workload what it also holds back.
func (f *file) checkVariables() error {
	passes := func(source SecretSource) bool {
		return source.Kind == FromEnv && slices.Contains(f.Env.Pass, source.Value)
	}
	for _, s := range f.Secrets {
		_, set := f.Env.Set[s.Name]
		switch {
		case set || slices.Contains(f.Env.Pass, s.Name):
			return problem(s.Name+" is a secret, and is also under env", "remove it from env; the run gets a placeholder under that name")
		case passes(s.From):
			return problem("env.pass would reveal "+s.From.Value+", the source of the secret "+s.Name, "remove it from env.pass")
		}
	}
	if auth := f.Network.ProxyAuth; auth != nil && passes(*auth) {
		return problem("env.pass would reveal "+auth.Value+", the source of network.proxy_auth", "remove it from env.pass")
	}
	return nil
}
