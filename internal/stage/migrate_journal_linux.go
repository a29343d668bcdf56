package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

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
	project := snapshot.Open(projectDir(home, host.Main), host)
	if own != "" && own != project.Dir {
		return nil
	}
	for _, dir := range j.Hosts {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("its workspace is no longer at %s; move that back, or remove the journal", dir)
		}
	}
	if own == "" {
		release, err := project.TakeTurn(nil)
		if errors.Is(err, fstree.ErrLocked) {
			return nil
		} else if err != nil {
			return err
		}
		defer release()
	}
	settled, err := j.Settle(filepath.Join(home, "kept", filepath.Base(j.StageDir), j.ID))
	if err != nil {
		return err
	}
	r := Recovered{StageDir: j.StageDir, Undo: j.Undo, Began: true, Completed: j.Committed(), Digest: j.Digest, KeptIn: strings.Join(settled.Kept, ", ")}
	for _, left := range settled.Left {
		r.Left = append(r.Left, host.Parse(left))
	}
	if err := report(r); err != nil {
		return err
	}
	return j.Remove()
}
