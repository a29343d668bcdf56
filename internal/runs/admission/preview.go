package admission

import (
	"fmt"
	"os"

	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// A Preview is the contract that a run would have, trusted or not.
type Preview struct {
	Contract *contract.Contract
	// Project is the contract file alone, or the default. Notes tell the user what became of their presets and defaults.
	Project *contract.Contract
	Notes   []string
	// Untrusted is the reason why a run would not accept the contract file, if there is one.
	Untrusted error
	// Catalog and Class are set where a catalog is installed.
	Catalog *catalog.Catalog
	Class   string
}

// PreviewContract works out a contract with no command in view. Under a catalog, any class of the user's will do.
func PreviewContract(s *statedir.Dir, choice Choice, place statedir.Place) (p Preview, err error) {
	catalogDir, installed := CatalogDirInForce(s)
	if !installed {
		return WithoutClass(s, choice, place)
	}
	if p.Catalog, err = catalogDir.Current(); err != nil {
		return p, err
	}
	user, err := p.Catalog.User(os.Getuid())
	if err != nil {
		return p, err
	}
	class, err := p.Catalog.Pick(user, choice.Class)
	if err != nil {
		return p, err
	}
	choice.BuiltIn = true
	own, err := choice.LoadOwn(place)
	if err != nil {
		return p, err
	}
	return UnderClass(s, p.Catalog, class, own, choice, place)
}

// WithoutClass returns the contract of a run where no catalog is installed.
func WithoutClass(s *statedir.Dir, choice Choice, place statedir.Place) (p Preview, err error) {
	if choice.Class != "" {
		return p, &statedir.InputError{Msg: "--class needs a catalog, and none is installed", Hint: "see: cordon catalog status"}
	}
	own, err := choice.LoadOwn(place)
	if err != nil {
		return p, err
	} else if err := choice.checkDigest(own.whole); err != nil {
		return p, err
	}
	p = Preview{Contract: own.whole, Project: own.project, Notes: own.notes, Untrusted: accept(s, choice, own.project, place)}
	return p, choice.Widen(p.Contract)
}

// UnderClass narrows a class by own, the person's contract file, if there is one.
func UnderClass(s *statedir.Dir, c *catalog.Catalog, name string, own Own, choice Choice, place statedir.Place) (p Preview, err error) {
	p = Preview{Catalog: c, Class: name, Project: own.project, Notes: own.notes}
	if p.Contract, err = c.Contract(name, statedir.UserHome()); err != nil {
		return p, err
	}
	if err := checkClaim(s, c, name, p.Contract); err != nil {
		return p, err
	}
	if err := catalog.CheckAllow(p.Contract, choice.Allow); err != nil {
		return p, err
	}
	if err := catalog.CheckPublish(p.Contract, choice.Publish); err != nil {
		return p, err
	}
	if choice.Live && p.Contract.Files.Workspace != contract.Live {
		return p, &catalog.Refusal{Code: catalog.Widened, Msg: "--live would widen the catalog's contract"}
	}
	if err := PresetHost(place).CheckBuiltIn(p.Contract); err != nil {
		return p, err
	}
	hasFile := len(own.project.Sources) > 0
	pinned := hasFile && choice.pins(own.whole)
	switch {
	case hasFile:
		p.Untrusted = accept(s, choice, own.project, place)
		if err := choice.Widen(own.whole); err != nil {
			return p, err
		} else if err := own.narrow(p.Contract); err != nil {
			return p, err
		}
		p.Contract = own.whole
	case own.whole != own.project: // defaults say what one always wants, and not all that one needs
		if err := own.narrow(p.Contract); err != nil {
			return p, err
		}
		p.Contract.TakeRestrictions(own.whole)
	}
	if image, err := choice.image(); err != nil {
		return p, err
	} else if image.Name != "" && !image.Same(p.Contract.Image) {
		return p, &catalog.Refusal{Code: catalog.Widened, Msg: "--image names another system than the catalog's contract has"}
	}
	required := p.Contract.Isolation
	if err := choice.isolate(p.Contract); err != nil {
		return p, err
	} else if p.Contract.Isolation.Weaker(required) {
		return p, &catalog.Refusal{Code: catalog.Widened, Msg: "--isolation " + choice.Isolation + " would weaken the catalog's contract, which has " + string(required.OrAuto())}
	}
	if pinned { // the digest may be the file's alone, or that which cordon check prints
		return p, nil
	}
	return p, choice.checkDigest(p.Contract)
}

// checkClaim refuses a class that reaches production without the packet that the catalog asks for.
func checkClaim(s *statedir.Dir, c *catalog.Catalog, name string, class *contract.Contract) error {
	if !c.Production.Covers(class) {
		return nil
	} else if why := packet.Vouch(s, c.ClassDigest(name), c.Production.Require, c.Production.Trust); why != nil {
		return &catalog.Refusal{Code: catalog.ClaimMissing, Msg: fmt.Sprintf("the class %s reaches production, which needs the claim %s: %v", name, c.Production.Require, why)}
	}
	return nil
}
