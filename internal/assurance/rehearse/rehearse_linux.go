package rehearse

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// A Workload is what is rehearsed.
type Workload struct {
	Contract *contract.Contract
	Place    statedir.Place
	Command  string
	Checks   []string
	// Objective is how soon it must work again. No one command gets longer than this, or a minute.
	Objective time.Duration
}

// Admit says why this site would not have the workload rehearsed. A scratch state folder must not be a way round its rules.
func Admit(site *statedir.Dir, w Workload) error {
	if _, err := reach.LayoutFor(site, w.Contract, w.Place); err != nil {
		return err
	} else if err := checkPaused(site); err != nil {
		return err
	}
	dir, installed := admission.CatalogDirInForce(site)
	if !installed {
		return nil
	} else if dir.Machine {
		return &statedir.StateError{Msg: "a drill changes a copy of the contract, which the machine's catalog would not run",
			Hint: "rehearse on a host with the same kernel and Cordon where the catalog is a user's, and trust that host's key"}
	}
	c, err := dir.Current()
	if err != nil {
		return err
	}
	user, err := c.User(os.Getuid())
	if err != nil {
		return err
	} else if !slices.ContainsFunc(user.Classes, func(class string) bool { return c.ClassDigest(class) == w.Contract.Digest() }) {
		return &statedir.StateError{Msg: "a drill runs the workload, and the catalog gives you no class with this contract", Hint: "sign and install one that does"}
	}
	return nil
}

func checkPaused(site *statedir.Dir) error {
	pause, paused, err := store.Pauses.Read(site.Store, store.Pause{}.Name())
	if paused {
		return &statedir.StateError{Msg: "a drill runs the workload, and " + pause.By + " has paused everything", Hint: "see: cordon resume"}
	}
	return err
}

// Rehearse runs the workload and its checks, brings a fault about, restores the recorded contract, and runs them again.
// If they fail to begin with, nothing is broken and nothing is known.
func Rehearse(ctx context.Context, site *statedir.Dir, w Workload, trigger string) (*certify.OwnRehearsal, error) {
	fault := faults[trigger]
	if fault == nil {
		return nil, fmt.Errorf("there is no drill %.80q", trigger)
	}
	dir, release, err := scratchFolder(site)
	if err != nil {
		return nil, err
	}
	defer release()
	d, err := deploy(ctx, site, w, dir)
	if err != nil {
		return nil, err
	}
	r := d.result
	r.Before = d.work()
	if !allArrived(r.Before) {
		r.Before[len(r.Before)-1].Made = false
		return r, d.err
	}
	d.cordon("store", "backup", d.path("backup"))
	began := time.Now()
	fault(d)
	d.restoreContract()
	r.After = d.work()
	r.Seconds = time.Since(began).Seconds()
	return r, d.err
}

func allArrived(attempts []certify.Attempt) bool {
	return !slices.ContainsFunc(attempts, func(a certify.Attempt) bool { return !a.Arrived })
}

// scratchFolder has one drill go on at a time, and clears what a killed one left.
func scratchFolder(site *statedir.Dir) (dir string, release func(), err error) {
	dir = filepath.Join(site.Home, "drill")
	lock, err := os.OpenFile(dir+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return "", nil, err
	}
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		err = &statedir.StateError{Msg: "another drill is going on", Hint: "one failure is rehearsed at a time; wait for it"}
	} else {
		err = errors.Join(fstree.RemoveTree(dir), os.Mkdir(dir, 0o700))
	}
	if err != nil {
		return "", nil, errors.Join(err, lock.Close())
	}
	return dir, func() {
		_ = fstree.RemoveTree(dir) // the next drill tries again
		_ = lock.Close()
	}, nil
}
