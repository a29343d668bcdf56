package toolimport

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// minSecret is the length of the shortest value that a secret can have.
const minSecret = 6

// A part of a setting is text, or a variable that is filled in when Cordon starts.
type part struct {
	text, variable string
	hidden         bool // the client would ask for it as for a password
}

type value []part

// literal returns the value if it has no variable.
func (v value) literal() (text string, ok bool) {
	for _, p := range v {
		if p.variable != "" {
			return "", false
		}
		text += p.text
	}
	return text, true
}

func (s *server) getenv(name string) string {
	for _, entry := range s.Host.Env {
		if text, ok := strings.CutPrefix(entry, name+"="); ok {
			return text
		}
	}
	return ""
}

// parse reads a setting with the variables of any client. Of the environment it copies
// only paths that exist and bare addresses, which a reach must name.
func (s *server) parse(text string) (v value, err error) {
	known := map[string]string{
		"workspaceFolder": s.project, "workspaceRoot": s.project, "cwd": s.project, "PWD": s.project, "CLAUDE_PROJECT_DIR": s.project,
		"workspaceFolderBasename": filepath.Base(s.project), "CLAUDE_PLUGIN_ROOT": filepath.Dir(s.File),
		"userHome": s.Host.Home, "HOME": s.Host.Home, "pathSeparator": "/", "/": "/",
	}
	for {
		before, rest, found := strings.Cut(text, "${")
		inner, after, closed := strings.Cut(rest, "}")
		if !found || !closed {
			return append(v, part{text: text}), nil
		}
		name, fallback, hasFallback := strings.Cut(strings.TrimPrefix(inner, "env:"), ":-")
		id, isInput := strings.CutPrefix(inner, "input:")
		next, now := part{variable: name}, s.getenv(name)
		switch {
		case known[name] != "":
			next = part{text: known[name]}
		case isInput:
			next = s.input(id)
		case !isVariable(name):
			return nil, fmt.Errorf("it uses a variable that only its client can fill in, of the kind %.20q", strings.SplitN(inner, ":", 2)[0])
		case namesCredential(name):
		case now == "" && hasFallback:
			next = part{text: fallback}
		case filepath.IsAbs(now) && hostfs.Exists(now), isBareURL(now):
			next = part{text: now}
		}
		v, text = append(v, part{text: before}, next), after
	}
}

// input turns what VS Code would ask for into its default, or into a variable.
func (s *server) input(id string) part {
	p := part{variable: variableName(id)}
	for _, item := range s.inputs {
		if input := asObject(item); asText(input["id"]) == id {
			p.hidden = input["password"] == true
			if fallback := asText(input["default"]); fallback != "" && !p.hidden && !namesCredential(id) {
				return part{text: strings.ReplaceAll(fallback, "${workspaceFolder}", s.project)}
			}
		}
	}
	s.note("%s: the input %.80q now comes from $%s", s.Name, id, p.variable)
	return p
}

func isBareURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && u.RawQuery == "" && !urlHasCredential(text)
}

// namesCredential goes by the words of the name of a variable, a header, a flag or a parameter.
func namesCredential(name string) bool {
	words := strings.Split(variableName(regexp.MustCompile(`([a-z])([A-Z])`).ReplaceAllString(name, "${1}_$2")), "_")
	const settings = "FILE PATH DIR URL URI HOST PORT ID NAME TYPE MODE METHOD LIMIT TIMEOUT ENABLED USER USERNAME"
	if slices.Contains(strings.Fields(settings), words[len(words)-1]) {
		return false
	}
	return slices.ContainsFunc(words, func(w string) bool {
		return slices.Contains(strings.Fields("KEY PAT PASS PWD AUTH AUTHORIZATION BEARER COOKIE SIG SIGNATURE JWT CREDENTIAL CREDENTIALS"), w) ||
			slices.ContainsFunc(strings.Fields("TOKEN SECRET PASSWORD PASSWD PASSPHRASE APIKEY"), func(end string) bool { return strings.HasSuffix(w, end) })
	})
}

// looksRandom finds a long run of letters and digits, as a key without a telling name or prefix has.
func looksRandom(text string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(text, func(r rune) bool { return !isWordRune(r) || r == '_' }), func(run string) bool {
		return len(run) >= 24 && strings.ContainsAny(run, "0123456789") && strings.Trim(run, "0123456789") != ""
	})
}

func urlHasCredential(text string) bool {
	u, err := url.Parse(text)
	if err != nil {
		return true
	}
	_, hasPassword := u.User.Password()
	return hasPassword || looksRandom(u.User.Username()+" "+u.Path+" "+u.RawQuery) || len(credential.InText(text)) > 0 ||
		slices.ContainsFunc(sortedKeys(u.Query()), namesCredential)
}

// labelled matches a name and the sign that gives it a value, as in a header, JSON or a connection string.
func labelled() *regexp.Regexp { return regexp.MustCompile(`([A-Za-z][\w.-]*)["']?\s*[:=]\s*["']?`) }

