package changes

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// A Widening is one thing more that a person lets a run do. One of its fields is set.
type Widening struct {
	Allow   string `json:"allow,omitempty"`   // an endpoint to reach
	Publish uint16 `json:"publish,omitempty"` // a port to offer on the host
}

// Allow widens a live run, until it ends. It reports false if the run is over.
func Allow(s *statedir.Dir, r store.Run, w Widening) (live bool, at store.Published, err error) {
	if _, err := contract.ParseRule(w.Allow); err != nil && w.Publish == 0 {
		return false, at, err
	} else if r.Kind != store.Command {
		return false, at, &statedir.InputError{Msg: "run " + r.ID + " is not one of cordon run, so its contract alone says what it reaches"}
	} else if err := admission.NoteRefusal(s, "allow", r.Workspace, map[string]any{"run": r.ID}, w.WithinCatalog(s, r.Class)); err != nil || r.State != store.Running {
		return false, at, err
	}
	conn, reply, err := askSupervisor(s, r.ID, ControlRequest{Widening: w})
	if errors.Is(err, errEnded) {
		return false, at, nil
	} else if err != nil {
		return false, at, err
	}
	return true, reply.Published, conn.Close()
}

// WithinCatalog goes by the catalog that is in force now, which may be narrower than the run's.
func (w Widening) WithinCatalog(s *statedir.Dir, class string) error {
	c, err := governing(s, class)
	if c == nil || err != nil {
		return err
	}
	allowed, err := c.Contract(class, statedir.UserHome())
	if err != nil {
		return err
	} else if w.Publish != 0 {
		return catalog.CheckPublish(allowed, []string{strconv.Itoa(int(w.Publish))})
	}
	return catalog.CheckAllow(allowed, []string{w.Allow})
}

// governing returns the catalog that bounds a run of this class now, or nil if none does.
func governing(s *statedir.Dir, class string) (*catalog.Catalog, error) {
	catalogDir, installed := admission.CatalogDirInForce(s)
	if !installed && class == "" {
		return nil, nil
	} else if !installed || class == "" {
		return nil, &catalog.Refusal{Code: catalog.Widened, Msg: "a catalog has been installed or removed since the run started, so it cannot be widened"}
	}
	return catalogDir.Current()
}

func (w Widening) addToContract(c *contract.Contract) error {
	if w.Publish != 0 {
		return c.Network.AddPublish(w.Publish)
	}
	return c.Allow(w.Allow)
}

func (w Widening) addToFile(text []byte) ([]byte, error) {
	if w.Publish != 0 {
		return contractfile.AddPublish(text, w.Publish)
	}
	return contractfile.AddAllow(text, w.Allow)
}

// SaveAllow adds a widening to a run's contract file, or to a new one in its
// workspace. A file that was trusted as it stood is trusted as it is afterwards.
func SaveAllow(s *statedir.Dir, r store.Run, w Widening) (path string, err error) {
	path = r.ContractFile
	if r.Class != "" && (path == "" || hostfs.Within(path, s.Home) || !hostfs.Exists(path)) {
		return "", &statedir.InputError{Msg: "the run's contract comes from the catalog, and there is no file of yours to save it in"}
	}
	text, trusted, flags := []byte("version: 1\n"), true, os.O_WRONLY
	path = cmp.Or(path, filepath.Join(r.Workspace, contract.FileName))
	if r.ContractFile == "" && !hostfs.Exists(path) { // an earlier save may have made it
		flags |= os.O_CREATE | os.O_EXCL
	} else {
		c, err := admission.PresetHost(statedir.Place{Workspace: r.Workspace}).Load(path)
		if err == nil {
			text, err = os.ReadFile(path)
		}
		if err != nil {
			return "", err
		}
		trusted = admission.CheckTrust(s, c) == nil
		if err := w.addToContract(c); err != nil {
			return "", err
		}
	}
	if text, err = w.addToFile(text); err != nil {
		return "", err
	}
	// In place, since a live workspace keeps this very file read-only inside.
	file, err := os.OpenFile(path, flags, 0o644)
	if err != nil {
		return "", err
	}
	_, err = file.WriteAt(text, 0)
	if err = errors.Join(err, file.Truncate(int64(len(text))), file.Sync(), file.Close()); err != nil || !trusted {
		return path, err
	}
	c, err := admission.PresetHost(statedir.Place{Workspace: r.Workspace}).Load(path)
	if err != nil {
		return path, err
	}
	return path, admission.Trust(s, c)
}
