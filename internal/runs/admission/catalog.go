package admission

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	machineCatalog = "/etc/cordon/catalog"
	// machineWitness has a copy of the machine's state. It lies outside /etc/cordon, so that it outlasts that folder.
	machineWitness = "/etc/cordon-catalog.json"
	catalogState   = "state.json"
)

// MachineCatalogPaths returns what a lab covers, with an empty folder and the null device, to try contracts of its own.
func MachineCatalogPaths() (folder, file string) { return filepath.Dir(machineCatalog), machineWitness }

// A CatalogDir is a place where a catalog can be installed. It holds a state file,
// which is replaced at once, and the revisions that it names.
type CatalogDir struct {
	Dir     string
	Machine bool
	site    *statedir.Dir
}

// UserCatalogDir returns the machine's catalog folder or the user's.
func UserCatalogDir(s *statedir.Dir, machine bool) CatalogDir {
	if machine {
		return CatalogDir{machineCatalog, true, s}
	}
	return CatalogDir{filepath.Join(s.Home, "catalog"), false, s}
}

// CatalogDirInForce returns the machine's catalog folder if it governs, and else the user's.
func CatalogDirInForce(s *statedir.Dir) (catalogDir CatalogDir, governs bool) {
	catalogDir = UserCatalogDir(s, true)
	if catalogDir.governs() {
		return catalogDir, true
	}
	catalogDir = UserCatalogDir(s, false)
	return catalogDir, catalogDir.governs()
}

// governs is true from an install until an uninstall, whether or not the folder is still there, and if it cannot tell.
func (h CatalogDir) governs() bool {
	if h.exists() {
		return true
	}
	seen, err := h.witness()
	return err != nil || seen.Installed()
}

// Scope says whom the catalog folder governs.
func (h CatalogDir) Scope() string {
	if h.Machine {
		return "machine"
	}
	return "user"
}

// exists is also true if it cannot tell, so that the failure to read it stops the run.
func (h CatalogDir) exists() bool {
	_, err := os.Lstat(h.Dir)
	return !errors.Is(err, fs.ErrNotExist)
}

func (h CatalogDir) damaged(format string, args ...any) error {
	return &catalog.Refusal{Code: catalog.Damaged, Msg: "the catalog in " + h.Dir + " has drifted: " + fmt.Sprintf(format, args...)}
}

func (h CatalogDir) missing(last catalog.State) error {
	return &catalog.Refusal{Code: catalog.Missing, Msg: fmt.Sprintf("version %d of the catalog of %s was installed in %s, and has been removed", last.Current.Version, last.Organisation, h.Dir)}
}

func (h CatalogDir) read(name string) ([]byte, error) {
	path := filepath.Join(h.Dir, name)
	if err := h.checkOwners(path); err != nil {
		return nil, err
	}
	data, err := ReadBounded(path)
	if err != nil {
		return nil, h.damaged("%v", err)
	}
	return data, nil
}

// checkOwners makes sure that only root could have written a machine's catalog.
func (h CatalogDir) checkOwners(paths ...string) error {
	if !h.Machine {
		return nil
	}
	for _, path := range append([]string{filepath.Dir(h.Dir), h.Dir}, paths...) {
		if err := h.checkOwner(path); err != nil {
			return err
		}
	}
	return nil
}

func (h CatalogDir) checkOwner(path string) error {
	if info, err := os.Lstat(path); err != nil {
		return h.damaged("%v", err)
	} else if !ownedByRoot(info) || info.Mode()&(fs.ModeSymlink|0o022) != 0 {
		return h.damaged("%s must belong to root, be writable by nobody else, and not be a link", path)
	}
	return nil
}

// ReadBounded reads a signed catalog, a key or a file of keys.
func ReadBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, &statedir.InputError{Msg: err.Error()}
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, proof.MaxEnvelopeSize+1))
	if err != nil {
		return nil, &statedir.InputError{Msg: err.Error()}
	} else if len(data) > proof.MaxEnvelopeSize {
		return nil, &statedir.InputError{Msg: path + " is over the size limit of 8 MiB"}
	}
	return data, nil
}

// witness returns the state as it was last noted apart from the folder: in the store, for a user's catalog.
func (h CatalogDir) witness() (state catalog.State, err error) {
	if h.Machine {
		return h.machineWitness()
	}
	_, text, known, err := h.site.Store.Trusted(h.Dir)
	if known {
		err = json.Unmarshal([]byte(text), &state)
	}
	return state, err
}

func (h CatalogDir) machineWitness() (state catalog.State, err error) {
	if info, err := os.Lstat(machineWitness); errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode()&fs.ModeCharDevice != 0 { // see MachineCatalogPaths
		return state, nil
	} else if err := h.checkOwner(machineWitness); err != nil {
		return state, err
	}
	data, err := ReadBounded(machineWitness)
	if err != nil || json.Unmarshal(data, &state) != nil {
		return catalog.State{}, h.damaged("%s cannot be read", machineWitness)
	}
	return state, nil
}

