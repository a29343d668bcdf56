// Package launch gives the request of "cordon run" its contract: the one that the user chose and
// trusts, or the class that an installed catalog picks. Under a catalog it pins the command's bytes
// and records each refusal. It takes the catalog's analyzer at its word, within the caller's classes.
package launch

import (
	"cmp"
	"fmt"
	"maps"
	"os"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/pinned"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/store"
)

// A selection is a catalog's consideration of one request.
type selection struct {
	*supervisor.Request
	state   *statedir.Dir
	catalog *catalog.Catalog
	caller  catalog.Caller
	own     admission.Own

	detail      map[string]any // for the record, whichever way it goes
	attachments []string
}

// Govern gives a request its contract: from the catalog if one is installed,
// and else as chosen. Afterwards the caller closes request.Program.
func Govern(s *statedir.Dir, choice admission.Choice, request *supervisor.Request) (err error) {
	request.Named = choice.File != "" || choice.Digest != ""
	dir, installed := admission.CatalogDirInForce(s)
	if !installed {
		p, err := admission.WithoutClass(s, choice, request.Place)
		return adopt(s, request, p, err)
	}
	a := &selection{Request: request, state: s, detail: map[string]any{"uid": os.Getuid()}}
	return admission.NoteRefusal(s, "run", request.Place.Workspace, a.detail, a.decide(dir, choice))
}

func (a *selection) decide(dir admission.CatalogDir, choice admission.Choice) (err error) {
	if a.catalog, err = dir.Current(); err != nil {
		return err
	}
	c := a.catalog
	a.ID, a.CatalogDigest = store.NewRunID(), c.Digest
	maps.Copy(a.detail, admission.Describe(c))
	if err := a.observe(); err != nil {
		return err
	}
	choice.BuiltIn = true
	if a.own, err = choice.LoadOwn(a.Place); err != nil {
		return err
	}
	var earlier store.Run
	if a.Continue != "" { // before a preflight becomes the last run
		if earlier, err = a.state.Store.Resolve(a.Continue, a.Place.Workspace, true); err != nil {
			return err
		}
		a.Continue = earlier.ID
	}
	if a.caller.Analyzer == "" {
		a.Class, err = c.Pick(a.caller, choice.Class)
	} else {
		a.Class, err = a.infer(choice.Class)
	}
	if err != nil {
		return err
	}
	a.detail["class"], a.detail["class_contract_digest"] = a.Class, c.ClassDigest(a.Class)
	if a.Continue != "" && earlier.Class != a.Class {
		return &catalog.Refusal{Code: catalog.Mismatch, Msg: fmt.Sprintf("run %s was not of the class %s, so this run cannot continue it", earlier.ID, a.Class)}
	}
	p, err := admission.UnderClass(a.state, c, a.Class, a.own, choice, a.Place)
	if err := adopt(a.state, a.Request, p, err); err != nil {
		return err
	}
	return a.describe()
}

// adopt gives a request the contract that was worked out for it, if that may govern.
func adopt(s *statedir.Dir, request *supervisor.Request, p admission.Preview, err error) error {
	if err = cmp.Or(err, p.Untrusted); err != nil {
		return err
	}
	request.Contract = p.Contract
	for _, note := range p.Notes {
		s.Notify(note)
	}
	return nil
}

// observe pins the command, and finds the caller's entry.
func (a *selection) observe() (err error) {
	if a.Program, err = pinned.Pin(a.state, a.Command[0], a.Place, nil, false); err != nil {
		return &catalog.Refusal{Code: catalog.UnknownCaller, Msg: "the command cannot be identified: " + err.Error()}
	}
	a.detail["executable_digest"] = a.Program.Digest
	var parent string
	if a.catalog.NeedsParent() {
		parent = admission.ParentDigest()
		a.detail["parent_digest"] = parent
	}
	a.caller, err = a.catalog.Match(os.Getuid(), a.Program.Digest, parent)
	return err
}

func (a *selection) attach(key string, data []byte) error {
	digest, err := a.state.Store.Attach(data)
	a.detail[key], a.attachments = digest, append(a.attachments, digest)
	return err
}

// describe gives the request the event that says what the catalog decided.
func (a *selection) describe() error {
	if err := a.attach("catalog", a.catalog.Envelope); err != nil {
		return err
	}
	a.detail["attachments"] = a.attachments
	a.Admission = &proof.Event{Kind: proof.KindCatalog, Resource: a.Class, Detail: a.detail}
	return nil
}
