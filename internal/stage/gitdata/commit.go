package gitdata

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

const maxTagDepth = 1000

// A Commit is what a reviewer is shown of a commit. Its text is as untrusted as the commit.
type Commit struct {
	ID      string
	Author  string   // "Name <email>"
	Subject string   // the message's first paragraph, on one line
	Parents []string // none at the edge of a shallow clone
	Signed  bool     // it has a signature, which nobody has checked
}

type commit struct {
	Commit // with all the parents that it names
	tree   string
	date   int64 // the committer's
}

// SetShallow names the commits whose parents are not followed.
func (s *Store) SetShallow(ids []string) {
	s.shallow = map[string]bool{}
	for _, id := range ids {
		s.shallow[id] = true
	}
}

func (s *Store) parents(c *commit) []string {
	if s.shallow[c.ID] {
		return nil
	}
	return c.Parents
}

// TreeOf returns the id of a commit's tree.
func (s *Store) TreeOf(commit string) (string, error) {
	c, err := s.commit(commit)
	if err != nil {
		return "", err
	}
	return c.tree, nil
}

// Peel follows tags to a commit. It returns "" if they end at a tree or a blob.
func (s *Store) Peel(id string) (commit string, err error) {
	for range maxTagDepth {
		if s.commits[id] != nil {
			return id, nil
		}
		o, err := s.verify(id)
		switch {
		case err != nil:
			return "", err
		case o.kind == "tree" || o.kind == "blob":
			return "", nil
		case o.size > maxObjectSize:
			return "", objectError(id, errTooLarge)
		case o.kind == "commit":
			_, err = s.rememberCommit(id, o.data)
		default:
			id, err = s.format.tagTarget(id, o.data)
		}
		if err != nil {
			return "", err
		}
	}
	return "", malformed(id, "tags are nested too deeply")
}

func (f Format) tagTarget(id string, data []byte) (string, error) {
	lines := headerLines(data)
	target, ok := lines.nextID("object", f)
	if !ok {
		return "", malformed(id, "bad object line")
	}
	return target, nil
}

func (s *Store) commit(id string) (*commit, error) {
	if c := s.commits[id]; c != nil {
		return c, nil
	}
	data, err := s.readAs("commit", id)
	if err != nil {
		return nil, err
	}
	return s.rememberCommit(id, data)
}

func (s *Store) rememberCommit(id string, data []byte) (*commit, error) {
	lines := headerLines(data)
	c, why := s.format.parseLinks(&lines)
	if why != "" {
		return nil, malformed(id, why)
	}
	author, _ := lines.next("author")
	committer, _ := lines.next("committer")
	header, message, _ := bytes.Cut(data, []byte("\n\n"))
	c.Signed = bytes.Contains(header, []byte("\ngpgsig"))
	c.ID, c.Author, c.Subject, c.date = id, author[:strings.LastIndexByte(author, '>')+1], subject(message), identTime(committer)
	s.commits[id] = c
	return c, nil
}

// parseLinks consumes the tree and parent lines with which a commit starts, or says what is wrong with them.
func (f Format) parseLinks(lines *headerLines) (c *commit, why string) {
	tree, ok := lines.nextID("tree", f)
	if !ok {
		return nil, "bad tree line"
	}
	c = &commit{tree: tree}
	for bytes.HasPrefix(*lines, []byte("parent ")) {
		parent, ok := lines.nextID("parent", f)
		if !ok {
			return nil, "bad parent line"
		}
		c.Parents = append(c.Parents, parent)
	}
	c.Parents = slices.Clip(c.Parents)
	return c, ""
}

func subject(message []byte) string {
	var text []byte
	for line := range bytes.Lines(message) {
		line = bytes.TrimRight(line, " \t\r\n")
		if len(text) > 0 && len(line) == 0 {
			break
		}
		if len(text) > 0 {
			text = append(text, ' ')
		}
		text = append(text, line...)
	}
	return string(text)
}

// identTime returns the seconds in "Name <email> seconds zone", or 0.
func identTime(ident string) int64 {
	digits, _, _ := strings.Cut(strings.TrimLeft(ident[strings.LastIndexByte(ident, '>')+1:], " "), " ")
	seconds, _ := strconv.ParseInt(digits, 10, 64)
	return seconds
}

// headerLines is the unread part of a commit or a tag.
type headerLines []byte

// next consumes a line if it has this key, and returns its value.
func (h *headerLines) next(key string) (string, bool) {
	line, rest, whole := bytes.Cut(*h, []byte("\n"))
	value, ok := bytes.CutPrefix(line, []byte(key+" "))
	if !whole || !ok {
		return "", false
	}
	*h = rest
	return string(value), true
}

func (h *headerLines) nextID(key string, f Format) (string, bool) {
	value, _ := h.next(key)
	value = strings.ToLower(value)
	return value, f.IsID(value)
}
