package fleet

import (
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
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

// resolve works out the terms of the recipe for a caller, under the contract and the catalog that are in force.
func (b *Sandbox) resolve(by Caller) (t terms, err error) {
	all, text := b.all, b.recipe.Contract
	if t.ruling, err = all.admit(); err != nil {
		return t, err
	}
	t.source, _ = all.gateway.Contract()
	offered, err := all.contractFor(by, "", t.ruling)
	if err != nil {
		return t, err
	} else if err := b.recipe.checkParts(offered); err != nil {
		return t, err
	}
	if t.contract, err = all.contractFor(by, text, t.ruling); err != nil {
		return t, refusalIn(err, policy.InvalidRequest)
	} else if err := t.check(); err != nil { // the served contract, whose sandbox_recipes were just relied on
		return t, err
	}
	if by.isOperator() {
		t.source = t.contract
	}
	return t, nil
}

// renew returns the terms of a sandbox's next run. An operator who uses an agent's sandbox,
// or one with a contract of its own, keeps the contract that it has.
func (b *Sandbox) renew(by Caller) (t terms, err error) {
	if by.isAgent() || b.owner == "" && b.recipe.Contract == "" { // the served contract may have been reloaded
		if t, err = b.resolve(by); err != nil {
			return t, err
		}
		return t, b.fits(t.contract)
	}
	t = b.terms
	if t.ruling, err = b.all.admit(); err != nil {
		return t, err
	}
	return t, t.check()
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
