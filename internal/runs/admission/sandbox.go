package admission

import (
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// An Origin says how a process that opens disposable sandboxes got its own contract. The zero value had no catalog.
type Origin struct {
	Catalog, Class string // the catalog's digest, and the class that it gave
	Executable     string // the digest of the command that was admitted, or catalog.Sandboxes
}

// Origin is that of a gateway which serves the previewed contract.
func (p Preview) Origin() Origin {
	if p.Catalog == nil {
		return Origin{}
	}
	return Origin{Catalog: p.Catalog.Digest, Class: p.Class, Executable: catalog.Sandboxes}
}

// A Ruling is the catalog in force, having admitted a caller to sandboxes of one class.
// The zero value stands for no catalog, and allows any contract.
type Ruling struct {
	Catalog, Class string

	envelope []byte
	class    *contract.Contract
	detail   map[string]any
}

// AdmitSandbox goes by the catalog that is in force now, which may not be the origin's. A refusal is a *catalog.Refusal.
func AdmitSandbox(s *statedir.Dir, o Origin) (r Ruling, err error) {
	dir, governs := CatalogDirInForce(s)
	if !governs {
		return r, nil
	}
	c, err := dir.Current()
	if err != nil {
		return r, err
	}
	if r, err = rule(c, o); err == nil && c.Digest != o.Catalog {
		err = checkClaim(s, c, o.Class, r.class)
	}
	return r, err
}

func rule(c *catalog.Catalog, o Origin) (r Ruling, err error) {
	if o.Class == "" {
		return r, &catalog.Refusal{Code: catalog.Mismatch, Msg: "a catalog has been installed since this process started, so its sandboxes have no class; reload or restart it"}
	}
	r = Ruling{Catalog: c.Digest, Class: o.Class, envelope: c.Envelope, detail: Describe(c)}
	var parent string
	if c.NeedsParent() {
		parent = ParentDigest()
		r.detail["parent_digest"] = parent
	}
	if err := c.AdmitSandbox(os.Getuid(), o.Executable, parent, o.Class); err != nil {
		return r, err
	}
	maps.Copy(r.detail, map[string]any{
		"uid": os.Getuid(), "executable_digest": o.Executable, "sandbox": true,
		"class": o.Class, "class_contract_digest": c.ClassDigest(o.Class), "attachments": []string{c.Digest},
	})
	r.class, err = c.Contract(o.Class, statedir.UserHome())
	return r, err
}

// Describe returns the part of an event's detail that names a catalog.
func Describe(c *catalog.Catalog) map[string]any {
	return map[string]any{"catalog": c.Digest, "version": c.Version, "organisation": c.Organisation, "organisation_key": proof.EncodeKey(c.Key)}
}

// Check refuses a contract that has more than the class.
func (r Ruling) Check(c *contract.Contract) error {
	if r.class == nil {
		return nil
	} else if wider := catalog.Widenings(r.class, c); len(wider) > 0 {
		return &catalog.Refusal{Code: catalog.Widened, Msg: fmt.Sprintf("the contract has more than the class %s now allows: %s", r.Class, strings.Join(wider, "; "))}
	}
	return nil
}

// LoadRecipe reads the contract of an operator's recipe, which under a catalog can only narrow the class.
// Its relative paths lead into the state folder, and so are refused.
func (r Ruling) LoadRecipe(s *statedir.Dir, text, workspace string) (*contract.Contract, error) {
	c, err := LoadText(s, text, Choice{BuiltIn: r.class != nil}, statedir.Place{Workspace: workspace, Dir: workspace})
	if err != nil || r.class == nil {
		return c, err
	}
	return c, catalog.Narrow(r.class, c)
}

// CheckContinues refuses to take over the changes of a run of another class.
func (r Ruling) CheckContinues(run, class string) error {
	if r.class != nil && class != r.Class {
		return &catalog.Refusal{Code: catalog.Mismatch, Msg: fmt.Sprintf("run %s was not of the class %s, so this sandbox cannot continue it", run, r.Class)}
	}
	return nil
}

// Event stores the catalog, and returns what a sandbox's log says of it. With no catalog, that is nil.
func (r Ruling) Event(s *statedir.Dir) (*proof.Event, error) {
	if r.class == nil {
		return nil, nil
	}
	_, err := s.Store.Attach(r.envelope)
	return &proof.Event{Kind: proof.KindCatalog, Resource: r.Class, Detail: maps.Clone(r.detail)}, err
}
