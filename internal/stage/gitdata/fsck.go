package gitdata

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

// The checks in this file follow git's fsck.c. Each returns what is wrong, or "".

func (f Format) checkCommit(data []byte) string {
	lines := headerLines(data)
	_, why := f.parseLinks(&lines)
	author, _ := lines.next("author")
	committer, _ := lines.next("committer")
	switch {
	case why != "":
		return why
	case !isIdent(author):
		return "bad author line"
	case !isIdent(committer):
		return "bad committer line"
	}
	return checkHeaderEnd(data)
}

// checkTag also returns the id and the kind of the object that the tag names.
func (f Format) checkTag(data []byte) (target, kind, why string) {
	lines := headerLines(data)
	target, hasTarget := lines.nextID("object", f)
	kind, _ = lines.next("type")
	_, hasName := lines.next("tag")
	tagger, hasTagger := lines.next("tagger") // early tags have none
	switch {
	case !hasTarget:
		why = "bad object line"
	case !isKind(kind):
		why = "bad type line"
	case !hasName:
		why = "no tag line"
	case hasTagger && !isIdent(tagger):
		why = "bad tagger line"
	default:
		why = checkHeaderEnd(data)
	}
	return target, kind, why
}

func checkHeaderEnd(data []byte) string {
	header, _, hasBody := bytes.Cut(data, []byte("\n\n"))
	if bytes.IndexByte(header, 0) >= 0 {
		return "NUL in the header"
	}
	if !hasBody && !bytes.HasSuffix(header, []byte("\n")) {
		return "unterminated header"
	}
	return ""
}

var identPattern = regexp.MustCompile(`^[^<>]* <[^<>]*> [ \t]*(0|[1-9][0-9]*) [+-][0-9]{4}$`)

// isIdent reports whether line is "Name <email> seconds zone".
func isIdent(line string) bool {
	match := identPattern.FindStringSubmatch(line)
	if match == nil {
		return false
	}
	_, err := strconv.ParseInt(match[1], 10, 64)
	return err == nil
}

func checkTree(entries []treeEntry) string {
	names := make(map[string]bool, len(entries))
	previous := ""
	for _, e := range entries {
		key := e.name
		if e.Mode == ModeTree { // a folder sorts as if its name ended in a slash
			key += "/"
		}
		switch {
		case names[e.name]:
			return "duplicate tree entry"
		case key < previous:
			return "tree is not sorted"
		case IsForbiddenName(e.name):
			return "tree entry named " + strconv.Quote(e.name[:min(len(e.name), 16)])
		case strings.EqualFold(e.name, ".gitmodules") && e.Mode != ModeFile && e.Mode != ModeExecutable:
			return ".gitmodules is not a file"
		}
		names[e.name], previous = true, key
	}
	return ""
}

// IsForbiddenName reports whether git refuses to check out a path with this
// part. That includes the names that Windows takes for .git, on every system.
func IsForbiddenName(name string) bool {
	if name == "" || name == "." || name == ".." {
		return true
	}
	if name[0] != '.' && name[0] != 'g' && name[0] != 'G' {
		return false
	}
	if end := strings.IndexAny(name, `:\`); end >= 0 {
		name = name[:end]
	}
	name = strings.TrimRight(name, ". ")
	return strings.EqualFold(name, ".git") || strings.EqualFold(name, "git~1")
}
