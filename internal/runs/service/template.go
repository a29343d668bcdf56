package service

import (
	"cmp"
	"fmt"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/reach"
)

// LoadTemplates reads, now and at each reload, the contracts from which a sandbox can be made by name. files has their paths by name.
func (v *Service) LoadTemplates(files map[string]string) error {
	served, _ := v.Contract()
	all := map[string]*contract.Contract{}
	for name, file := range files {
		c, err := v.readTemplate(file, served)
		if err != nil {
			return fmt.Errorf("the template %s: %w", name, err)
		}
		all[name] = c
	}
	v.templateFiles = files
	v.templates.Store(&all)
	return nil
}

// readTemplate keeps a template from the served contract's targets and within its tokens, as it would otherwise be a way around both.
func (v *Service) readTemplate(file string, served *contract.Contract) (*contract.Contract, error) {
	p, err := admission.PreviewContract(v.State, admission.Choice{File: file, Class: v.choice.Class}, v.Place)
	if err = cmp.Or(err, p.Untrusted); err != nil {
		return nil, err
	}
	c := p.Contract
	if len(c.SandboxTools) == 0 {
		return nil, fmt.Errorf("%s has no sandbox_tools", file)
	} else if len(c.Targets) > 0 {
		return nil, fmt.Errorf("%s has targets, which only the served contract may", file)
	}
	if most, counts := served.Budgets[contract.Tokens]; counts {
		own := c.Budgets[contract.Tokens]
		own.PerRun, own.PerDay = contract.Lowest(own.PerRun, most.PerRun), contract.Lowest(own.PerDay, most.PerDay)
		c.Budgets = contract.Overlaid(c.Budgets, map[string]contract.Budget{contract.Tokens: own})
	}
	c.Network.Barred = contract.AddAll(c.Network.Barred, served.Network.Barred)
	return c, cmp.Or(c.Network.CheckBarred(c.Network.Endpoints()...), reach.RefuseOperatorPorts(c, v.Store.Peers.Occupied))
}

// Template returns the contract of a template, or nil if there is none of that name.
func (v *Service) Template(name string) *contract.Contract {
	if all := v.templates.Load(); all != nil {
		return (*all)[name]
	}
	return nil
}
