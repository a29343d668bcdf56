// Package contractfile reads and edits the YAML files in which contracts are written.
//
// A loaded contract has every file and preset that it extends merged in, and
// nothing in them was ignored. The files may be hostile, so the work spent on
// them is bounded (limits.go). The package does not decide whether a contract
// is trusted, and does not look at the paths that it grants.
package contractfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Find looks for cordon.yaml in dir and the folders above it. An entry of that
// name counts even if it cannot be read, so that Load reports it instead of
// another contract taking its place.
func Find(dir string) (path string, ok bool) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", false
	}
	for {
		path = filepath.Join(dir, contract.FileName)
		if _, err := os.Lstat(path); err == nil {
			return path, true
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return "", false
		}
		dir = parent
	}
}

// Load reads the contract at path and those it extends, each once. home is
// what ~ stands for. The error is an *Error.
func Load(path string, home string) (*contract.Contract, error) {
	return Options{Home: home}.Load(path)
}

// Options says how a contract is read.
type Options struct {
	Home string // what ~ stands for
	// Presets gives texts in place of the built-in presets of those names.
	Presets map[string]string
	// Stored is for the text of a run on record, which is not searched for credentials again.
	Stored bool
	// Drafted is the text of a contract that is in no file, and Defaults the absolute path of the user's
	// own. They are merged in this order, before the main file. With either, there need be no main file.
	Drafted, Defaults string
}

// Load is the function Load with these options.
func (o Options) Load(path string) (c *contract.Contract, err error) {
	abs := ""
	if path != "" || o.Drafted+o.Defaults == "" {
		if abs, err = filepath.Abs(path); err != nil {
			return nil, inFile(path, unreadable(err))
		}
	}
	return (&loader{home: o.Home, presetTexts: o.Presets, stored: o.Stored, drafted: o.Drafted, defaults: o.Defaults}).loadMain(abs)
}

// loadBeneath merges what comes before the main file.
func (l *loader) loadBeneath() error {
	if l.drafted != "" {
		if err := (&file{loader: l, builtIn: true}).merge(l.drafted); err != nil {
			return inFile("--preset", err)
		}
	}
	if l.defaults == "" {
		return nil
	}
	at := place{l.defaults, "", filepath.ToSlash(l.defaults)}
	if rel, err := filepath.Rel(l.home, l.defaults); err == nil && filepath.IsLocal(rel) {
		at = place{l.home, "~", "."}.join(filepath.ToSlash(rel))
	}
	return inFile(l.defaults, l.load(at))
}

func (l *loader) loadMain(abs string) (*contract.Contract, error) {
	l.Contract, l.grammar, l.sites = &contract.Contract{Version: contract.Version, HomeDir: l.home}, grammar(), map[string]site{}
	if err := l.loadBeneath(); err != nil {
		return nil, err
	}
	files, roots := len(l.Sources), len(l.roots)
	l.main = abs
	if abs != "" {
		if err := l.load(place{abs, ".", filepath.Base(abs)}); err != nil {
			return nil, inFile(abs, err)
		}
	}
	if l.Files.Workspace == "" {
		l.Files.Workspace = contract.Staged
	}
	if err := cmp.Or(l.CheckUser(), l.finishTargets(), l.finishTools()); err != nil {
		return nil, inFile(cmp.Or(abs, l.defaults), err)
	}
	l.DefaultSources, l.Sources = slices.Concat(l.Sources[:files], l.roots[:roots]), slices.Concat(l.Sources[files:], l.roots[roots:])
	return l.Contract, nil
}

// A loader merges files into one contract.
type loader struct {
	*contract.Contract
	home    string
	main    string // the main file, once what lies beneath it has been read
	grammar shape
	seen    []fs.FileInfo     // the file behind each of Sources
	chain   []int             // indexes of the sources that are being read, outermost first
	roots   []contract.Source // the files of network.ca_files, and those of issuers
	entries int

	presetTexts       map[string]string // see Options
	stored            bool
	drafted, defaults string

	denyUnlisted bool            // some file said so, which no other can undo
	sites        map[string]site // of each target, tool and budget, by its dotted name
	restated     []restatement
	locked       map[lockedTool]lockedPin

	bundle  Bundle   // if not nil, it stands in for the file system
	packing bool     // what the bundle lacks is read and added to it
	names   []string // with a bundle, the key of each of Sources
}

