package ops

import (
	"path"
	"slices"
	"strings"
)

// In a sandbox without mounts, a command that names a usual folder must be given the real one. Text that only mentions
// such a folder must stay as it is, or a file that the command writes would change. So only a whole word is translated:
// a path that is missed fails where it is used, and is no silent change.

// translator follows the words of one command.
type translator struct {
	table     map[string]string
	program   string
	last      string // the word before
	wantsText bool   // the next word that is no option is a pattern
}

// kindOf says what the next word of the command is.
func (t *translator) kindOf(word string) (isText, isScript bool) {
	last := t.last
	t.last = word
	name, _, assigns := strings.Cut(word, "=")
	switch {
	case t.program == "" && assigns && !strings.Contains(name, "/"):
	case t.program == "":
		if program := path.Base(word); !slices.Contains([]string{"env", "exec", "nohup", "setsid", "time", "if", "then", "else", "do", "while", "until", "!", "{"}, program) {
			t.program, t.wantsText = program, slices.Contains([]string{"grep", "egrep", "rg", "sed", "awk"}, program)
		}
	case t.program == "echo" || t.program == "printf":
		return true, false
	case t.program == "sh" || t.program == "bash":
		return false, strings.HasPrefix(last, "-") && strings.HasSuffix(last, "c")
	case t.wantsText && !strings.HasPrefix(word, "-"):
		t.wantsText = false
		return true, false
	}
	return false, false
}

// translateArgv returns a program's arguments with their real paths.
func translateArgv(argv []string, table map[string]string) []string {
	t, out := translator{table: table}, slices.Clone(argv)
	for i, word := range argv {
		if isText, isScript := t.kindOf(word); isScript {
			out[i] = translateScript(word, table)
		} else if !isText {
			out[i] = translateWord(word, table)
		}
	}
	return out
}

// translateWord takes a path, which may be quoted, or an option or a variable whose value is a list of them.
func translateWord(word string, table map[string]string) string {
	if name, value, ok := strings.Cut(word, "="); ok && !strings.ContainsAny(name, "/'\" \n") {
		return name + "=" + translateList(value, table)
	}
	rest := strings.TrimLeft(word, `'"`)
	if from := longestPrefix(rest, table, func(next byte) bool { return strings.IndexByte(`/'"`, next) >= 0 }); from != "" {
		return word[:len(word)-len(rest)] + table[from] + rest[len(from):]
	}
	return word
}

func translateList(list string, table map[string]string) string {
	parts := strings.Split(list, ":")
	for i, part := range parts {
		if strings.HasPrefix(strings.TrimLeft(part, `'"`), "/") && !strings.ContainsAny(list, " \n") {
			parts[i] = translateWord(part, table)
		}
	}
	return strings.Join(parts, ":")
}

// translateScript takes a shell's text. It leaves here-documents alone.
func translateScript(script string, table map[string]string) string {
	if len(table) == 0 {
		return script
	}
	var out strings.Builder
	var documents []string // the ends of the here-documents that follow this line
	t, redirect := translator{table: table}, ""
	for script != "" {
		n := wordLength(script)
		word := script[:max(n, 1)]
		script = script[len(word):]
		switch {
		case n > 0 && redirect == "<<":
			documents = append(documents, strings.NewReplacer(`'`, "", `"`, "", `\`, "").Replace(strings.TrimPrefix(word, "-")))
		case n > 0 && redirect != "<<<" && redirect != "":
			word = translateWord(word, table)
		case n > 0 && redirect == "":
			word = t.translate(word)
		case word == "<" || word == ">":
			redirect += word
		case word == "\n":
			body := documentsLength(script, documents)
			word, script, documents, t = word+script[:body], script[body:], nil, translator{table: table}
		case n == 0 && word != " " && word != "\t" && redirect == "":
			t = translator{table: table}
		}
		if n > 0 {
			redirect = ""
		}
		out.WriteString(word)
	}
	return out.String()
}

// translate takes a word as the shell spells it.
func (t *translator) translate(word string) string {
	isText, isScript := t.kindOf(strings.Trim(word, `'"`))
	quote, inner := word[0], word[min(1, len(word)-1):max(1, len(word)-1)]
	switch {
	case isText:
		return word
	case !isScript || len(word) < 2 || word[len(word)-1] != quote:
	case quote == '"' && !strings.ContainsAny(inner, `"\`):
		return `"` + translateScript(inner, t.table) + `"`
	case quote == '\'':
		if plain := strings.NewReplacer(`'\''`, "\x00", `'"'"'`, "\x00").Replace(inner); !strings.Contains(plain, "'") {
			return "'" + strings.ReplaceAll(translateScript(strings.ReplaceAll(plain, "\x00", "'"), t.table), "'", `'\''`) + "'"
		}
	}
	return translateWord(word, t.table)
}

// wordLength returns zero if a script begins with a space or an operator. A comment is one word.
func wordLength(script string) int {
	if script[0] == '#' {
		line, _, _ := strings.Cut(script, "\n")
		return len(line)
	}
	var quote byte
	for i := 0; i < len(script); i++ {
		switch c := script[i]; {
		case c == '\\' && quote != '\'':
			i++
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
		case c == '\'' || c == '"':
			quote = c
		case c == ')' && i == 0 && strings.HasPrefix(script, ")/"): // what follows goes on from a substitution
		case strings.IndexByte(" \t\n;&|<>()`", c) >= 0:
			return i
		}
	}
	return len(script)
}

// documentsLength returns how much of a text is here-documents with these ends.
func documentsLength(text string, ends []string) (n int) {
	for line := range strings.Lines(text) {
		if len(ends) == 0 {
			break
		} else if strings.TrimSpace(line) == ends[0] {
			ends = ends[1:]
		}
		n += len(line)
	}
	return n
}
