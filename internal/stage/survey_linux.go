package stage

import (
	"context"
	"encoding/gob"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/held"
)

const (
	surveyDelay = 5 * time.Millisecond // a run that ends sooner pays nothing
	surveyBatch = 256                  // paths between two rests

	maxKeptSize    = 1 << 20
	maxKeptBytes   = 32 << 20
	maxKeptFiles   = 5000
	maxSurveyWidth = 1000 // of an untracked folder
	maxSurveyDirs  = 2000 // untracked ones
)

// bulky folders are filled by tools, and nobody edits in them.
var bulky = []string{"node_modules", ".venv", "venv", "__pycache__", ".tox", ".cache", ".next", ".gradle", "target", "dist"}

func isBulky(name string) bool { return slices.Contains(bulky, name) }

// survey is a look at the workspace as the round found it. Goroutines read, and
// only record writes, so that it can return at once whatever is being read.
type survey struct {
	findings chan finding
	walked   chan struct{} // closed when the workspace has been gone through
	stop     chan struct{}
	file     *os.File
	log      *gob.Encoder
}

// Survey records what a merge needs in order to know the files as they were at
// the start. Call it, after SearchWith, while the workload runs. It returns when
// done or cancelled, and a later call carries on. What it misses cannot be merged
// with an edit made during the run.
func (s *Stage) Survey(ctx context.Context) {
	if s.survey == nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(surveyDelay):
		}
		if s.survey = s.beginSurvey(); s.survey == nil {
			return
		}
	}
	s.survey.record(ctx, s.survey.walked)
}

// Watch follows Survey. Until it is cancelled, it records which version of a file the workload began from.
func (s *Stage) Watch(ctx context.Context) {
	if s.survey != nil {
		s.survey.record(ctx, nil)
	}
}

func (v *survey) record(ctx context.Context, until <-chan struct{}) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-until:
			return
		case f := <-v.findings:
			if v.log.Encode(f) != nil {
				return
			}
		}
	}
}

