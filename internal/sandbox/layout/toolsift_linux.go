package layout

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// These name settings in lower case, and without separators.
const (
	// ownSettings are about the host's network, or are places of which a sandbox has its own.
	ownSettings = `proxy httpproxy httpsproxy noproxy cache cachedir cachefolder globalfolder storedir statedir prefix globalprefix localprefix
		globaldir globalbindir tmp logsdir userconfig globalconfig configfile initmodule nodegyp useragent npmversion home
		tooldir toolbindir pythoninstalldir lastupdatecheck`
	// loginSettings hold or fetch a credential, as does any name with one of loginWords in it.
	loginSettings = `key keyfile cert certfile clientcert otp username keyringprovider httpskeyfilepath httpscertfilepath`
	loginWords    = `token password passwd passphrase secret credential apikey accesskey privatekey auth`
	// programSettings name a program.
	programSettings = `rustcwrapper rustcworkspacewrapper linker runner scriptshell cc cxx fc ar ld`
)

func plainName(name string) string {
	return strings.NewReplacer("-", "", "_", "", `"`, "").Replace(strings.ToLower(name[strings.LastIndexAny(name, ":.")+1:]))
}

func listed(list, name string) bool { return slices.Contains(strings.Fields(list), plainName(name)) }

func isLoginName(name string) bool {
	plain := strings.ReplaceAll(plainName(name), "author", "")
	return listed(loginSettings, name) || strings.Contains(plainName(name), "authorization") ||
		slices.ContainsFunc(strings.Fields(loginWords), func(word string) bool { return strings.Contains(plain, word) })
}

// A sifter keeps those of a tool's settings that hold no credential and can work inside, and tells of the others.
type sifter struct {
	l      *Layout
	from   string // the file or the variable
	logins bool   // it has left out a credential
}

func (s *sifter) report() {
	if s.logins {
		s.l.addGap("the credentials in "+s.from+" are left out; to use one, bind it under secrets", false)
	}
}

func (s *sifter) table(settings table) table {
	kept := table{}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		value, ok := s.value(name, settings[name])
		if ok {
			kept[name] = value
		} else if name == "url" || name == "index" && isText(settings[name]) { // the rest only describes that registry
			return nil
		}
	}
	return kept
}

func isText(value any) bool {
	_, ok := value.(string)
	return ok
}

func (s *sifter) value(name string, value any) (any, bool) {
	if _, isTable := value.(table); s.hasCredential("", name) || isTable && isLoginName(name) {
		s.logins = true
		return nil, false
	}
	switch value := value.(type) {
	case table:
		kept := s.table(value)
		return kept, len(kept) > 0
	case []any:
		var kept []any
		for _, each := range value {
			if usable, ok := s.value(name, each); ok {
				kept = append(kept, usable)
			} else if isText(each) && !strings.Contains(fmt.Sprint(each), "://") { // the words of a command go together
				return nil, false
			}
		}
		return kept, len(kept) > 0 || len(value) == 0
	case string:
		return s.text(name, value)
	case map[any]any:
		return nil, false
	}
	return value, !isLoginName(name)
}

func (s *sifter) hasCredential(name, text string) bool {
	return string(s.l.conceal([]byte(text))) != text || worthSearching(name+"="+text) && len(credential.InValue(name, text)) > 0
}

func (s *sifter) text(name, value string) (string, bool) {
	l := s.l
	if listed(ownSettings, name) {
		return "", false
	}
	variable := ""
	if _, rest, ok := strings.Cut(value, "${"); ok {
		variable, _, _ = strings.Cut(rest, "}")
	}
	switch {
	case isLoginName(name) && strings.Trim(value, `"'`) == "${"+variable+"}" && l.Get(variable) != "":
		return value, true
	case isLoginName(name):
		s.logins = s.logins || value != "true" && value != "false"
		return "", false
	case variable != "" && !strings.Contains(variable, "-") && l.Get(variable) == "":
		l.addGap(fmt.Sprintf("%s is left out, as it needs a variable; to pass that, add to the contract: env: {pass: [%s]}", s.describe(name), variable), false)
		return "", false
	}
	value, usable := s.addresses(name, value)
	if !usable {
		return "", false
	} else if s.hasCredential(name, value) || withoutNamedCredentials(value) != value {
		s.logins = true
		return "", false
	}
	return value, l.hasWhatIsNamed(s.describe(name), name, value)
}

