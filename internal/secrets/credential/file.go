package credential

import (
	"path"
	"strconv"
	"strings"
)

// InFile searches a file by its format, which its name tells, or else its first line.
func InFile(name string, data []byte) []Finding {
	f := &file{text: string(data)}
	start := len(f.text) - len(strings.TrimPrefix(f.text, "\uFEFF"))
	f.read(strings.ToLower(path.Base(name)), start)
	return f.judge()
}

// A file collects settings, which are judged together because a password depends on its host.
type file struct {
	text     string
	settings []setting
	found    []Finding // outside the settings' values
	mappings []*group  // of YAML, in order
	rails    bool      // it is a database.yml
}

// A setting is a value with its name.
type setting struct {
	group      *group
	name       string
	start, end int
	escaped    bool // a backslash in it starts an escape
}

// A group is a table, a section or a list.
type group struct {
	name  string
	label string // what its setting "name" or "key" says, which names its setting "value"
	flag  string // the last item of a list, if that is a command's flag

	section string   // in YAML, the top-level key that it is under
	merges  []*group // in YAML, what its << names; nil for what is not known
}

func (f *file) read(base string, start int) {
	ext := path.Ext(base)
	if among(ext, ".local .bak .backup .old .orig .example .sample .dist") && ext != base {
		base = strings.TrimSuffix(base, ext)
		ext = path.Ext(base)
	}
	first := skip(f.text, start, isSpace)
	head := f.text[first:until(f.text, first, "\r\n")]
	switch {
	case among(ext, ".json .jsonc .json5 .jsonl .tfstate"):
		f.readBrackets(start, len(f.text), jsonSyntax, &group{}, "")
	case among(ext, ".toml .tfvars .hcl .tfrc .terraformrc"), base == "pipfile":
		f.readBrackets(start, len(f.text), tomlSyntax, &group{}, "")
	case among(ext, ".yaml .yml .kubeconfig"), base == "kubeconfig", base == ".condarc":
		f.rails = base == "database.yml"
		f.readYAML(start)
	case among(ext, ".envrc .env .flaskenv .vars .secrets"), hasAnyPrefix(base, ".env. .env- .env_ .dev.vars .envrc."), base == "env":
		f.readVariables(start, strings.HasPrefix(base, ".envrc"))
	case ext == ".php":
		f.readPHP(start)
	case among(base, ".netrc _netrc netrc .authinfo"):
		f.readNetrc(start)
	case among(base, ".pgpass pgpass pgpass.conf"):
		f.readPgpass(start)
	case among(ext, ".md .txt .html") && strings.Contains(f.text, " "), strings.HasPrefix(head, "#!"):
		f.prose(start, len(f.text))
	case strings.HasPrefix(head, "<") && among(ext, ".xml .config .plist .props .pubxml"), strings.HasPrefix(head, "<?xml"):
		f.readXML(start)
	case among(ext, ".ini .cfg .conf .cnf .properties .npmrc .yarnrc .pypirc .gitconfig .gitmodules .s3cfg .boto"):
		f.readINI(start)
	case head == "{", strings.HasPrefix(head, `{"`):
		f.readBrackets(start, len(f.text), jsonSyntax, &group{}, "")
	case among(base, "config credentials config.worktree") && (strings.HasPrefix(head, "---") || head != "" && isName(head[:until(head, 0, ":")])):
		f.readYAML(start)
	case among(base, "config credentials config.worktree"):
		f.readINI(start)
	case first+len(head) >= len(strings.TrimRight(f.text, "\r\n")) && all(strings.TrimRight(head, "="), isNameByte): // a file such as master.key
		f.add(&group{}, strings.TrimSuffix(base, ".txt"), first, first+len(head), false)
	default:
		f.prose(start, len(f.text))
	}
}

// prose searches a part that is no value, such as a comment or a section's header.
func (f *file) prose(start, end int) {
	if end-start >= 8 {
		f.found = append(f.found, shift(InText(f.text[start:end]), start)...)
	}
}

// comment also knows a setting that is commented out. The hosts around it say nothing about it.
func (f *file) comment(start, end int) {
	name := skip(f.text[:end], start, func(c byte) bool { return isBlank(c) || c == '#' || c == ';' || c == '/' })
	if strings.HasPrefix(f.text[name:end], "export ") {
		name += len("export ")
	}
	nameEnd := skip(f.text[:end], name, isNameByte)
	if sign := skip(f.text[:end], nameEnd, isBlank); nameEnd > name && at(f.text[:end], sign) == '=' {
		if value := skip(f.text[:end], sign+1, isBlank); value < end && !isQuote(f.text[value]) {
			f.add(&group{}, f.text[name:nameEnd], value, until(f.text[:end], value, " \t\r\n"), false)
		}
	}
	f.prose(start, end)
}

func (f *file) add(g *group, name string, start, end int, escaped bool) {
	if end <= start {
		return
	}
	switch {
	case strings.EqualFold(name, "name"), strings.EqualFold(name, "key"):
		g.label = f.text[start:end]
	case !strings.EqualFold(name, "value") && name != "string" && name != "default":
	case g.label != "":
		name = g.label
	case g.name != "":
		name = g.name
	}
	f.settings = append(f.settings, setting{g, name, start, end, escaped})
}

