package gitstate

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

const packedRefsFile = "packed-refs"

var errPackedRefs = errors.New("packed-refs is malformed")

// refFiles is the backend of loose files and packed-refs.
type refFiles struct {
	dir    Dir
	format gitdata.Format
	loose  map[string]bool
	packed packedRefs
}

func readRefFiles(d Dir, f gitdata.Format) (*refState, error) {
	// Loose refs come first: git pack-refs removes one only after it is in packed-refs.
	loose, err := readLooseRefs(d)
	if err != nil {
		return nil, err
	}
	data, _, err := readIfPresent(d, packedRefsFile)
	if err != nil {
		return nil, err
	}
	packed, err := parsePacked(string(data), f)
	if err != nil {
		return nil, err
	}
	files := &refFiles{dir: d, format: f, loose: map[string]bool{}, packed: packed}
	state := &refState{backend: files, values: make(map[string]string, len(packed.refs)+len(loose))}
	for _, ref := range packed.refs {
		state.values[ref.name] = ref.id
	}
	for name, value := range loose {
		files.loose[name] = true
		state.set(f, name, value)
	}
	return state, nil
}

func readLooseRefs(d Dir) (map[string]string, error) {
	names, err := d.Walk("refs")
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, name := range append(slices.Clip(names), "HEAD") {
		if strings.HasSuffix(name, ".lock") {
			continue
		}
		data, present, err := readIfPresent(d, name)
		if err != nil {
			return nil, err
		}
		if len(data) > 2*gitdata.MaxRefName {
			data = nil // malformed, and not worth keeping
		}
		if present {
			values[name] = looseValue(data)
		}
	}
	return values, nil
}

type packedRefs struct {
	header string
	refs   []packedRef
}

type packedRef struct {
	name, id string
	text     string // its line, and that of its peeled id
}

func parsePacked(text string, f gitdata.Format) (packed packedRefs, err error) {
	if strings.HasPrefix(text, "# pack-refs with:") {
		packed.header = text[:strings.IndexByte(text, '\n')+1]
	}
	// Git bisects a file that claims to be sorted, and would miss a ref that is out of place.
	sorted := slices.Contains(strings.Fields(packed.header), "sorted")
	seen, previous, peelable := map[string]bool{}, "", false
	for line := range strings.Lines(text[len(packed.header):]) {
		content, whole := strings.CutSuffix(line, "\n")
		id, name, _ := strings.Cut(content, " ")
		id = strings.ToLower(id)
		switch {
		case whole && peelable && line[0] == '^' && f.IsID(content[1:]):
			packed.refs[len(packed.refs)-1].text += line
			peelable = false
		case whole && namesObject(f, id) && gitdata.IsRefName(name) && !seen[name] && (!sorted || previous < name):
			packed.refs = append(packed.refs, packedRef{name, id, line})
			seen[name], previous, peelable = true, name, true
		default:
			return packedRefs{}, errPackedRefs
		}
	}
	return packed, nil
}

func (r *refFiles) holds(name string) bool { return name == "HEAD" || gitdata.IsRefName(name) }

func (r *refFiles) reflog(name string) ([]logEntry, bool, error) {
	data, _, err := readIfPresent(r.dir, "logs/"+name)
	entries, sound := parseReflog(data, r.format)
	return entries, sound, err
}

func (r *refFiles) write(edit *Edit, update refUpdate) error {
	for _, name := range sortedKeys(update.values) {
		r.lock(edit, name)
		if value := update.values[name]; value != "" {
			edit.Write[name] = []byte(value + "\n")
			continue
		}
		err := r.remove(edit, name)
		if err != nil {
			return err
		}
	}
	r.unpack(edit, update.values)
	for _, e := range update.stash {
		edit.Write["logs/"+stashRef] = append(edit.Write["logs/"+stashRef], e.line()...)
	}
	for _, name := range sortedKeys(update.logs) {
		r.lock(edit, name)
		log, _, err := readIfPresent(r.dir, "logs/"+name)
		if err != nil {
			return err
		}
		log = log[:bytes.LastIndexByte(log, '\n')+1] // an unfinished line would swallow the new one
		edit.Write["logs/"+name] = append(slices.Clip(log), update.logs[name].line()...)
	}
	return nil
}

// lock adds a ref's lock, unless a loose ref stands where its folder would be. That one is being deleted, under its own lock.
func (r *refFiles) lock(edit *Edit, name string) {
	for i := range len(name) {
		if name[i] == '/' && r.loose[name[:i]] {
			return
		}
	}
	edit.Locks = append(edit.Locks, name+".lock")
}

func (r *refFiles) remove(edit *Edit, name string) error {
	if name != "HEAD" { // even if it is not packed, so that git pack-refs cannot pack it meanwhile
		edit.Locks = append(edit.Locks, packedRefsFile+".lock")
	}
	if r.loose[name] {
		edit.Remove = append(edit.Remove, name)
	}
	_, hasLog, err := readIfPresent(r.dir, "logs/"+name)
	if hasLog {
		edit.Remove = append(edit.Remove, "logs/"+name)
	}
	return err
}

// unpack takes the deleted refs out of packed-refs.
func (r *refFiles) unpack(edit *Edit, values map[string]string) {
	kept, dropped := []byte(r.packed.header), false
	for _, ref := range r.packed.refs {
		if value, changed := values[ref.name]; changed && value == "" {
			dropped = true
		} else {
			kept = append(kept, ref.text...)
		}
	}
	if dropped {
		edit.Write[packedRefsFile] = kept
	}
}
