package contractfile

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// parseSource never echoes what may be a pasted secret. Name is the secret's, if it has one.
func (f *file) parseSource(s, name string) (contract.SecretSource, error) {
	kind, value, _ := strings.Cut(s, ":")
	source := contract.SecretSource{Kind: contract.SourceKind(kind), Value: strings.TrimSpace(value), Dir: f.dir.abs}
	if f.bundle != nil {
		source.Dir = ""
	}
	if kind == contract.Dotenv {
		source.Kind, source.Variable = contract.FromFile, name
		if i := strings.LastIndexByte(source.Value, '#'); i >= 0 {
			source.Value, source.Variable = source.Value[:i], source.Value[i+1:]
		}
		if _, err := variableName(source.Variable); err != nil {
			return source, problem("the source does not name a variable of the file", `write it like this: "dotenv:.env#API_KEY"`)
		}
	}
	switch source.Kind {
	case contract.FromEnv:
		if _, err := variableName(source.Value); err != nil {
			return source, problem("what follows env: is not the name of a variable", "write the name alone, with no $, as in env:API_KEY")
		}
	case contract.FromFile:
		p, err := f.resolve(source.Value)
		if err == nil {
			err = f.checkPortable(p)
		}
		if err != nil {
			return source, err
		}
		source.Value = p.abs
		f.AddSpelling("secrets", p.abs, p.spelling())
	case contract.FromSetting:
		if path, key := source.Setting(); key == "" || !strings.HasPrefix(path, "~/") && !filepath.IsAbs(path) {
			return source, problem("what follows setting: is not PATH#KEY", `name a JSON file from / or ~/, as in "setting:~/.claude/settings.json#env.API_KEY"`)
		}
	case contract.FromCommand:
		if source.Value == "" || strings.Contains(source.Value, "\x00") {
			return source, problem("what follows command: is not a command", `write it like this: "command:gh auth token"`)
		}
	case contract.FromLogin:
		if loginHosts(source.Value) == nil {
			return source, problem("that login is not known", "write login:claude, login:codex or login:gemini")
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
	case "gemini":
		return []string{"cloudcode-pa.googleapis.com", "www.googleapis.com"}
	}
	return nil
}

// openSecret starts an entry from what earlier files said of it.
func (f *file) openSecret(name string) {
	f.secret = contract.Secret{Name: name}
	if i, found := f.FindSecret(name); found {
		f.secret = f.Secrets[i]
	}
}

func (f *file) setFrom(s string) (err error) {
	f.secret.From, err = f.parseSource(s, f.secret.Name)
	if f.secret.From.Kind != contract.FromCommand {
		f.secret.Refresh = 0
	}
	return err
}

func (f *file) bindHost(s string) error {
	if strings.Contains(s, "/") {
		return problem("a secret is bound to HOST or HOST:PORT", contract.HintForURL(s))
	}
	rule, err := contract.ParseRule(s)
	if err == nil {
		f.secret.Hosts = contract.AddNew(f.secret.Hosts, rule)
	}
	return err
}

// unfitHeaders frame a message or end at the next hop.
const unfitHeaders = "connection content-encoding content-length expect host keep-alive proxy-authenticate " +
	"proxy-authorization proxy-connection te trailer transfer-encoding upgrade"

func (f *file) addPlace(s string) error {
	kind, name, _ := strings.Cut(s, ":")
	p := contract.Place{Kind: contract.PlaceKind(kind), Name: strings.TrimSpace(name)}
	unfit := func(b byte) bool { return !contract.IsWordByte(b) && strings.IndexByte("-.$~", b) < 0 }
	if p.Kind != contract.InHeader && p.Kind != contract.InQuery || p.Name == "" || slices.ContainsFunc([]byte(p.Name), unfit) {
		return problem("a place is header:NAME or query:NAME", `write the name alone, as in "header:x-api-key"`)
	}
	if p.Kind == contract.InHeader {
		p.Name = strings.ToLower(p.Name)
		if slices.Contains(strings.Fields(unfitHeaders), p.Name) {
			return problem("the header "+p.Name+" cannot carry a secret", "name the header in which the server expects it")
		}
	}
	f.secret.In = contract.AddNew(f.secret.In, p)
	return nil
}

func (f *file) setRefresh(s string) error {
	if f.secret.From.Kind != contract.FromCommand {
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
		s.In = []contract.Place{{Kind: contract.InHeader, Name: "authorization"}}
	}
	for _, rule := range s.Hosts {
		if own := loginHosts(s.From.Value); s.From.Kind == contract.FromLogin && !slices.Contains(own, rule.Pattern()) {
			return problem(s.From.String()+" cannot be bound to "+rule.Pattern(), "a login goes only to its provider: "+strings.Join(own, ", "))
		}
	}
	if i, found := f.FindSecret(s.Name); found {
		f.Secrets[i] = s
	} else {
		f.Secrets = slices.Insert(f.Secrets, i, s)
	}
	return f.checkVariables()
}

// checkVariables refuses a contract that would hand the workload what it also holds back.
func (f *file) checkVariables() error {
	passes := func(source contract.SecretSource) bool {
		return source.Kind == contract.FromEnv && slices.Contains(f.Env.Pass, source.Value)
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