// embedsCredential finds one inside a larger text: under a name of its own, or before the @ of a database's address.
func embedsCredential(text string) bool {
	for _, at := range labelled().FindAllStringSubmatchIndex(text, -1) {
		if namesCredential(text[at[2]:at[3]]) && at[1] < len(text) && isWordRune(rune(text[at[1]])) {
			return true
		}
	}
	return regexp.MustCompile(`^[\w.-]+[:/][^\s/@]+@(\w+\(|(//)?[\w.-]+:\d)`).MatchString(text)
}

// spellsValue reports whether the text around a credential's variables has more than names and a scheme.
func spellsValue(text string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(labelled().ReplaceAllString(text, " "), func(r rune) bool { return !isWordRune(r) }), func(word string) bool {
		return len(word) >= minSecret && !strings.EqualFold(word, "bearer") && !strings.EqualFold(word, "apikey")
	})
}

// isForDatabase reports whether a credential's name says that it goes by a protocol other than HTTP.
func isForDatabase(name string) bool {
	return regexp.MustCompile(`(?i)(^|_)(PG|POSTGRES|POSTGRESQL|MYSQL|MARIADB|MSSQL|ORACLE|REDIS|MONGO|MONGODB|DB|DATABASE)_?(PASSWORD|PASS|PWD)$`).MatchString(name)
}

// isCredential judges text that a setting of this name spells out.
func isCredential(name, text string) bool {
	switch {
	case text == "" || filepath.IsAbs(text) && hostfs.Exists(text) || slices.Contains(strings.Fields("true false none 0 1"), strings.ToLower(text)):
		return false
	case strings.Contains(text, "://") && urlHasCredential(text):
		return true
	}
	return namesCredential(name) || embedsCredential(text) || len(credential.InValue(name, text)) > 0 || len(credential.InText(text)) > 0 ||
		looksRandom(text) && !strings.HasSuffix(strings.ToUpper(name), "ID") && !strings.Contains(text, "://")
}

// addSecret declares a secret, from a variable or from text that the settings spell out. It returns its name.
func (p *Plan) addSecret(t *Target, wanted string, from part, s Secret) (string, error) {
	s.Name, s.variable = claim(p.secretNames, variableName(wanted), variableName(t.Name+"_"+wanted)), from.variable
	if from.variable == "" {
		if len(strings.TrimSpace(from.text)) < minSecret || strings.ContainsAny(strings.TrimSpace(from.text), "\r\n") {
			return "", fmt.Errorf("the value for %s cannot be a secret, which is one line of at least %d bytes", s.Name, minSecret)
		}
		owner := sha256.Sum256([]byte(p.File + "\x00" + t.Name + "\x00" + wanted))
		s.File, s.Value = freeFile(filepath.Join(p.SecretsDir, fmt.Sprintf("%.64s-%x", s.Name, owner[:4])), from.text), &from.text
		p.note("%s: the value of %s is now kept in %s; take it out of your settings", t.Name, s.Name, p.short(s.File))
	} else {
		p.note("%s: set $%s where Cordon starts", t.Name, from.variable)
	}
	t.Secrets = append(t.Secrets, s)
	return s.Name, nil
}

// freeFile returns a name that no other value has. That one may be the only copy, and another contract sends it to other hosts.
func freeFile(first, text string) string {
	for n, name := 2, first; ; n, name = n+1, fmt.Sprint(first, "-", n) {
		if !hostfs.Exists(name) || string(hostfs.Head(name, int64(len(text)+1))) == text {
			return name
		}
	}
}

// withSecrets writes a credential with ${NAME} for each variable in it. If it has none, all but a scheme becomes one secret.
func (s *server) withSecrets(name string, v value, bound Secret) (text string, err error) {
	if whole, ok := v.literal(); ok {
		v = value{{text: whole}}
		if scheme, rest, _ := strings.Cut(whole, " "); slices.Contains([]string{"bearer", "basic", "token"}, strings.ToLower(scheme)) {
			text, v[0].text = scheme+" ", rest
		}
		secret, err := s.addSecret(s.Target, name, v[0], bound)
		return text + "${" + secret + "}", err
	}
	for _, p := range v {
		if p.variable == "" && spellsValue(p.text) {
			return "", errors.New("the value for " + variableName(name) + " has both a variable and what may be a credential")
		} else if p.variable == "" {
			text += p.text
			continue
		}
		wanted := p.variable
		if len(v) == 3 && v[0].text+v[2].text == "" && s.URL == "" { // the server then finds it under the name that it expects
			wanted = cmp.Or(name, wanted)
		}
		secret, err := s.addSecret(s.Target, wanted, p, bound)
		if err != nil {
			return "", err
		}
		text += "${" + secret + "}"
	}
	return text, nil
}

// holdsCredential judges a whole setting.
func holdsCredential(name string, v value) bool {
	if text, ok := v.literal(); ok {
		return isCredential(name, text)
	}
	return namesCredential(name) || slices.ContainsFunc(v, func(p part) bool { return p.hidden || p.variable != "" && namesCredential(p.variable) })
}

// mixesCredential reports whether a value spells one out beside a variable, where it cannot be taken apart.
func mixesCredential(v value) bool {
	_, isLiteral := v.literal()
	return !isLiteral && slices.ContainsFunc(v, func(p part) bool {
		return embedsCredential(p.text) && spellsValue(p.text) || looksRandom(p.text) || len(credential.Certain(p.text)) > 0
	})
}
