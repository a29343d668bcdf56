// Package projectdir keeps what runs in one workspace share: private homes and layers over the package caches.
//
// File locks keep gc off a folder that is in use, and two runs off one layer. What the
// folders hold was written by workloads, and is not to be trusted.
package projectdir

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/homes"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

// A Project is what runs with one workspace and contract name keep between them:
// for each reach, a home and layers over the package caches.
type Project struct {
	Path  string
	reach *homes.Home // nil for a target or a disposable sandbox, which have one home
	inUse *os.File    // shared, so that gc keeps off
	slot  *os.File    // the set of layers that this run has to itself

	aside    []string
	sweeping sync.WaitGroup
}

const (
	workspaceFile = "workspace"
	withheldFile  = "withheld" // what the user was last told has its credentials replaced
)

// OpenProject opens the folder for a workspace and a contract's name.
func OpenProject(s *statedir.Dir, workspace, name string) (*Project, error) {
	key := sha256.Sum256([]byte(workspace + "\x00" + name))
	p := &Project{Path: filepath.Join(s.Home, "projects", hex.EncodeToString(key[:12]))}
	err := statedir.ErrLocked
	for tries := 0; errors.Is(err, statedir.ErrLocked) && tries < 3000; tries++ { // gc is removing it
		if p.inUse, err = statedir.LockFile(filepath.Join(p.Path, workspaceFile), unix.LOCK_SH); errors.Is(err, statedir.ErrLocked) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	if err != nil {
		return nil, err
	}
	if info, err := p.inUse.Stat(); err == nil && info.Size() == 0 {
		_, _ = p.inUse.WriteString(workspace)
	}
	return p, nil
}

// OpenHome opens a project for a run under c.
func OpenHome(s *statedir.Dir, workspace string, c *contract.Contract) (*Project, error) {
	p, err := OpenProject(s, workspace, c.Name)
	if err != nil {
		return nil, err
	}
	if p.reach, err = homes.Open(p.Path, c.ReachKey()); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// OwnPath returns the folder of all that this run may write.
func (p *Project) OwnPath() string {
	if p.reach != nil {
		return p.reach.Dir
	}
	return p.Path
}

// HomePath returns the private home.
func (p *Project) HomePath() string { return filepath.Join(p.OwnPath(), "home") }

// Alone reports whether no other run was using the home when it was opened.
func (p *Project) Alone() bool { return p.reach != nil && p.reach.Alone }

// News returns what the user has not yet been told about this project's sandboxes.
func (p *Project) News(withheld []string) (texts []string) {
	if text := p.leftBehind(); text != "" {
		texts = append(texts, text)
	}
	if p.reach == nil || len(withheld) == 0 {
		return texts
	}
	list, told := strings.Join(withheld, ", "), filepath.Join(p.Path, withheldFile)
	if last, _ := os.ReadFile(told); string(last) != list {
		_ = os.WriteFile(told, []byte(list), 0o600) // or it is said again
		texts = append(texts, "credentials are replaced in "+list+". To use one, bind it under secrets; to show a file as it is, name it under files.read")
	}
	return texts
}

// leftBehind says, for a new home, what the user may miss in it.
func (p *Project) leftBehind() string {
	if p.reach == nil || p.reach.Previous == "" {
		return ""
	}
	names, previous := p.reach.LeftBehind(), p.reach.Previous
	p.reach.Previous = ""
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("this run reaches other things than the last, so it has a new private home. Agents' and shells' history came along; "+
		"settings, programs and caches (%s) stay in %s. To use one, read it and copy it to %s", strings.Join(names, ", "), previous, p.HomePath())
}

// Layer returns the folder for a cache's changes. Two overlays cannot share
// one, so each run that overlaps another gets a set of its own.
func (p *Project) Layer(cache string) (string, error) {
	for n := 0; p.slot == nil; n++ {
		slot, err := statedir.LockFile(filepath.Join(p.OwnPath(), "caches", strconv.Itoa(n), "lock"), unix.LOCK_EX)
		if err != nil && !errors.Is(err, statedir.ErrLocked) {
			return "", err
		}
		p.slot = slot
	}
	dir := filepath.Join(filepath.Dir(p.slot.Name()), cache)
	// The last mount left a mark there that it did not sync. Neither do package managers outside.
	// It is only moved aside here, which is much quicker than removing it.
	used, aside := filepath.Join(dir, "work", "work"), filepath.Join(dir, "work", "used")
	err := unix.Rename(used, aside)
	if errors.Is(err, unix.ENOTEMPTY) { // a killed run had not swept it
		err = fstree.RemoveTree(used)
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return "", err
	}
	p.aside = append(p.aside, aside)
	return dir, errors.Join(os.MkdirAll(filepath.Join(dir, "upper"), 0o755), os.MkdirAll(filepath.Join(dir, "work"), 0o700))
}

// Sweep removes in the background what Layer has moved aside.
func (p *Project) Sweep() {
	aside := p.aside
	p.aside = nil
	p.sweeping.Go(func() {
		for _, dir := range aside {
			_ = fstree.RemoveTree(dir)
		}
	})
}

// Close lets gc and other runs have the folder.
func (p *Project) Close() {
	if p != nil {
		p.sweeping.Wait()
		p.reach.Close()
		_, _ = p.slot.Close(), p.inUse.Close()
	}
}

// CollectProject removes a project's folder unless it is in use or wanted. It returns the workspace whose folder went, or "".
func CollectProject(dir string, always bool, waiting map[string]bool) (string, error) {
	marker := filepath.Join(dir, workspaceFile)
	unused, err := statedir.LockFile(marker, unix.LOCK_EX)
	if errors.Is(err, statedir.ErrLocked) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer unused.Close()
	workspace, err := os.ReadFile(marker)
	if _, statErr := os.Stat(string(workspace)); err != nil || !always && (!errors.Is(statErr, os.ErrNotExist) || waiting[string(workspace)]) {
		return "", err
	}
	for _, name := range []string{"home", "home" + homes.LedgerSuffix, "caches", "empty", packagesDir, withheldFile, gapsFile, homes.Others, homes.UsedFile, homes.CopiedFile, homes.DatabaseFile, ownerFile, workspaceFile} { // the marker last, so that a failure is tried again
		if err := fstree.RemoveTree(filepath.Join(dir, name)); err != nil {
			return "", err
		}
	}
	_ = os.Remove(dir) // unless a run has just begun there
	return string(workspace), nil
}

// OwnPaths lists the OwnPath of each reach but the default, in every project.
func OwnPaths(s *statedir.Dir) (paths []string) {
	projects, _ := os.ReadDir(filepath.Join(s.Home, "projects"))
	for _, project := range projects {
		dir := filepath.Join(s.Home, "projects", project.Name(), homes.Others)
		reaches, _ := os.ReadDir(dir)
		for _, reach := range reaches {
			paths = append(paths, filepath.Join(dir, reach.Name()))
		}
	}
	return paths
}

// ownerFile lies beside the private home of an instance of a target, and says whose it is.
const ownerFile = "owner"

// OpenTargetHome gives each instance of a target a private home, which its later processes have again.
// The default tenant's is the one that a shared instance has.
func OpenTargetHome(s *statedir.Dir, t *contract.Target, owner toolcall.Owner) (*Project, error) {
	whose, _ := json.Marshal(owner) // strings always encode
	name := t.Reach.Name
	if cmp.Or(owner.Tenant, store.DefaultTenant) != store.DefaultTenant || owner.Era+owner.Run != "" {
		name += "\x00" + string(whose)
	}
	p, err := OpenProject(s, cmp.Or(t.Dir, s.Home), name)
	if err != nil {
		return nil, fmt.Errorf("open the private home: %w", err)
	}
	return p, os.WriteFile(filepath.Join(p.Path, ownerFile), whose, 0o600)
}

// CollectTargetHomes removes the homes of runs that have ended, and of tenants that were reset or deleted.
func CollectTargetHomes(s *statedir.Dir) (err error) {
	projects, _ := os.ReadDir(filepath.Join(s.Home, "projects"))
	for _, entry := range projects {
		dir := filepath.Join(s.Home, "projects", entry.Name())
		var owner toolcall.Owner
		if whose, failure := os.ReadFile(filepath.Join(dir, ownerFile)); failure != nil || json.Unmarshal(whose, &owner) != nil {
			continue
		}
		gone, failure := owner.Gone(s.Store)
		if gone {
			_, failure = CollectProject(dir, true, nil)
		}
		err = errors.Join(err, failure)
	}
	return err
}
