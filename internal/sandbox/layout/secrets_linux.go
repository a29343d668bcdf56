package layout

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/agents"
)

// expand replaces ${NAME} for each secret, and leaves all other text.
func (l *Layout) expand(text string) string {
	for name, placeholder := range l.in.Placeholders {
		text = strings.ReplaceAll(text, "${"+name+"}", placeholder)
	}
	return text
}

func (l *Layout) conceal(data []byte) []byte {
	if l.in.Conceal == nil {
		return data
	}
	return l.in.Conceal(data)
}

// fillHome copies and makes the files that the contract lists. Runs that
// overlap share the home, so a file that is made for this run is a mount.
func (f *filling) fillHome(dir string) (err error) {
	files := f.in.Contract.Files
	if len(files.Settings) > 0 {
		if f.home.ledger, err = openLedger(dir, f.in.Placeholders); err != nil {
			return fmt.Errorf("open the record of the private home: %w", err)
		}
		defer f.home.ledger.lock.Close()
	}
	for _, path := range files.Home {
		if err := f.copyIn(copying{path: path, name: strings.TrimPrefix(path, f.in.Host.Home+"/"), whole: true}); err != nil {
			return fmt.Errorf("copy %s into the private home: %w", path, err)
		}
	}
	for name, text := range files.Seed {
		f.home.own[name] = f.conceal([]byte(f.expand(text)))
	}
	for name, text := range f.in.StandIns {
		f.home.own[strings.TrimPrefix(strings.TrimPrefix(name, f.in.Host.Home+"/"), "~/")] = []byte(text)
	}
	if f.home.ledger != nil {
		if err := f.mergeSettings(); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.home.own)) {
		path := filepath.Join(f.Home, name)
		if f.writable(path) { // its mount point would be made on the host
			return &Error{Msg: "~/" + name + " is made for each run, but lies in a folder that the run writes",
				Hint: "remove that folder from files.write, or the file from the contract"}
		}
		if shared, _ := f.home.read(name, 1); !f.home.kept[name] || len(shared) == 0 { // else another run is using it
			if err := f.home.reserve(name); err != nil {
				return fmt.Errorf("make ~/%s in the private home: %w", name, err)
			}
		}
		f.Root.Files = append(f.Root.Files, sandbox.File{Path: path, Data: f.home.own[name], Create: true, Writable: true, Executable: bytes.HasPrefix(f.home.own[name], []byte("#!"))})
	}
	return nil
}

// isSetting is true of what files.settings covers, even if files.home does too.
func (l *Layout) isSetting(name string) bool {
	path := filepath.Join(l.in.Host.Home, name)
	return slices.ContainsFunc(l.in.Contract.Files.Settings, func(listed string) bool { return Within(path, listed) })
}

func (f *filling) putCopy(name, real string, mode fs.FileMode) error {
	data, err := os.ReadFile(real)
	if err != nil {
		return err
	}
	if concealed := f.conceal(data); !bytes.Equal(concealed, data) {
		f.home.own[name] = concealed
		return nil
	}
	return f.home.write(name, data, mode)
}

func (f *filling) mergeSettings() error {
	for _, listed := range f.home.setup.Listed {
		name := f.home.setup.Inside(listed)
		if err := f.copyIn(copying{path: f.home.setup.Source(name), name: name}); err != nil {
			return fmt.Errorf("copy %s into the private home: %w", f.home.setup.Source(name), err)
		}
	}
	for _, name := range f.home.setup.Made() {
		if _, isOwn := f.home.own[name]; f.home.kept[name] || isOwn {
			continue
		}
		if err := f.keep(name, f.home.setup.Adapt(name, nil), nil); err != nil {
			return fmt.Errorf("make ~/%s in the private home: %w", name, err)
		}
	}
	f.bringNeeds()
	if err := errors.Join(f.keepRest(), f.finishAgents()); err != nil {
		return err
	}
	return f.home.ledger.save()
}

// putSetting copies a file without its credentials, and queues what it names.
func (f *filling) putSetting(c copying, real string, info fs.FileInfo) error {
	if _, isOwn := f.home.own[c.name]; isOwn || f.home.kept[c.name] {
		return nil
	}
	kind := cmp.Or(c.kind, f.home.setup.KindOf(c.name))
	if stamps := f.home.ledger.Files[c.name].Stamps; kind == agents.Plain && stamps != "" && stamps == f.home.stamps(c.name, info) {
		f.home.kept[c.name] = true
		return nil
	}
	raw, err := os.ReadFile(real)
	if err != nil {
		return err
	}
	concealed := f.home.setup.Adapt(c.name, f.conceal(raw))
	data, isText := withoutCredentials(c.name, concealed, f.in.Placeholders)
	if !isText {
		if !isAsset(raw) || !bytes.Equal(concealed, raw) {
			if filepath.Base(real) != ".DS_Store" {
				f.home.leftOut = append(f.home.leftOut, c.path)
			}
			return nil
		}
		data = raw
	}
	if kind == agents.Settings && bytes.Count(data, []byte(removed)) > bytes.Count(raw, []byte(removed)) {
		f.home.setup.Note("the credentials in ~/%s are replaced, so what uses them will fail. To use one, bind it under secrets, with the name that it has there", c.name)
	}
	for _, need := range f.home.setup.NamedIn(cmp.Or(c.logical(f.home), c.path), kind, data) {
		need.Below = c.below
		if f.writable(real) {
			f.home.unvouched = append(f.home.unvouched, need)
		} else {
			f.home.needs = append(f.home.needs, need)
		}
	}
	if !filepath.IsAbs(c.name) {
		return f.keep(c.name, data, info)
	}
	f.home.kept[c.name], f.home.outside = true, f.home.outside+1
	if f.home.outside > maxOutside {
		return fmt.Errorf("more than %d files outside the home folder", maxOutside)
	}
	f.Root.Files = append(f.Root.Files, sandbox.File{Path: c.name, Data: data, Create: true, Executable: info.Mode()&0o111 != 0})
	return nil
}

// logical is the path by which an agent on the host knows a file of its home, whatever links lead to it.
func (c copying) logical(home *privateHome) string {
	if filepath.IsAbs(c.name) {
		return ""
	}
	return home.setup.Source(c.name)
}

// isAsset is true of the programs, pictures and fonts that plugins and skills come with. Other
// files that are not text may be keys or databases, in which no credential could be found.
func isAsset(data []byte) bool {
	kind := http.DetectContentType(data)
	return bytes.HasPrefix(data, []byte("\x7fELF")) || kind == "application/wasm" ||
		slices.ContainsFunc([]string{"image/", "audio/", "font/"}, func(prefix string) bool { return strings.HasPrefix(kind, prefix) })
}
