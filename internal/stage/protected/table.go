package protected

import "strings"

// A table finds the row for one name in a path.
type table struct {
	anywhere names
	inFolder map[string]*names // by the folder that a row begins with
	folders  map[string]string // the reason of one row for each such folder
}

// names are the rows that apply in one place.
type names struct {
	exact    map[string]string
	patterns []pattern
}

// A pattern is a row's name, cut at its "*".
type pattern struct{ prefix, suffix, why string }

func newTable(rows []row) *table {
	t := &table{inFolder: map[string]*names{}, folders: map[string]string{}}
	for _, r := range rows {
		folder, name, nested := strings.Cut(r.name, "/")
		if !nested {
			t.anywhere.add(r.name, r.why)
			continue
		}
		if t.inFolder[folder] == nil {
			t.inFolder[folder] = &names{}
		}
		t.inFolder[folder].add(name, r.why)
		t.folders[folder] = r.why
	}
	return t
}

// find returns the reason of the row for name in folder, or "". Both must be folded.
func (t *table) find(folder, name string) string {
	if why := t.anywhere.find(name); why != "" {
		return why
	}
	if rows := t.inFolder[folder]; rows != nil {
		return rows.find(name)
	}
	return ""
}

// covers reports whether a row matches any part of a folded path.
func (t *table) covers(path string) bool {
	folder := ""
	for name := range strings.SplitSeq(path, "/") {
		if t.find(folder, name) != "" {
			return true
		}
		folder = name
	}
	return false
}

func (n *names) add(name, why string) {
	prefix, suffix, wild := strings.Cut(name, "*")
	if wild {
		n.patterns = append(n.patterns, pattern{prefix, suffix, why})
		return
	}
	if n.exact == nil {
		n.exact = map[string]string{}
	}
	n.exact[name] = why
}

func (n *names) find(name string) string {
	if why := n.exact[name]; why != "" {
		return why
	}
	for _, p := range n.patterns {
		if strings.HasPrefix(name, p.prefix) && strings.HasSuffix(name[len(p.prefix):], p.suffix) {
			return p.why
		}
	}
	return ""
}