// state reads the state file. The witness may be one change behind it after a crash, but never ahead.
func (h CatalogDir) state() (state catalog.State, err error) {
	seen, err := h.witness() // first, as a change writes it last
	if err != nil {
		return state, err
	} else if seen.Installed() && !h.exists() {
		return state, h.missing(seen)
	}
	data, err := h.read(catalogState)
	if err != nil {
		return state, err
	}
	if json.Unmarshal(data, &state) != nil || !state.Installed() || !proof.IsDigest(state.Current.Digest) {
		return catalog.State{}, h.damaged("%s cannot be read", catalogState)
	}
	switch {
	case seen.Serial > state.Serial && !seen.Installed():
		err = &catalog.Refusal{Code: catalog.Older, Msg: "the catalog in " + h.Dir + " was put back after it was uninstalled"}
	case seen.Serial > state.Serial:
		err = &catalog.Refusal{Code: catalog.Older, Msg: fmt.Sprintf("the catalog in %s was put back to an earlier state; version %d was installed last", h.Dir, seen.Current.Version)}
	case seen.Serial == state.Serial && !reflect.DeepEqual(seen, state):
		err = h.damaged("%s is not as it was installed", catalogState)
	}
	return state, err
}

func revisionFile(r catalog.Revision) string {
	return filepath.Base(strings.TrimPrefix(r.Digest, "sha256:")) + ".dsse.json"
}

// open reads a revision that the state names by its digest. It may be from before a rotation.
func (h CatalogDir) open(state catalog.State, r catalog.Revision) (*catalog.Catalog, error) {
	if !h.exists() {
		return nil, h.missing(state)
	}
	keys, err := keysOf(state)
	if err != nil {
		return nil, h.damaged("the pinned key: %v", err)
	}
	envelope, err := h.read(revisionFile(r))
	if err != nil {
		return nil, err
	}
	c, err := catalog.Open(envelope, keys...)
	switch {
	case err != nil:
		return nil, h.damaged("version %d: %v", r.Version, err)
	case c.Version < r.Version:
		return nil, &catalog.Refusal{Code: catalog.Older, Msg: fmt.Sprintf("the catalog in %s is version %d, and version %d was installed", h.Dir, c.Version, r.Version)}
	case c.Revision() != r:
		return nil, h.damaged("the file of version %d is not the one that was installed", r.Version)
	}
	return c, nil
}

// keysOf returns the pinned key and those that it took over from.
func keysOf(state catalog.State) (keys []ed25519.PublicKey, err error) {
	for _, text := range append([]string{state.Key}, state.Retired...) {
		key, err := proof.DecodeKey(text)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// Current returns the catalog that governs runs.
func (h CatalogDir) Current() (*catalog.Catalog, error) {
	state, err := h.state()
	if err != nil {
		return nil, err
	}
	c, err := h.open(state, state.Current)
	if err != nil {
		return nil, err
	}
	return c, h.checkTime(state, c)
}

// checkTime refuses the catalog in force once it has expired. That holds if the clock goes back, until it is installed again.
func (h CatalogDir) checkTime(state catalog.State, c *catalog.Catalog) error {
	name, now := fmt.Sprintf("%s %d", c.Digest, state.Serial), time.Now()
	found, known, err := store.Expiries.Read(h.site.Store, name)
	if expired := c.CheckTime(now); expired != nil {
		if !known { // it is refused whether or not this is stored
			_ = h.site.Store.Atomically(func(tx *store.Tx) error { return store.Expiries.Put(tx, name, now) })
		}
		return expired
	} else if known {
		return &catalog.Refusal{Code: catalog.Expired, Msg: fmt.Sprintf("version %d of the catalog of %s was found expired at %s, and the clock has gone back since; if it was wrong then, install the catalog again",
			c.Version, c.Organisation, found.UTC().Format(time.RFC3339))}
	}
	return err
}

// A CatalogStatus is what a catalog folder holds, read back.
type CatalogStatus struct {
	Installed bool   `json:"installed"`
	Scope     string `json:"scope"`
	Dir       string `json:"folder"`
	catalog.State
	Expires time.Time `json:"expires,omitzero"`
	Classes []string  `json:"classes"`
	// Drift lists what is not as it was installed, and an expiry.
	Drift []string `json:"drift"`
}

// Status checks all that is on the catalog folder.
func (h CatalogDir) Status() CatalogStatus {
	status := CatalogStatus{Installed: h.exists(), Scope: h.Scope(), Dir: h.Dir, Classes: []string{}, Drift: []string{}}
	fine := func(err error) bool {
		if err != nil {
			status.Drift = append(status.Drift, err.Error())
		}
		return err == nil
	}
	if !h.governs() {
		return status
	}
	var err error
	if status.State, err = h.state(); !fine(err) {
		return status
	}
	if c, err := h.open(status.State, status.Current); fine(err) {
		status.Expires, status.Classes = c.Expires, c.Classes()
		fine(h.checkTime(status.State, c))
		fine(c.Check(statedir.UserHome()))
	}
	if status.Previous.Digest != "" {
		_, err := h.open(status.State, status.Previous)
		fine(err)
	}
	return status
}

// SignCatalog reads and signs a catalog file.
func SignCatalog(path string, key ed25519.PrivateKey) (*catalog.Catalog, error) {
	return catalog.Sign(path, statedir.UserHome(), key)
}

// OpenCatalog checks a signed catalog's signature and classes, and not its expiry.
func OpenCatalog(envelope []byte, keys []ed25519.PublicKey) (*catalog.Catalog, error) {
	c, err := catalog.Open(envelope, keys...)
	if errors.Is(err, proof.ErrSigner) {
		return nil, &catalog.Refusal{Code: catalog.Untrusted, Msg: "the catalog has " + err.Error()}
	} else if err != nil {
		return nil, &statedir.StateError{Msg: "this is not a signed catalog: " + err.Error(), Hint: "name the file that cordon catalog sign wrote"}
	}
	return c, c.Check(statedir.UserHome())
}
