package contractfile

import (
	"fmt"
)

// A site is where something was written, kept for the checks that wait until every file is merged.
type site struct {
	file string
	node *node
}

func (f *file) site(n *node) site {
	if len(f.chain) == 0 {
		return site{node: n}
	}
	return site{f.Sources[f.chain[len(f.chain)-1]].Path, n}
}

// at goes down through keys, as far as they were written.
func (s site) at(keys ...string) site {
	for _, key := range keys {
		if inner := s.node.get(key); inner != nil {
			s.node = inner
		}
	}
	return s
}

func (s site) locate(err error) error { return inFile(s.file, s.node.locate(err)) }

func (s site) problem(msg, hint string) error { return s.locate(problem(msg, hint)) }

func (s site) String() string { return fmt.Sprintf("%s:%d:%d", s.file, s.node.line, s.node.column) }

// claim notes where the entry name is defined, and refuses a second definition.
func (f *file) claim(name string, n *node, hint string) error {
	if first, taken := f.sites[name]; taken {
		return n.problem(name+" is already defined at "+first.String(), hint)
	}
	f.sites[name] = f.site(n)
	return nil
}