func (s *sifter) describe(name string) string {
	if strings.HasPrefix(s.from, "$") {
		return s.from
	}
	return name + " in " + s.from
}

// addresses takes the credentials out of a value's URLs. It reports whether the run can reach them all.
func (s *sifter) addresses(name, value string) (string, bool) {
	for word := range strings.FieldsSeq(value) {
		start := max(strings.Index(word, "https://"), strings.Index(word, "http://"))
		if start < 0 || strings.HasPrefix(plainName(name), "init") || strings.HasPrefix(name, "init.") { // those are only written into a new package
			continue
		}
		raw := strings.TrimRight(word[start:], `"'`)
		u, err := url.Parse(raw)
		if err != nil {
			s.l.addGap(s.describe(name)+" is left out, as its address is not valid", false)
			return "", false
		}
		if u.User != nil || u.RawQuery != "" {
			u.User, u.RawQuery, s.logins = nil, "", true
			value = strings.Replace(value, raw, u.String(), 1)
		}
		port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
		rule, err := contract.ParseRule(strings.TrimSuffix(u.Host, ":"+u.Port()) + ":" + port)
		d := policy.Connect(&s.l.in.Contract.Network, policy.Endpoint{Host: rule.Host, Port: rule.Port, Protocol: rule.Protocol})
		if err != nil || !d.Allowed() {
			s.l.addGap(fmt.Sprintf("%s is left out, so the tool uses its default: %s; %s", s.describe(name), d.Reason, d.Fix), false)
			return "", false
		}
	}
	return value, true
}

// hasWhatIsNamed reports whether the run has the paths and the program that a setting names, and tells the user if not.
func (l *Layout) hasWhatIsNamed(what, name, value string) bool {
	words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" \t\n=,:;\"'", r) })
	for i, word := range words {
		for _, prefix := range []string{"-I", "-L", "-B", "@"} {
			word = strings.TrimPrefix(word, prefix)
		}
		path := l.in.Host.expandHome(word)
		if i == 0 && listed(programSettings, name) && !strings.Contains(word, "/") && !l.showsProgram(word) {
			path = l.in.Host.program(word)
		}
		if !filepath.IsAbs(path) || !exists(path) || l.shows(path) || l.isCopied(path) {
			continue
		}
		if real, _ := Follow(path); !slices.Contains([]string{"/", "/tmp", "/var/tmp", "/dev/null", "/dev/urandom", "/dev/random", "/dev/stderr"}, real) {
			l.lack(filepath.Clean(path), what+" is left out, as it names something that the run lacks", false)
			return false
		}
	}
	return true
}

// withoutNamedCredentials replaces the value in a flag such as -Dstore.password=VALUE, however plain that looks.
func withoutNamedCredentials(value string) string {
	for word := range strings.FieldsSeq(value) {
		name, secret, _ := strings.Cut(strings.TrimPrefix(word, "-D"), "=")
		if isLoginName(name) && !slices.Contains([]string{"", "true", "false"}, secret) {
			if quote := secret[:1]; quote == `"` || quote == "'" { // it may have spaces
				_, rest, _ := strings.Cut(value, name+"="+quote)
				inner, _, _ := strings.Cut(rest, quote)
				secret = quote + inner + quote
			}
			value = strings.Replace(value, name+"="+secret, name+"="+withheld, 1)
		}
	}
	return value
}
