package contractfile

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A Bundle is a contract with every file and preset that it extends or
// references, so that it can be read on another machine. Its keys are paths
// from the main file's folder.
type Bundle map[string]string

// Pack reads the contract at path into a bundle. It refuses relative paths that
// would have no meaning elsewhere. The error is an *Error.
func Pack(path, home string) (Bundle, *contract.Contract, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, nil, inFile(path, unreadable(err))
	}
	l := &loader{home: home, bundle: Bundle{}, packing: true}
	c, err := l.loadMain(abs)
	return l.bundle, c, err
}

// Load reads the bundle as if its main file lay at path, and touches no file.
// The result has the digest that Pack's had, whatever home is.
func (b Bundle) Load(path, home string) (*contract.Contract, error) {
	return (&loader{home: home, bundle: b, stored: true}).loadMain(path)
}

// fetch returns what read does, or what it did when the bundle was packed.
func (l *loader) fetch(name string, read func() (string, error)) (text string, err error) {
	text, found := l.bundle[name]
	switch {
	case found:
	case l.bundle == nil:
		return read()
	case l.packing:
		text, err = read()
		l.bundle[name] = text
	default:
		err = problem(quote(name)+" was not embedded", "sign the catalog again")
	}
	return text, err
}

// loadBundled is load where files are told apart by name alone.
func (l *loader) loadBundled(p place) error {
	if i := slices.Index(l.names, p.spelling()); i >= 0 {
		return l.checkCycle(i)
	}
	l.names = append(l.names, p.spelling())
	if err := l.checkRoom(); err != nil {
		return err
	}
	text, err := l.fetch(p.spelling(), func() (string, error) { return ReadText(p.abs) })
	if err != nil {
		return err
	}
	return l.mergeSource(p, text)
}

func (f *file) checkPortable(p place) error {
	if f.bundle != nil && p.anchor == "." {
		return problem("the relative path "+quote(strings.TrimPrefix(p.spelling(), "./"))+" has no meaning where the catalog is installed",
			"write an absolute path, or start it with ~/ for the caller's home folder")
	}
	return nil
}
