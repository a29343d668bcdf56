package observe

import (
	"context"

	"github.com/cordon-run/cordon/internal/assurance/certify/host"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// Drill rehearses one trigger under an approved plan, and keeps the receipt.
func Drill(ctx context.Context, p *packet.Packet, site *statedir.Dir, trigger, plan string) error {
	if p.Live() == nil {
		return errNoContract
	}
	r, err := host.Rehearse(ctx, p.Live(), trigger)
	if err != nil {
		return err
	}
	return p.AddDrill(site.Store.SigningKey(), trigger, plan, r)
}
