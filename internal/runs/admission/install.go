package admission

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// A CatalogPlan is what installing a catalog would do.
type CatalogPlan struct {
	Catalog *catalog.Catalog
	Changes []catalog.Change
	// Stops says what works now, or is meant to, and would then be refused.
	Stops      []string
	last, next catalog.State
}

// lastState is the state to build on. The witness mends a state file that is damaged or gone.
func (h CatalogDir) lastState() (catalog.State, error) {
	seen, err := h.witness()
	if err != nil || !h.exists() {
		return seen, err
	}
	state, err := h.state()
	if err != nil && seen.Serial > 0 {
		return seen, nil
	}
	return state, err
}

// Plan checks a signed catalog as Install does, and changes nothing. keys may be empty once one is pinned.
func (h CatalogDir) Plan(envelope []byte, keys []ed25519.PublicKey) (*CatalogPlan, error) {
	state, err := h.lastState()
	if err != nil {
		return nil, err
	}
	if known, err := keysOf(state); err == nil && keys == nil {
		keys = known // with the retired ones, so that the refusal can say that
	} else if keys == nil {
		return nil, &statedir.InputError{Msg: "no key is pinned yet", Hint: "pass the organisation's public key with --key or --trust"}
	}
	p := &CatalogPlan{last: state}
	if p.Catalog, err = OpenCatalog(envelope, keys); err != nil {
		return nil, err
	}
	if p.next, err = state.Install(p.Catalog, time.Now()); err != nil {
		return nil, err
	}
	var old *catalog.Catalog
	if state.Installed() {
		if old, err = h.open(state, state.Current); err == nil {
			err = old.Check(statedir.UserHome())
		}
		if err != nil {
			h.site.Notify(err.Error() + "; comparing with no catalog")
			old = nil
		}
	}
	if previous := p.next.Previous; previous.Digest != "" {
		if _, err := h.open(state, previous); err != nil {
			h.site.Notify(fmt.Sprintf("version %d is damaged or gone, and is not kept for a rollback", previous.Version))
			p.next.Previous = catalog.Revision{}
		}
	}
	return p, h.compare(p, old)
}

// compare fills in what the plan changes and stops. old is nil if no catalog is in force.
func (h CatalogDir) compare(p *CatalogPlan, old *catalog.Catalog) (err error) {
	if p.Changes, err = catalog.Plan(old, p.Catalog, statedir.UserHome()); err != nil {
		return err
	}
	if p.rotates() {
		what := fmt.Sprintf("key: %s in place of %s, which has vouched for it and installs nothing more", p.next.Key, p.last.Key)
		p.Changes = append(p.Changes, catalog.Change{What: what, Widening: true})
	}
	p.Stops, err = stops(h.site, old, p.Catalog)
	return err
}

func (p *CatalogPlan) rotates() bool { return p.last.Installed() && p.last.Key != p.next.Key }

// Install puts a signed catalog in force, and keeps the one before it.
func (h CatalogDir) Install(envelope []byte, keys []ed25519.PublicKey) (*CatalogPlan, error) {
	return h.change("install", func() (*CatalogPlan, error) { return h.Plan(envelope, keys) })
}

// Rollback puts the previous revision back in force.
func (h CatalogDir) Rollback() (*CatalogPlan, error) {
	return h.change("rollback", func() (*CatalogPlan, error) {
		state, err := h.lastState()
		if err != nil {
			return nil, err
		} else if state.Previous.Digest == "" {
			return nil, &statedir.StateError{Msg: "there is no previous revision in " + h.Dir}
		}
		p := &CatalogPlan{last: state, next: state.Rollback()}
		if p.Catalog, err = h.open(state, state.Previous); err != nil {
			return nil, err
		} else if err := p.Catalog.CheckTime(time.Now()); err != nil {
			return nil, err
		}
		old, _ := h.open(state, state.Current) // that it is damaged is a reason to go back
		return p, h.compare(p, old)
	})
}

// Uninstall ends the catalog's rule, even if its files are damaged or gone, and forgets the pinned key
// and the highest version. It returns what was installed, as far as that is known.
func (h CatalogDir) Uninstall() (last catalog.State, err error) {
	held, err := h.lock()
	if err != nil {
		return last, err
	}
	defer held.Close()
	if !h.governs() {
		return last, &statedir.StateError{Msg: "no catalog is installed for the " + h.Scope(), Hint: "see: cordon catalog status"}
	}
	last, _ = h.lastState() // that it is damaged is a reason to uninstall
	err = noteCatalog(h.site, proof.Event{Type: "uninstall", Resource: h.Dir, Decision: "allow", Detail: map[string]any{
		"scope": h.Scope(), "catalog": last.Current.Digest, "version": last.Current.Version, "organisation": last.Organisation, "organisation_key": last.Key,
	}})
	if err != nil {
		return last, err
	}
	if err = os.RemoveAll(h.Dir); err == nil { // runs are refused until the witness agrees
		err = h.noteState(last.Uninstall())
	}
	return last, h.noteFailure("uninstall", err)
}

