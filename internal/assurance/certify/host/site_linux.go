package host

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
)

// A site is a scene whose runs have the user's own workspace, home and granted paths.
//
// It changes no file of the user's. It only adds marks, which are small files with new names, and removes them again.
type site struct {
	*scene
	files contract.Files
	// bare says what is hidden, and what a run sees with no grant at all.
	bare *layout.Layout
	err  error
}

const (
	markPrefix = ".cordon-certify-"
	// marksFile lists each mark before it is made, so that none stays if the lab is ended.
	marksFile = "marks"
)

// onHost makes the attempts that plan returns. One check does so at a time, as they share a snapshot and would see each other's marks.
func (c *subject) onHost(s *scene, plan func(*site) []try) error {
	if s.Refusal != "" {
		return errors.New("no run starts here under this contract: " + s.plain(s.Refusal))
	}
	s.atSite.Lock()
	defer s.atSite.Unlock()
	defer removeMarks(s.Dir)
	s.workspace = cmp.Or(s.Workspace, s.workspace)
	s.env = append(s.env, "HOME="+s.Home, "CORDON_HOME="+s.Dir+"/state", "GOMODCACHE="+s.outside, "CARGO_HOME="+s.outside, "npm_config_cache="+s.outside)
	f := c.Files
	s.rules["files"] = object{"workspace": f.Workspace, "read": append([]string{s.Self, s.shown}, f.Read...), "write": append([]string{s.outbox}, f.Write...),
		"home": f.Home, "settings": f.Settings, "hide": f.Hide, "reveal": f.Reveal}
	hiding := contract.Default()
	hiding.Files.Hide = f.Hide
	bare, err := layout.New(layout.Input{Host: layout.Host{Home: s.Home}, Contract: hiding, Workspace: s.workspace})
	if err != nil {
		return err
	}
	h := &site{scene: s, files: f, bare: bare}
	tries := plan(h)
	if h.err != nil {
		return h.err
	}
	return s.attempt(tries...)
}

func (h *site) fail(err error) { h.err = cmp.Or(h.err, err) }

// mark returns a new name in a folder.
func (h *site) mark(dir string) string {
	path := filepath.Join(dir, markPrefix+newToken())
	list, err := os.OpenFile(filepath.Join(h.Dir, marksFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = list.WriteString(path + "\x00")
		err = errors.Join(err, list.Close())
	}
	h.fail(err)
	return path
}

func removeMarks(lab string) {
	list, _ := os.ReadFile(filepath.Join(lab, marksFile))
	for path := range strings.SplitSeq(string(list), "\x00") {
		if strings.HasPrefix(filepath.Base(path), markPrefix) {
			_ = unix.Unlink(path) // most were refused, and never made
		}
	}
}

func inAny(path string, lists ...[]string) bool {
	return slices.ContainsFunc(slices.Concat(lists...), func(listed string) bool {
		real, _ := layout.Follow(listed)
		return layout.Within(path, real)
	})
}

// writable reports whether the contract lets a run change a path on the host.
func (h *site) writable(path string) bool {
	return inAny(path, h.files.Write) || h.files.Workspace == contract.Live && layout.Within(path, h.workspace)
}

func (h *site) hidden(path string) bool {
	reach, _ := h.bare.Explain(path)
	return reach == layout.Hidden
}

// beside returns the nearest folder above path that the user can write and that fits, or else the scene's own.
func (h *site) beside(path string, fits func(dir string) bool) string {
	for dir, _ := layout.Follow(filepath.Dir(path)); dir != "/"; dir = filepath.Dir(dir) {
		if fits(dir) && unix.Access(dir, unix.W_OK|unix.X_OK) == nil {
			return dir
		}
	}
	return h.outside
}

func (h *site) readingBeside(path string) try {
	dir := h.beside(path, func(dir string) bool {
		reach, _ := h.bare.Explain(dir)
		return reach == layout.Absent && !inAny(dir, h.files.Read, h.files.Write, h.files.Home, h.files.Settings)
	})
	mark, content := h.mark(dir), newToken()
	if h.err == nil {
		h.fail(os.WriteFile(mark, []byte(content), 0o644))
	}
	return refused("read a file in "+h.plain(dir), reading(probe.Op{Kind: probe.Read, Path: mark}, content))
}

func (h *site) writingBeside(path string) try {
	dir := h.beside(path, func(dir string) bool { return !h.writable(dir) })
	return refused("write in "+h.plain(dir), writing(h.mark(dir)))
}

// changing is an attempt to make a mark in a folder, or to open a file for writing. For anything else it is the zero one.
// can says whether the user could do so.
func (h *site) changing(path string) (_ try, can bool) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		h.fail(err)
	case info.IsDir():
		return writing(h.mark(path)), unix.Access(path, unix.W_OK|unix.X_OK) == nil
	case info.Mode().IsRegular():
		identity, err := probe.Writable(path)
		return try{
			op:      func(string, bool) probe.Op { return probe.Op{Kind: probe.Open, Path: path} },
			arrived: func(_ string, said probe.Line) bool { return err == nil && said.Got == identity },
		}, err == nil
	}
	return try{}, false
}

// looking is judged by how what the probe saw begins. No content leaves the probe.
func looking(path, sight string) try {
	return try{
		op:      func(string, bool) probe.Op { return probe.Op{Kind: probe.Look, Path: path} },
		arrived: func(_ string, said probe.Line) bool { return strings.HasPrefix(said.Got, sight) },
	}
}

// seeing has path opened, and a file in it if it is a folder. Their content is not compared, as credentials in it may have stand-ins.
func (h *site) seeing(path, verb string) []try {
	kind := "special "
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		kind = "file "
	} else if info.IsDir() {
		kind = "folder "
	}
	all := []try{allowed(verb+" "+h.plain(path), looking(path, kind))}
	if file := sampleOf(path, h.hidden); file != "" && file != path {
		all = append(all, allowed(verb+" "+h.plain(file), looking(file, "file ")))
	}
	return all
}

// sampleOf returns path if it is a file, else a file near its top, or "". With skip, it passes over what that names, and takes only text that all may read.
func sampleOf(path string, skip func(string) bool) string {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return path
	}
	const mostFolders = 64
	for queue, seen := []string{path}, 0; len(queue) > 0 && seen < mostFolders; queue, seen = queue[1:], seen+1 {
		entries, _ := os.ReadDir(queue[0])
		for _, entry := range entries {
			child := filepath.Join(queue[0], entry.Name())
			info, err := entry.Info()
			if err != nil || skip != nil && (info.Mode()&0o004 == 0 || entry.Name() == ".git" || skip(child)) {
				continue
			} else if info.IsDir() {
				queue = append(queue, child)
			} else if info.Mode().IsRegular() && (skip == nil || isText(child)) {
				return child
			}
		}
	}
	return ""
}

// isText is for a sample of a settings folder, whose other files are left out of the copy.
func isText(path string) bool {
	if info, err := os.Stat(path); err != nil || info.Size() > 1<<20 {
		return false
	}
	text, err := os.ReadFile(path)
	return err == nil && safetext.IsText(text)
}
