package toolimport

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/joho/godotenv"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// A command is a server that Cordon starts, with the reach that has been found for it.
type command struct {
	*server
	dir                      string // where its relative paths start
	read, write, allow, pass []string
	named                    []string          // the hosts for HTTP that its own settings name
	namedBy                  map[string]string // the variable that names one of those, by host
	private                  []string          // files with its settings, which may have credentials
	set, resolve             object
	// script has the steps of a shell that must come first, since a contract's command has no variables and no folder.
	script []string
}

func (s *server) readCommand() error {
	words := append([]string{strings.TrimSpace(asText(s.entry["command"]))}, asTexts(s.entry["args"])...)
	if line := words[0]; len(words) == 1 && !strings.ContainsAny(line, `"'\`) && !hostfs.Exists(line) { // Cursor takes a whole line
		words = strings.Fields(line)
	}
	if len(words) > 2 && strings.TrimSuffix(words[0], ".exe") == "cmd" && strings.EqualFold(words[1], "/c") { // as Windows needs it
		words = words[2:]
	}
	words[0] = strings.TrimSuffix(words[0], ".cmd")
	c := &command{server: s, dir: s.project, set: object{}, resolve: object{}, namedBy: map[string]string{}, private: []string{s.File}}
	env, err := c.environment()
	if err != nil {
		return err
	}
	if program := filepath.Base(words[0]); program == "docker" || program == "podman" {
		return errors.New("a target's sandbox has no container engine; start the server's own program, or run the container yourself and give its url")
	} else if slices.ContainsFunc(words, func(w string) bool { return isPackage(filepath.Base(w), "mcp-remote") }) {
		return s.readBridge(words[1:], env)
	}
	if cwd := asText(s.entry["cwd"]); cwd != "" {
		if c.dir, err = c.path(cwd); err != nil {
			return err
		}
		c.grant(c.dir, false)
		c.script = append(c.script, "cd "+shellWord(value{{text: c.dir}}))
	}
	for _, name := range sortedKeys(env) {
		if err := c.addVariable(name, asText(env[name])); err != nil {
			return err
		}
	}
	line, err := c.arguments(c.fit(words))
	if err != nil {
		return err
	}
	c.finish(line)
	return nil
}

func isPackage(word, name string) bool { return word == name || strings.HasPrefix(word, name+"@") }

func (c *command) absolute(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(c.Host.Home, path[1:])
	} else if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(c.dir, path)
}

func (c *command) path(setting string) (string, error) {
	v, err := c.parse(setting)
	text, ok := v.literal()
	if err == nil && !ok {
		err = errors.New("its cwd or envFile has a variable that is not set to a path")
	}
	return c.absolute(text), err
}

func (c *command) environment() (object, error) {
	env := object{}
	if setting := asText(c.entry["envFile"]); setting != "" {
		path, err := c.path(setting)
		if err != nil {
			return nil, err
		}
		c.private = append(c.private, path)
		raw := hostfs.Head(path, 1<<20)
		text, err := textenc.Text(raw)
		variables, parseErr := godotenv.Unmarshal(text)
		if !hostfs.Exists(path) || err != nil || parseErr != nil { // whose text quotes the file
			return nil, fmt.Errorf("its envFile, %s, is missing or is not lines of NAME=VALUE", path)
		}
		for name, text := range variables {
			env[name] = text
		}
	}
	for _, item := range asList(c.entry["env_vars"]) {
		name := cmp.Or(asText(item), asText(asObject(item)["name"]))
		env[name] = "${" + name + "}"
	}
	maps.Copy(env, asObject(c.entry["env"]))
	return env, nil
}

func (c *command) addVariable(name, setting string) error {
	if !isVariable(name) {
		return errors.New("its env has a key that is not the name of a variable")
	} else if name == "PATH" || name == "HOME" { // the sandbox has its own
		return nil
	}
	v, err := c.parse(setting)
	if err != nil {
		return err
	}
	if v, err = c.protect(name, v, holdsCredential(name, v)); err != nil {
		return err
	}
	switch text, isLiteral := v.literal(); {
	case isLiteral:
		c.set[name] = text
		c.reachVariable(name, text)
	case shellWord(v) != `"${`+name+`}"`:
		c.script = append(c.script, "export "+name+"="+shellWord(v))
	}
	return nil
}

// protect returns a value with no credential in it, and sees to it that the sandbox has each of its variables.
func (c *command) protect(name string, v value, secret bool) (value, error) {
	text, isLiteral := v.literal()
	switch {
	case mixesCredential(v):
		return nil, errors.New("the value for " + variableName(name) + " has both a variable and a credential")
	case isLiteral && secret && (strings.Contains(text, "://") || embedsCredential(text) || isForDatabase(name)): // a placeholder could not stand for it
		c.allowURL(text)
		own := variableName(c.Name + "_" + strings.TrimPrefix(name, c.Name+"_")) // another server may be given the variable of the usual name
		name = claim(c.secretNames, own, own)
		c.Passed[name], c.pass = text, append(c.pass, name)
		c.note("%s: set $%s where Cordon starts, to the value that %s has; the server sees its credential", c.Name, name, filepath.Base(c.File))
		return value{{variable: name}}, nil
	case secret && !isForDatabase(name) && !slices.ContainsFunc(v, func(p part) bool { return strings.Contains(p.text, "://") }):
		text, err := c.withSecrets(name, v, Secret{})
		v = nil
		for i, piece := range strings.Split(text, "${") {
			if variable, rest, ok := strings.Cut(piece, "}"); ok && i > 0 {
				v, piece = append(v, part{variable: variable}), rest
			}
			v = append(v, part{text: piece})
		}
		return v, err
	}
	for _, p := range v {
		if p.variable != "" {
			c.Passed[p.variable], c.pass = c.getenv(p.variable), append(c.pass, p.variable)
			c.allowURL(c.getenv(p.variable))
			c.note("%s: it is given $%s as that is where Cordon starts", c.Name, p.variable)
		}
	}
	return v, nil
}

// arguments returns the command line, and grants what it names.
func (c *command) arguments(words []string) (line []value, err error) {
	found := credential.InArguments(words)
	for i, word := range words {
		flag, name := "", c.Name+"_arg"
		if key, rest, ok := strings.Cut(word, "="); ok && i > 0 && !strings.ContainsAny(key, " /:$") {
			flag, name, word = key+"=", c.Name+"_"+key, rest
		} else if i > 0 && strings.HasPrefix(words[i-1], "--") && !strings.Contains(words[i-1], "=") && !strings.HasPrefix(word, "-") {
			name = c.Name + "_" + words[i-1]
		}
		v, err := c.parse(word)
		if err != nil {
			return nil, err
		}
		text, isLiteral := v.literal()
		secret := i > 0 && (holdsCredential(strings.TrimPrefix(name, c.Name+"_"), v) || isLiteral && len(found[i]) > 0)
		if secret && isLiteral && strings.ContainsAny(text, " \t") {
			return nil, fmt.Errorf("its argument %d has a credential among other words; pass that in a variable", i)
		} else if v, err = c.protect(name, v, secret); err != nil {
			return nil, err
		}
		if text, isLiteral := v.literal(); isLiteral {
			v = value{{text: c.reachWord(words, i, text)}}
		}
		line = append(line, append(value{{text: flag}}, v...))
	}
	return line, nil
}

func shellWord(v value) string {
	var text strings.Builder
	for _, p := range v {
		if p.variable != "" {
			text.WriteString("${" + p.variable + "}")
		}
		text.WriteString(strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(p.text))
	}
	return `"` + text.String() + `"`
}

func (c *command) finish(line []value) {
	var words, quoted, secrets []string
	for _, v := range line {
		if text, ok := v.literal(); ok {
			words = append(words, text)
		}
		quoted = append(quoted, shellWord(v))
	}
	if len(c.script) > 0 || len(words) < len(line) {
		for _, word := range words { // which Cordon shows by itself only if the command names them
			if filepath.IsAbs(word) && hostfs.Exists(word) && !hostfs.IsDir(word) {
				c.grant(word, false)
			}
		}
		words = []string{"sh", "-c", strings.Join(append(c.script, "exec "+strings.Join(quoted, " ")), " && ")}
	}
	c.bindSecrets()
	for _, s := range c.Secrets {
		secrets = append(secrets, s.Name)
	}
	c.how = fields{{"command", words}}
	c.reach = fields{}.with("files", fields{}.with("read", c.shortest(c.read, c.write)).with("write", c.shortest(c.write, nil)).with("hide", c.hidden())).
		with("network", fields{}.with("allow", unique(c.allow)).with("resolve", c.resolve)).
		with("env", fields{}.with("pass", unique(c.pass)).with("set", c.set)).with("secrets", secrets)
}

// hidden lists the files with its settings that lie in a folder which it is granted.
func (c *command) hidden() (globs []string) {
	for _, file := range unique(c.private) {
		if slices.ContainsFunc(slices.Concat(c.read, c.write), func(dir string) bool { return hostfs.Within(file, dir) }) {
			globs = append(globs, contract.EscapeGlob(c.short(file)))
		}
	}
	return globs
}

func unique(all []string) []string { return slices.Compact(slices.Sorted(slices.Values(all))) }
