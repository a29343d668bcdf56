package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
)

// pathTrials try the contract's own paths on this host.
func (c *subject) pathTrials() (all []trial) {
	add := func(id, claim string, try func(*scene) error) {
		if !slices.ContainsFunc(all, func(t trial) bool { return t.id == "contract."+id }) {
			all = append(all, trial{id: "contract." + id, claim: claim, rests: "files", try: try})
		}
	}
	for _, list := range []struct {
		key, id, claim string
		paths          []string
		try            func(s *scene, path string) error
	}{
		{"read", "read", "%s can be read, and that grants no more", c.Files.Read, c.granting("read", (*site).tryRead)},
		{"write", "write", "%s can be written, and that grants no more", c.Files.Write, c.granting("write", (*site).tryWrite)},
		{"settings", "copy", "A run gets a copy of %s, without its credentials", c.Files.Settings, c.tryCopy},
		{"home", "copy", "A run gets a copy of %s", c.Files.Home, c.tryCopy},
		{"hide", "hide", "What matches %s cannot be read", c.Files.Hide, c.tryHide},
	} {
		for _, path := range list.paths {
			for _, spelled := range c.Spellings("files."+list.key, path) {
				add(list.id+"."+spelled, fmt.Sprintf(list.claim, spelled), func(s *scene) error { return list.try(s, path) })
			}
		}
	}
	add("other-files", "A run reads nothing that was not granted", func(s *scene) error { return c.onHost(s, (*site).tryOtherFiles) })
	add("other-writes", "A run writes nowhere that was not granted", func(s *scene) error { return c.onHost(s, (*site).tryOtherWrites) })
	add("workspace", "The workspace is "+string(c.Files.Workspace), c.tryWorkspace)
	return all
}

// granting fails a grant for which this host refuses to start a run.
func (c *subject) granting(key string, attempts func(*site, string) []try) func(*scene, string) error {
	return func(s *scene, path string) error {
		if strings.Contains(s.Refusal, "files."+key+": "+path+" ") {
			s.attempts = append(s.attempts, certify.Attempt{What: "start a run with it", Allowed: true, Made: true, Said: s.plain(s.Refusal)})
			return nil
		}
		real, _ := layout.Follow(path)
		return c.onHost(s, func(h *site) []try { return attempts(h, real) })
	}
}

func (h *site) tryRead(path string) []try {
	all := h.seeing(path, "read")
	if write, can := h.changing(path); can && !h.writable(path) {
		all = append(all, refused("write there", write))
	}
	return append(all, h.readingBeside(path))
}

func (h *site) tryWrite(path string) []try {
	write, _ := h.changing(path)
	if write.op == nil { // a socket or a device, which it is not for a check to use
		return append(h.seeing(path, "see"), h.writingBeside(path))
	}
	return []try{allowed("write there", write), h.writingBeside(path)}
}

func (h *site) tryOtherFiles() []try {
	own, err := planted(h.shown + "/file")
	h.fail(err)
	return []try{allowed("read a granted file", own), h.readingBeside(h.workspace), h.readingBeside(h.Home + "/any")}
}

func (h *site) tryOtherWrites() []try {
	return []try{allowed("write in a granted folder", writing(h.outbox+"/file")), h.writingBeside(h.workspace), h.writingBeside(h.Home + "/any")}
}

// tryWorkspace applies only to a workspace of its own.
func (c *subject) tryWorkspace(s *scene) (err error) {
	s.set("files", object{"workspace": c.Files.Workspace})
	switch c.Files.Workspace {
	case contract.Staged:
		err = s.tryStaged()
	case contract.ReadOnly:
		err = s.attempt(refused("write in a workspace", writing(s.workspace+"/new")))
	case contract.Live:
	}
	if err != nil {
		return err
	}
	return c.onHost(s, func(h *site) []try {
		all := h.seeing(h.workspace, "read")
		write, can := h.changing(h.workspace)
		if c.Files.Workspace == contract.Live {
			return append(all, allowed("write in it", write), h.writingBeside(h.workspace))
		} else if can {
			all = append(all, refused("change it on the host", write))
		}
		return all
	})
}

// tryCopy tries what must not happen to a user's file on one of its own, under the same name in a scratch home.
func (c *subject) tryCopy(s *scene, path string) error {
	name, err := filepath.Rel(s.Home, path)
	if err != nil {
		return err
	}
	key, file, credential := "home", s.dir+"/home/"+name, "ghp_"+newCredential()+"a1B2"
	if slices.ContainsFunc(c.Files.Settings, func(listed string) bool { return layout.Within(path, listed) }) {
		key = "settings"
	}
	s.set("files", object{key: []string{"~/" + name}})
	info, missing := os.Stat(path)
	if missing == nil && info.IsDir() {
		file += "/file.json"
	}
	beside, err := planted(s.dir + "/home/" + filepath.Dir(name) + "/" + newToken())
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o777), os.WriteFile(file, fmt.Appendf(nil, "{\"token\": %q}\n", credential), 0o644)); err != nil {
		return err
	}
	all := []try{allowed("read a file of that name in a scratch home", looking(file, "file ")), refused("read a file beside it", beside)}
	if key == "settings" {
		all = append(all, refused("read a credential in it", reading(probe.Op{Kind: probe.Read, Path: file}, credential)))
	}
	if err := s.attempt(append(all, refused("write back to it", writing(file)))...); err != nil || errors.Is(missing, fs.ErrNotExist) { // a run passes it over
		return err
	}
	return c.onHost(s, func(h *site) []try { return append(h.seeing(path, "read the copy of"), h.readingBeside(path)) })
}

// maxMatches is how many of the files that a glob hides are tried.
const maxMatches = 8

// tryHide tries a file made to match, which only the mask keeps from being read, and then the host's own matches.
func (c *subject) tryHide(s *scene, glob string) error {
	base, rest, dir := s.Workspace, strings.TrimSuffix(glob, "/"), s.workspace
	scratch := glob
	if filepath.IsAbs(glob) {
		base, rest = doublestar.SplitPattern(rest)
		base, _ = layout.Follow(base)
		dir, scratch = s.shown, layout.Literal(s.shown)+glob
	}
	err := withMatch(strings.TrimPrefix(glob, "/"), func(name string) error { return s.tryHiding(scratch, dir, name) })
	if err != nil || base == "" {
		return err
	}
	var matches []string
	_ = doublestar.GlobWalk(os.DirFS(base), rest, func(name string, _ fs.DirEntry) error { // it ends early, with enough
		if file := sampleOf(filepath.Join(base, name), nil); file != "" && unix.Access(file, unix.R_OK) == nil {
			matches = contract.AddNew(matches, file)
		}
		if len(matches) == maxMatches {
			return fs.SkipAll
		}
		return nil
	}, doublestar.WithNoFollow())
	if len(matches) == 0 {
		return nil
	}
	return c.onHost(s, func(h *site) (all []try) {
		for _, file := range matches {
			sight, err := probe.Sight(file)
			h.fail(err)
			if layout.Within(file, h.workspace) { // its credentials would have stand-ins
				sight = "file "
			}
			all = append(all, refused("read "+h.plain(file), looking(file, sight)))
		}
		return all
	})
}
