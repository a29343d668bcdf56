package hold

import (
	"cmp"
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/obeyed"
)

// A file such as package.json is held only when the hooks in it change, so it is judged by its content.

const (
	maxPackageFileSize = 4 << 20
	hooksUnread        = "it can set hooks, and is a link or could not be read"
)

// whyHooksHold says which hooks a change sets, alters or removes, or returns "".
func whyHooksHold(w *stage.Changeset, c *stage.Entry) string {
	if !obeyed.MayEmbedHooks(c.Path) || !c.Differs() {
		return ""
	}
	before := beginning(w, c.Path, c.Base, maxPackageFileSize)
	after := beginning(w, c.Path, c.New, maxPackageFileSize)
	why := hooksUnread
	if c.New.Type != manifest.Link && int64(len(after)) == c.New.Size {
		why = obeyed.ChangedHooks(c.Path, before, after)
	}
	if why == "" {
		return ""
	}
	// Builds and caches copy such files into ignored folders, where no hook manager looks.
	if folder := IgnoreRules(w)(fstree.Parent(c.Path)); folder.Under != "" && isIgnored(folder, c) {
		return ""
	}
	return why
}

// hooksBetween is whyHooksHold for two versions of a file in git. The zero File is none.
func hooksBetween(h *stage.History, name string, before, after gitdata.File) string {
	if before == after || after.Mode == gitdata.ModeGitlink {
		return ""
	}
	var texts [2][]byte
	for i, file := range [...]gitdata.File{before, after} {
		if file.ID == "" || file.Mode == gitdata.ModeGitlink {
			continue
		}
		var err error
		texts[i], err = h.Content(file.ID)
		if err != nil || file.Mode == gitdata.ModeLink || len(texts[i]) > maxPackageFileSize {
			return hooksUnread
		}
	}
	return obeyed.ChangedHooks(name, texts[0], texts[1])
}

// hooksSetBy returns those of a commit's own files that have hooks which they have in none of its parents.
func hooksSetBy(h *stage.History, commit gitdata.Commit, files map[string]gitdata.File) (names []string) {
	names = slices.DeleteFunc(stage.KeysOf(files), func(name string) bool { return !obeyed.MayEmbedHooks(name) })
	dropSame := func(changed map[string][2]gitdata.File) {
		names = slices.DeleteFunc(names, func(name string) bool { return hooksBetween(h, name, changed[name][0], files[name]) == "" })
	}
	if len(commit.Parents) == 0 {
		dropSame(nil)
	}
	for _, parent := range commit.Parents {
		if len(names) == 0 {
			break
		}
		if changed, err := h.Changed(parent, commit.ID); err == nil {
			dropSame(changed)
		}
	}
	return names
}

// whyStagedHooksHold is whyHooksHold for an entry of an index.
func whyStagedHooksHold(h *stage.History, name string, entry *stage.Entry) (why string) {
	if !obeyed.MayEmbedHooks(name) {
		return ""
	}
	var before gitdata.File
	if files := gitstate.IndexFiles(entry.Base.Target); len(files) > 0 {
		before = files[0]
	}
	after := gitstate.IndexFiles(entry.New.Target)
	if len(after) == 0 {
		return hooksBetween(h, name, before, gitdata.File{})
	}
	for _, file := range after {
		why = cmp.Or(why, hooksBetween(h, name, before, file))
	}
	return why
}
