package fleet

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/admission"
)

// terms are what a sandbox's next run may do, and on whose word.
type terms struct {
	contract *contract.Contract
	// source is what the catalog judges: the served contract of which contract is a part, or an operator's own.
	source *contract.Contract
	ruling admission.Ruling
}

// resolve works out the terms of the recipe for its owner, under the contract and the catalog that are in force.
func (b *Sandbox) resolve(by Caller) (t terms, err error) {
	all, e := b.all, b.entry()
	if t.ruling, err = all.admit(); err != nil {
		return t, err
	}
	t.source, _ = all.gateway.Contract()
	offered, err := all.offeredTo(by)
	if err != nil {
		return t, err
	} else if err := e.Recipe.checkParts(offered); err != nil {
		return t, err
	} else if err := t.check(); err != nil { // the served contract, whose sandbox_recipes were just relied on
		return t, err
	} else if t.contract, t.source, err = all.contractFor(by, e.Recipe, t.ruling); err != nil {
		return t, refusalIn(err, policy.InvalidRequest)
	}
	if e.Image.Name != "" { // what it has installed lies on that very image
		c, source := *t.contract, *t.source
		c.Image, source.Image = e.Image, e.Image
		source.Image.Pin = ""
		t.contract, t.source = &c, &source
	}
	return t, t.check()
}

// renew sets the terms of a sandbox's next run, as the served contract may have been reloaded. It returns the
// run that this one is to be under, if any. The caller holds b.starting.
func (b *Sandbox) renew(by Caller) (owner guestOwner, err error) {
	by, release, err := b.asOwner(by)
	if err != nil {
		return owner, err
	}
	defer release()
	t, err := b.resolve(by)
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok && refusal.Decision.Code == policy.NotFound { // its template is, and not the sandbox
		return owner, gate.Refuse(policy.Conflict, refusal.Decision.Reason, refusal.Decision.Fix)
	} else if err != nil {
		return owner, err
	} else if by.isAgent() {
		owner = guestOwner{by.session.Run, by.session.Actor}
	}
	b.terms = t
	return owner, b.entry().fits(t.contract)
}

// Offered names the sandbox tools that a run may use.
func (all *Sandboxes) Offered(by Caller) []string {
	if c, err := all.offeredTo(by); err == nil {
		return c.SandboxTools
	}
	return nil
}

// offeredTo returns the contract of a caller's plain sandbox.
func (all *Sandboxes) offeredTo(by Caller) (*contract.Contract, error) {
	switch {
	case by.isOperator():
		c, _ := all.gateway.Contract()
		return c, nil
	case !by.isAgent():
		return nil, gate.Refuse(policy.Unauthenticated, "the request is on nobody's behalf", "")
	case by.session.Run == all.confined:
		return by.session.Narrow("")
	}
	return by.session.Reach()
}

// HasTemplate reports whether a contract is served under a name.
func (all *Sandboxes) HasTemplate(name string) bool {
	return name == BaseTemplate || all.template(name) != nil
}

// contractFor returns a recipe's contract, and the one that a catalog judges.
// Only an operator's text has the power to grant, and under a catalog not even that.
func (all *Sandboxes) contractFor(by Caller, r Recipe, ruling admission.Ruling) (c, source *contract.Contract, err error) {
	source, _ = all.gateway.Contract()
	switch {
	case r.Template != "" && r.Template != BaseTemplate:
		return all.fromTemplate(by, r)
	case r.Contract == "":
		c, err = all.offeredTo(by)
	case by.isAgent():
		c, err = by.session.Narrow(r.Contract)
	case by.isOperator():
		if c, err = ruling.LoadRecipe(all.state, r.Contract, all.workspace); err != nil {
			return nil, nil, err
		} else if err := admission.KeepImage(c, source); err != nil {
			return nil, nil, gate.Refuse(policy.PolicyDenied, err.Error(), "take image out of the recipe, or use a template")
		}
		source = c
	default:
		err = NoSandbox()
	}
	return c, source, err
}

func (all *Sandboxes) fromTemplate(by Caller, r Recipe) (c, source *contract.Contract, err error) {
	source = all.template(r.Template)
	switch {
	case source == nil:
		return nil, nil, gate.Refuse(policy.NotFound, fmt.Sprintf("there is no template %.80q", r.Template), "an operator adds one with: cordon serve --template NAME=CONTRACT")
	case !by.isOperator() && by.actorOwner() == "":
		return nil, nil, gate.Refuse(policy.PolicyDenied, "a template may allow more than a delegation did, so only a granted run can use one", "leave it out")
	case r.Contract == "":
		return source, source, nil
	}
	if c, err = contractfile.Delegate(source, r.Contract); err != nil {
		return nil, nil, gate.Refuse(policy.PolicyDenied, err.Error(), "")
	}
	return c, source, nil
}

func (all *Sandboxes) admit() (admission.Ruling, error) {
	ruling, err := admission.AdmitSandbox(all.state, all.origin())
	if err != nil {
		return ruling, refusalIn(err, policy.Unavailable)
	}
	return ruling, nil
}

func (t terms) check() error {
	if err := t.ruling.Check(t.source); err != nil {
		return refusalIn(err, policy.PolicyDenied)
	}
	return nil
}

// checkContinues refuses to take over the changes of a run of another class. run may be empty.
func (b *Sandbox) checkContinues(t terms, run string) error {
	if run == "" {
		return nil
	}
	earlier, err := b.all.state.Store.Run(run)
	if err == nil {
		err = t.ruling.CheckContinues(run, earlier.Class)
	}
	if err != nil {
		return refusalIn(err, policy.Unavailable)
	}
	return nil
}

// checkParts holds the recipe against sandbox_recipes.
func (r Recipe) checkParts(c *contract.Contract) error {
	has := map[contract.RecipePart]bool{
		contract.RecipeContract: r.Contract != "", contract.RecipeFolder: r.Folder != "", contract.RecipeGit: r.Git != Repository{},
		contract.RecipeFiles: len(r.Files) > 0, contract.RecipeContinue: r.Continue != "",
	}
	for _, part := range contract.RecipeParts {
		if has[part] && c.SandboxRecipes != nil && !slices.Contains(c.SandboxRecipes, part) {
			return gate.Refuse(policy.PolicyDenied, fmt.Sprintf("the recipe has %s, and sandbox_recipes does not", part), "leave it out, or list it in the contract")
		}
	}
	return nil
}
