package changes

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// Allow lets a live run reach one more endpoint, until it ends. It reports false if the run is over.
func Allow(s *statedir.Dir, r store.Run, spec string) (live bool, err error) {
	if _, err := contract.ParseRule(spec); err != nil {
		return false, err
	} else if r.Kind != store.Command {
		return false, &statedir.InputError{Msg: "run " + r.ID + " is not one of cordon run, so its contract alone says what it reaches"}
	} else if err := admission.NoteRefusal(s, "allow", r.Workspace, map[string]any{"run": r.ID}, WithinCatalog(s, r.Class, spec)); err != nil || r.State != store.Running {
		return false, err
	}
	conn, _, err := askSupervisor(s, r.ID, ControlRequest{Allow: spec})
	if errors.Is(err, errEnded) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, conn.Close()
}

// WithinCatalog goes by the catalog that is in force now, which may be narrower than the run's.
func WithinCatalog(s *statedir.Dir, class, spec string) error {
	catalogDir, installed := admission.CatalogDirInForce(s)
	if !installed && class == "" {
		return nil
	} else if !installed || class == "" {
		return &catalog.Refusal{Code: catalog.Widened, Msg: "a catalog has been installed or removed since the run started, so it cannot be widened"}
	}
	c, err := catalogDir.Current()
	if err != nil {
		return err
	}
	allowed, err := c.Contract(class, statedir.UserHome())
	if err != nil {
		return err
	}
	return catalog.CheckAllow(allowed, []string{spec})
}

// SaveAllow adds an endpoint to a run's contract file, or to a new one in its
// workspace. A file that was trusted as it stood is trusted as it is afterwards.
func SaveAllow(s *statedir.Dir, r store.Run, spec string) (path string, err error) {
	path = r.ContractFile
	if r.Class != "" && (path == "" || hostfs.Within(path, s.Home) || !hostfs.Exists(path)) {
		return "", &statedir.InputError{Msg: "the run's contract comes from the catalog, and there is no file of yours to save it in"}
	}
	text, trusted, flags := []byte("version: 1\n"), true, os.O_WRONLY
	if path == "" {
		path, flags = filepath.Join(r.Workspace, contract.FileName), os.O_WRONLY|os.O_CREATE|os.O_EXCL
	} else {
		c, err := admission.PresetHost(statedir.Place{Workspace: r.Workspace}).Load(path)
		if err == nil {
			text, err = os.ReadFile(path)
		}
		if err != nil {
			return "", err
		}
		trusted = admission.CheckTrust(s, c) == nil
		if c.Allow(spec) != nil {
			return "", c.Allow(spec)
		}
	}
	if text, err = contractfile.AddAllow(text, spec); err != nil {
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
