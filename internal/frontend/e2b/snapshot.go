package e2b

import (
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/cordon-run/cordon/internal/runs/fleet"
)

const maxName = 128

type snapshotInfo struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

func infoOfSnapshot(s fleet.Status) snapshotInfo {
	return snapshotInfo{s.ID, strings.Fields(s.Name)}
}

// findSnapshot finds one by its id, or the newest of a name. A template's name is no snapshot's.
func (x *Request) findSnapshot(name string) (s fleet.Status, found bool, err error) {
	if name == "" || x.Sandboxes.HasTemplate(name) {
		return s, false, nil
	}
	all, err := x.Sandboxes.Snapshots(x.by)
	if i := slices.IndexFunc(all, func(s fleet.Status) bool { return s.ID == name }); i >= 0 {
		return all[i], true, err
	} else if i := slices.IndexFunc(all, func(s fleet.Status) bool { return s.Name == name && x.by.Owns(s) }); i >= 0 {
		return all[i], true, err
	}
	return s, false, err
}

func (x *Request) snapshot() error {
	var asked struct {
		Name string `json:"name"`
	}
	if err := x.read(&asked); err != nil {
		return err
	} else if len(asked.Name) > maxName || strings.ContainsFunc(asked.Name, func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' }) {
		return invalid("a snapshot's name takes at most %d bytes, and no spaces", maxName)
	} else if x.Sandboxes.HasTemplate(asked.Name) {
		return invalid("%s is the name of a template", asked.Name)
	}
	return x.with(func(b *fleet.Sandbox) error {
		made, err := b.Snapshot(x.r.Context(), x.by, asked.Name)
		if err != nil {
			return err
		}
		return x.reply(http.StatusCreated, infoOfSnapshot(made))
	})
}

func (x *Request) listSnapshots() error {
	all, err := x.Sandboxes.Snapshots(x.by)
	if err != nil {
		return err
	}
	of, name := x.r.URL.Query().Get("sandboxID"), x.r.URL.Query().Get("name")
	all, err = x.page(slices.DeleteFunc(all, func(s fleet.Status) bool {
		return of != "" && s.Of != of || name != "" && s.Name != name && s.ID != name
	}))
	if err != nil {
		return err
	}
	infos := []snapshotInfo{}
	for _, s := range all {
		infos = append(infos, infoOfSnapshot(s))
	}
	return x.reply(http.StatusOK, infos)
}

// deleteSnapshot deletes one by its id, or all that have a name.
func (x *Request) deleteSnapshot() error {
	if x.Sandboxes.HasTemplate(x.id) {
		return notSupported("deleting a template", "take its --template flag away from cordon serve")
	}
	for first := true; ; first = false {
		s, found, err := x.findSnapshot(x.id)
		if err != nil {
			return err
		} else if !found && !first {
			return x.reply(http.StatusNoContent, nil)
		} else if err := x.Sandboxes.WithSnapshot(x.by, s.ID, func(b *fleet.Sandbox) error { return b.Kill(x.r.Context(), x.by) }); err != nil {
			return err
		}
	}
}
