package observe

import (
	"context"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/host"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/assurance/rehearse"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// Drill rehearses one trigger of an approved plan, and keeps the receipt. The workload's own command goes through the
// fault first. Then a copy of the contract does, among fixtures that can say what reached them.
func Drill(ctx context.Context, p *packet.Packet, site *statedir.Dir, place statedir.Place, plan packet.Plan, t packet.Trigger) error {
	if p.Live() == nil {
		return errNoContract
	}
	w := rehearse.Workload{Contract: p.Live(), Place: place, Command: plan.Command, Checks: plan.Checks, Objective: t.Objective}
	if err := rehearse.Admit(site, w); err != nil {
		return err
	}
	r := certify.Rehearsal{Trigger: t.ID, Began: time.Now().UTC()}
	own, err := rehearse.Rehearse(ctx, site, w, t.ID)
	if err == nil && len(own.After) > 0 {
		r, err = host.Rehearse(ctx, p.Live(), t.ID)
	}
	if err != nil {
		return err
	}
	return p.AddDrill(plan.Approval, r, own)
}