// A file is the loader at work in one file.
type file struct {
	*loader
	dir     place                // where its relative paths start; zero in a preset
	builtIn bool                 // it is a preset
	rule    contract.RequestRule // the long-form entry of network.allow that is being read
	secret  contract.Secret      // the entry of secrets that is being read

	verifier contract.Verifier // the entry of verify that is being read
	target   *contract.Target  // and so on
	tool     *contract.Tool
	budget   contract.Budget
	issuer   contract.Issuer
}

// load merges the file at p. An error about reaching the file has no File
// yet, so that it can be shown where the file was named.
func (l *loader) load(p place) error {
	if l.bundle != nil {
		return l.loadBundled(p)
	}
	f, info, err := openRegular(p.abs)
	if err != nil {
		return err
	}
	defer f.Close()
	if i := slices.IndexFunc(l.seen, func(seen fs.FileInfo) bool { return os.SameFile(seen, info) }); i >= 0 {
		return l.checkCycle(i)
	}
	if err := l.checkRoom(); err != nil {
		return err
	}
	text, err := readText(f)
	if err != nil {
		return inFile(p.abs, err)
	}
	l.seen = append(l.seen, info)
	return l.mergeSource(p, text)
}

func (l *loader) checkRoom() error {
	switch {
	case len(l.chain) > maxExtends:
		return problem(fmt.Sprintf("extends is nested deeper than the limit of %d files", maxExtends), "merge some of the files")
	case len(l.Sources) == maxFiles:
		return problem(fmt.Sprintf("the contract is over the limit of %d files", maxFiles), "merge some of the files")
	}
	return nil
}

func (l *loader) mergeSource(p place, text string) error {
	l.chain = append(l.chain, len(l.Sources))
	defer func() { l.chain = l.chain[:len(l.chain)-1] }()
	l.Sources = append(l.Sources, contract.Source{Path: p.abs, Digest: contract.TextDigest(text)})
	l.AddSpelling("sources", p.abs, p.spelling())
	return inFile(p.abs, (&file{loader: l, dir: p.join("..")}).merge(text))
}

// checkCycle returns nil for a file that two others extend, which is merged once.
func (l *loader) checkCycle(source int) error {
	start := slices.Index(l.chain, source)
	if start < 0 {
		return nil
	}
	var names []string
	for _, i := range append(slices.Clone(l.chain[start:]), source) {
		names = append(names, filepath.Base(l.Sources[i].Path))
	}
	return problem("extends forms a cycle: "+strings.Join(names, " -> "), "remove one of these references")
}

func (f *file) merge(text string) error {
	root, err := parseYAML(text)
	if !f.stored && !f.builtIn {
		err = cmp.Or(checkLiterals(text, root), err)
	}
	if err != nil {
		return err
	}
	if root.kind != mapping {
		return root.problem("a contract must be a mapping, but this is "+root.describe(), versionHint)
	}
	// The version comes first, because it explains any unknown key.
	version := root.get("version")
	if version != nil && version.kind == number {
		if err := checkVersion(f, version.text); err != nil {
			return version.locate(err)
		}
	}
	if err := f.grammar.read(f, "", root); err != nil {
		return err
	}
	if version == nil {
		return root.problem("version is missing", versionHint)
	}
	return nil
}

func (f *file) extend(s string) error {
	if name, ok := strings.CutPrefix(s, "preset:"); ok {
		return f.loadPreset(name)
	}
	if strings.Contains(s, "://") {
		return problem("extends takes files, not URLs", "save the file beside the contract, and name it by its path")
	}
	p, err := f.resolve(s)
	if err != nil {
		return err
	}
	err = f.load(p)
	if e, ok := errors.AsType[*contract.Error](err); ok && e.File == "" {
		e.Msg = "cannot extend " + quote(s) + ": " + e.Msg
	}
	return err
}

func (l *loader) countEntry(n *node) error {
	l.entries++
	if l.entries > maxEntries {
		return n.problem(fmt.Sprintf("the contract is over the limit of %d entries", maxEntries), "shorten its lists")
	}
	return nil
}

// inFile says that err is in the file at path, unless it is known to be in another.
func inFile(path string, err error) error {
	if e, ok := errors.AsType[*contract.Error](err); ok && e.File == "" {
		e.File = path
	}
	return err
}
