package apply

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/format1"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// recoverOlder is recoverOne for a journal of the earlier format.
func recoverOlder(path, own string, report func(Recovered) error) error {
	home := filepath.Dir(filepath.Dir(path))
	// The earlier release locks this folder for as long as it applies or recovers.
	journals, err := fstree.Lock(filepath.Dir(path), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, fstree.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer fstree.Unlock(journals)
	j, err := format1.LoadJournal(path)
	if errors.Is(err, fs.ErrNotExist) { // its owner has moved on
		return nil
	} else if err != nil {
		return err
	}
	host := fstree.Forest{Main: j.Hosts[0]}
	project := snapshot.Open(stage.ProjectDir(home, host.Main), host)
	if own != "" && own != project.Dir {
		return nil
	}
	if err := checkNotMoved(j.Hosts...); err != nil {
		return err
	}
	if own == "" {
		return unlessBusy(project, func() error { return settleOlder(j, home, report) })
	}
	return settleOlder(j, home, report)
}

// settleOlder settles, reports and removes a journal of the earlier format. The caller has the project's turn.
func settleOlder(j *format1.Journal, home string, report func(Recovered) error) error {
	settled, err := j.Settle(filepath.Join(home, "kept", filepath.Base(j.StageDir), j.ID))
	if err != nil {
		return err
	}
	r := Recovered{StageDir: j.StageDir, Undo: j.Undo, Began: true, Completed: j.Committed(), Digest: j.Digest, KeptIn: strings.Join(settled.Kept, ", ")}
	for _, left := range settled.Left {
		r.Left = append(r.Left, fstree.Forest{Main: j.Hosts[0]}.Parse(left))
	}
	if err := report(r); err != nil {
		return err
	}
	return j.Remove()
}