func (s *Stage) beginSurvey() *survey {
	rules, err := held.New(nil, s.setup.Hide)
	if err != nil || s.writable() != nil {
		return nil
	}
	// A copy keeps its start, and so its survey, from round to round.
	file, err := os.OpenFile(s.path(surveyFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil
	}
	v := &survey{make(chan finding), make(chan struct{}), make(chan struct{}), file, gob.NewEncoder(file)}
	r := &surveyor{survey: v, setup: s.setup, rules: rules, values: s.values, format: s.format(), index: s.startIndex}
	r.setup.Trees = slices.Clone(r.setup.Trees)
	if second, upper := *r, s.stagedDir(0); s.setup.Trees[0].Method == Overlay {
		second.seen = true
		go second.watch(upper)
	}
	go r.run()
	return v
}

func (s *Stage) endSurvey() {
	if s.survey != nil {
		close(s.survey.stop)
		s.survey.file.Close()
		s.survey = nil
	}
}

type surveyor struct {
	*survey
	setup  setup
	rules  *held.Rules
	values values
	format gitdata.Format
	index  *os.File
	host   *fstree.Root
	seen   bool // it keeps versions from the middle of the run

	tracked             map[string]bool // files, and the folders above them
	steps, files, bytes int
}

func (r *surveyor) run() {
	defer close(r.walked)
	var err error
	// With no access asked for, it widens no mode: that would look like an edit.
	if r.host, err = fstree.Open(r.setup.Workspace, 0); err != nil {
		return
	}
	defer r.host.Close()
	r.tracked = map[string]bool{"": true}
	var data []byte
	var written int64
	if r.index != nil {
		data, _ = fstree.ReadAll(r.index, gitdata.MaxIndexSize)
		if info, err := r.index.Stat(); err == nil {
			written = info.ModTime().UnixNano()
		}
		r.sendIndex(r.setup.Git.GitDir, data)
	}
	entries, _ := gitdata.ReadEntries(data, r.format)
	r.compare(entries, written)
	r.walk()
}

func (r *surveyor) send(f finding) {
	f.Sum = crc32.ChecksumIEEE(f.Data)
	select {
	case r.findings <- f:
	case <-r.stop:
	}
}

// going rests now and then, and reports whether the survey is still wanted.
func (r *surveyor) going() bool {
	if r.steps++; r.steps%surveyBatch == 0 {
		time.Sleep(time.Millisecond)
	}
	select {
	case <-r.stop:
		return false
	default:
		return true
	}
}

func (r *surveyor) sendIndex(gitDir string, data []byte) {
	for part := range slices.Chunk(data, maxKeptSize/4) {
		r.send(finding{GitDir: gitDir, Size: len(data), Data: part})
	}
}

// compare sorts tracked files into clean and changed, by their cached times as git status does.
func (r *surveyor) compare(entries []gitdata.Cached, written int64) {
	for batch := range slices.Chunk(entries, surveyBatch) {
		var clean []cleanFile
		for _, e := range batch {
			if !r.going() {
				return
			}
			for at := e.Path; !r.tracked[at]; at = fstree.Parent(at) {
				r.tracked[at] = true
			}
			switch n, ok := r.unedited(e.Path); {
			case !ok && n.Type == typeFile && n.Ctime > r.setup.Trees[0].Start && n.perm()&^0o020 == e.Mode&0o777:
				// It was edited before its turn came. Both sides have whatever it had beyond the index.
				clean = append(clean, cleanFile{e.Path, e.ID, n.perm(), int64(e.Size)})
			case !ok:
			case n.Mtime == e.Mtime && n.Ctime == e.Ctime && n.Size == int64(e.Size) && uint32(n.Inode.Ino) == e.Inode && n.Mtime < written:
				clean = append(clean, cleanFile{e.Path, e.ID, n.perm(), n.Size})
			default:
				r.keep(e.Path, n)
			}
		}
		r.send(finding{Clean: clean})
	}
}

func (r *surveyor) unedited(rel string) (node, bool) {
	n, err := statNode(r.host, rel)
	return n, err == nil && n.Type == typeFile && !n.locked() && n.Ctime <= r.setup.Trees[0].Start
}

func (r *surveyor) full() bool {
	return r.files >= maxKeptFiles || r.bytes >= maxKeptBytes || len(r.setup.Secrets) > 0 && len(r.values) == 0
}

func (r *surveyor) keep(rel string, n node) {
	if r.full() || n.Size > maxKeptSize || r.rules.Hidden(rel) || !r.host.Can(rel, unix.R_OK) {
		return
	}
	text, err := r.host.ReadFile(rel, maxKeptSize)
	r.files, r.bytes = r.files+1, r.bytes+len(text)
	if after, _ := statNode(r.host, rel); err == nil && after == n && isText(text) && r.values.in(text) == "" && r.values.conceal(rel) == rel {
		r.send(finding{Path: rel, Mode: n.perm(), Data: text, Seen: r.seen})
	}
}

// walk keeps untracked files, the shallowest first, and the indexes of nested repositories.
func (r *surveyor) walk() {
	untracked := 0
	for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		inside, _ := r.host.List(dir)
		has := func(name string) bool {
			return slices.ContainsFunc(inside, func(e fstree.Entry) bool { return e.Name == name })
		}
		if looksLikeRepo(has) || !r.tracked[dir] && (len(inside) > maxSurveyWidth || has("pyvenv.cfg")) {
			continue
		}
		for _, e := range inside {
			rel := fstree.Join(dir, e.Name)
			switch {
			case !r.going():
				return
			case isDotGit(rel):
				r.nested(dir, e.Dir)
			case e.Dir && r.tracked[rel]:
				queue = append(queue, rel)
			case e.Dir && untracked < maxSurveyDirs && !isBulky(e.Name):
				queue, untracked = append(queue, rel), untracked+1
			case !e.Dir && !r.tracked[rel] && !r.full():
				if n, ok := r.unedited(rel); ok {
					r.keep(rel, n)
				}
			}
		}
	}
}

func (r *surveyor) nested(dir string, isDir bool) {
	workTree := filepath.Join(r.setup.Workspace, dir)
	gitDir := filepath.Join(workTree, ".git")
	if !isDir {
		gitDir = resolve(workTree, strings.TrimPrefix(readLine(gitDir), "gitdir: "))
	}
	if dir == "" && r.index != nil || !inside(gitDir, r.setup.Workspace) {
		return
	}
	rel := fstree.Join(fstree.Below(gitDir, r.setup.Workspace), "index")
	if n, ok := r.unedited(rel); ok {
		data, err := r.host.ReadFile(rel, maxKeptBytes)
		if after, _ := statNode(r.host, rel); err == nil && after == n {
			r.sendIndex(gitDir, data)
		}
	}
}