// addItem adds an entry of a list, which may be a command's words or NAME=value.
func (f *file) addItem(g *group, start, end int, escaped bool) {
	item, name := f.text[start:end], g.name
	if before, _, ok := strings.Cut(item, "="); ok && isName(before) && roleOf(before) != noRole || ok && isVariableName(before) {
		name, start = before, start+len(before)+1
	} else if g.flag != "" && !isFlag(item) {
		name = g.flag
		if colon := passwordOffset(item); isUserFlag(name) && colon > 0 && !strings.Contains(item, `\`) {
			name, start = "password", start+colon
		}
	} else if roleOf(name) > keyRole { // as often a list of secrets' names
		name = "keys"
	}
	g.flag = ""
	if isFlag(item) {
		g.flag = item
	}
	f.add(g, name, start, end, escaped)
}

// A service is what settings such as DB_HOST and DB_PASSWORD have in common.
type service struct {
	group *group
	stem  string
}

// serviceOf returns the service of a setting whose name has one of the endings.
func serviceOf(s setting, endings string) (service, bool) {
	name := strings.ToLower(s.name[max(len(s.name)-maxName, 0):])
	for ending := range strings.SplitSeq(endings, " ") {
		if stem, ok := strings.CutSuffix(name, ending); ok {
			const punctuation = "_-."
			stem = strings.TrimRight(strings.TrimSuffix(strings.TrimRight(stem, punctuation), "root"), punctuation)
			return service{s.group, strings.Replace(stem, "database", "db", 1)}, true
		}
	}
	return service{}, false
}

// localPasswords returns a test for the passwords of services on this machine: those whose every
// host is local, and those with no host that only local URLs spell out or refer to.
func (f *file) localPasswords() func(setting) bool {
	local, localVariables := map[service]bool{}, map[string]bool{}
	for _, s := range f.settings {
		value := f.text[s.start:s.end]
		agree(localVariables, s.name, isLocal(value))
		if key, ok := serviceOf(s, "host hostname server addr address url uri endpoint socket"); ok && (!isReference(value) || !strings.Contains(value, "://")) {
			agree(local, key, namesLocalHost(value))
		}
	}
	spelled, referred := map[string]bool{}, map[string]bool{}
	for _, s := range f.settings {
		password, host, here := login(f.text[s.start:s.end])
		if name := variableIn(host); name != "" {
			here = localVariables[name]
		}
		agree(spelled, password, here)
		if name := variableIn(password); name != "" {
			agree(referred, name, here)
		}
	}
	var sections map[*group]bool
	if f.rails {
		sections = f.railsLocal()
	}
	return func(s setting) bool {
		key, _ := serviceOf(s, "password passwd pass pwd pw")
		if here, known := local[key]; known {
			return here
		}
		if here, known := referred[s.name]; known {
			return here
		}
		return spelled[f.text[s.start:s.end]] || key.stem == "" && sections[s.group]
	}
}

// agree leaves votes[key] true only if every vote for the key is.
func agree[K comparable](votes map[K]bool, key K, vote bool) {
	soFar, seen := votes[key]
	votes[key] = vote && (soFar || !seen)
}

func (f *file) judge() []Finding {
	var isLocal func(setting) bool
	for _, s := range f.settings {
		if s.end-s.start < 4 {
			continue
		}
		r := roleOf(s.name)
		if r == keyRole && len(s.group.name) < maxName { // as in jwt: {key: ...}
			r = max(r, roleOf(s.group.name+"_"+s.name))
		} else if r == noRole && s.group.name == "passwords" {
			r = passwordRole
		}
		if r == passwordRole || among(s.name, "pass pwd") {
			if isLocal == nil {
				isLocal = f.localPasswords()
			}
			if isLocal(s) {
				r = publicRole
			}
		} else if r == noRole && s.end-s.start >= 16 && (roleOf(s.group.name) >= secretRole || hasAnySuffix(s.group.name, "headers Headers oauth")) {
			r = keyRole
		}
		value, offsets := f.text[s.start:s.end], []int(nil)
		if s.escaped {
			value, offsets = unescape(value)
		}
		for _, found := range inValue(s.name, r, value) {
			if offsets != nil {
				found.Start, found.End = offsets[found.Start], offsets[found.End]
				found.Prefix = issuerPrefix(f.text[s.start+found.Start : s.start+found.End])
			}
			found.Start, found.End = s.start+found.Start, s.start+found.End
			f.found = append(f.found, found)
		}
	}
	return merge(f.found)
}

// unescape decodes backslash escapes, and returns where each byte and the end were spelled, so that
// no finding cuts an escape in two. A character beyond ASCII becomes a question mark.
func unescape(spelled string) (value string, offsets []int) {
	if !strings.Contains(spelled, `\`) {
		return spelled, nil
	}
	plain := make([]byte, 0, len(spelled))
	for i := 0; i < len(spelled); i++ {
		offsets = append(offsets, i)
		c := spelled[i]
		if c == '\\' && i+1 < len(spelled) {
			i++
			c = spelled[i]
			if kind := strings.IndexByte("bfnrt", c); kind >= 0 {
				c = "\b\f\n\r\t"[kind]
			} else if kind := strings.IndexByte("xuU", c); kind >= 0 {
				digits := spelled[i+1 : min(i+1+2<<kind, len(spelled))]
				if code, err := strconv.ParseUint(digits, 16, 32); err == nil {
					c, i = '?', i+len(digits)
					if code < 0x80 {
						c = byte(code)
					}
				}
			}
		}
		plain = append(plain, c)
	}
	return string(plain), append(offsets, len(spelled))
}

// closingQuote returns the offset of the quote that ends a string whose text starts at i, or the text's length.
func closingQuote(text string, i int, quote string, escapes, multiline bool) int {
	for ; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && escapes:
			i++
		case c == '\n' && !multiline:
			return i
		case c == quote[0] && strings.HasPrefix(text[i:], quote) && (len(quote) == 1 || at(text, i+len(quote)) != c):
			return i
		}
	}
	return len(text)
}

// trimEnd moves end back over white space, but not past start.
func trimEnd(text string, start, end int) int {
	for end > start && isSpace(text[end-1]) {
		end--
	}
	return end
}