// lock shuts other changes out.
func (h CatalogDir) lock() (*os.File, error) {
	if h.Machine && os.Geteuid() != 0 {
		return nil, &statedir.StateError{Msg: "only root can change the machine's catalog", Hint: "use sudo, or leave out --machine"}
	}
	parent := filepath.Dir(h.Dir)
	if err := os.Mkdir(parent, 0o755); err == nil {
		_ = os.Chmod(parent, 0o755) // whatever the umask; if this fails, runs say so
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := (CatalogDir{Dir: parent, Machine: h.Machine}).checkOwners(); err != nil {
		return nil, err
	}
	return lockCatalogDir(h.Dir + ".lock")
}

// change records a change and then makes it.
func (h CatalogDir) change(act string, plan func() (*CatalogPlan, error)) (*CatalogPlan, error) {
	held, err := h.lock()
	if err != nil {
		return nil, err
	}
	defer held.Close()
	p, err := plan()
	if err != nil {
		return nil, NoteRefusal(h.site, act, h.Dir, nil, err)
	}
	digest, err := h.site.Store.Attach(p.Catalog.Envelope)
	if err != nil {
		return nil, err
	}
	detail := map[string]any{
		"scope": h.Scope(), "catalog": digest, "version": p.Catalog.Version, "organisation": p.next.Organisation, "organisation_key": p.next.Key,
		"widenings": len(slices.DeleteFunc(slices.Clone(p.Changes), func(c catalog.Change) bool { return !c.Widening })),
	}
	if p.rotates() {
		detail["retired_key"] = p.last.Key
	}
	if err := noteCatalog(h.site, proof.Event{Type: act, Resource: h.Dir, Decision: "allow", Detail: detail}); err != nil {
		return nil, err
	}
	return p, h.noteFailure(act, h.write(p))
}

// noteFailure returns err, and if there is one, records that a change which is on record was not made.
func (h CatalogDir) noteFailure(act string, err error) error {
	if err == nil {
		return nil
	}
	return errors.Join(err, noteCatalog(h.site, proof.Event{Type: act, Resource: h.Dir, Outcome: "failed", Message: err.Error()}))
}

// noteState brings the witness up to date.
func (h CatalogDir) noteState(state catalog.State) error {
	text, err := json.MarshalIndent(state, "", "  ")
	if err != nil {
		return err
	} else if h.Machine {
		return statedir.WriteAtOnce(machineWitness, append(text, '\n'))
	}
	return h.site.Store.Trust(h.Dir, state.Current.Digest, string(text))
}

// write takes effect with one rename: of the state file, or at first of the whole folder.
func (h CatalogDir) write(p *CatalogPlan) error {
	state, err := json.MarshalIndent(p.next, "", "  ")
	if err != nil {
		return err
	}
	dir, first := h.Dir, !h.exists()
	if first {
		dir += ".new"
		if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
			return err
		}
	}
	if err = statedir.WriteAtOnce(filepath.Join(dir, revisionFile(p.next.Current)), p.Catalog.Envelope); err == nil {
		err = statedir.WriteAtOnce(filepath.Join(dir, catalogState), append(state, '\n'))
	}
	if err == nil && first {
		err = statedir.RenameDurably(dir, h.Dir)
	}
	if err != nil {
		return err
	}
	entries, _ := os.ReadDir(h.Dir) // what is left over does no harm
	for _, e := range entries {
		if !slices.Contains([]string{catalogState, revisionFile(p.next.Current), revisionFile(p.next.Previous)}, e.Name()) {
			_ = os.Remove(filepath.Join(h.Dir, e.Name()))
		}
	}
	return h.noteState(p.next)
}

func noteCatalog(s *statedir.Dir, e proof.Event) error {
	e.Kind, e.Actor = proof.KindCatalog, statedir.UserName()
	log := s.Store.Log(store.SiteLog)
	return errors.Join(log.Append(e), log.Close(nil))
}

// NoteRefusal puts a catalog's refusal on the site log, and returns it. Other errors pass through.
func NoteRefusal(s *statedir.Dir, act, resource string, detail map[string]any, err error) error {
	refusal, ok := errors.AsType[*catalog.Refusal](err)
	if !ok {
		return err
	}
	return errors.Join(err, noteCatalog(s, proof.Event{
		Type: act, Resource: resource, Decision: "deny", Code: string(refusal.Code), Message: fmt.Sprintf("%.4000s", refusal.Msg), Detail: detail,
	}))
}
