package changes

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// CollectDisks forgets the sandboxes that were to end with a process which has gone, and removes the disks that no sandbox has.
func CollectDisks(s *statedir.Dir) error {
	entries, _ := os.ReadDir(s.Disks()) // first, as a sandbox has its row before its disk
	all, err := s.Store.Sandboxes(store.SandboxFilter{})
	if err != nil {
		return err
	}
	wanted := map[string]bool{}
	for _, b := range all {
		if b.Service != "" || s.Store.Peers.Alive(b.Worker) {
			wanted[b.Disk] = true
		} else {
			err = errors.Join(err, s.Store.UpdateNoSync(func(tx *store.Tx) error { return tx.DeleteSandbox(b) }))
		}
	}
	for _, entry := range entries {
		if !wanted[entry.Name()] {
			err = errors.Join(err, collectDisk(s, entry.Name()))
		}
	}
	return err
}

// collectDisk spares that of a warm sandbox, which is named after its run and may just have been handed out.
func collectDisk(s *statedir.Dir, name string) error {
	release, err := s.HoldName(name)
	if errors.Is(err, statedir.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	if taken, err := s.Store.Sandboxes(store.SandboxFilter{Disk: name, Most: 1}); err != nil || len(taken) > 0 {
		return err
	}
	return fstree.RemoveTree(filepath.Join(s.Disks(), name))
}
