package console

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/store"
)

type pauseView struct {
	store.Pause
	Key   string // tells it from any other pause, earlier ones of the same scope included
	Lifts bool   // the person may resume it
	Ended bool   // it is of a run that has ended
}

// pauses returns those that stop anything of the person's tenants.
func (v *visit) pauses() (shown []pauseView, err error) {
	err = v.store.View(func(tx *store.Tx) error {
		all, err := store.Pauses.All(tx)
		shown = nil
		for _, p := range all {
			tenant, ended := p.Tenant, false
			if p.Run != "" {
				r, err := tx.Run(p.Run)
				if err != nil && !isMissing(err) {
					return err
				}
				tenant, ended = r.Tenant, !isOpen(r)
			}
			if p.Tenant+p.Run == "" || v.person.Covers(tenant) {
				shown = append(shown, pauseView{p, keyOf(p), v.person.May(store.RankOperator, tenant) == nil, ended})
			}
		}
		return err
	})
	return shown, err
}

// LivePauses returns those for the strip. The pause of a run that has ended is only on its own page and the Pause page.
func (f frame) LivePauses() []pauseView {
	return slices.DeleteFunc(slices.Clone(f.Pauses), func(p pauseView) bool { return p.Ended })
}

func keyOf(p store.Pause) string {
	return fmt.Sprintf("%x-%d", p.Name(), p.Since.UnixNano())
}

func (v *visit) showStops() error { return v.show("stop", "Pause", "stop", nil) }

// scope returns what a form names, if the person operates all of that.
func (v *visit) scope() (p store.Pause, err error) {
	p = store.Pause{Tenant: strings.TrimSpace(v.field("tenant")), Run: v.field("run"), Reason: v.field("reason")}
	tenant := p.Tenant
	if p.Run != "" {
		if err := v.findRun(p.Run); err != nil {
			return p, err
		}
		tenant = v.run.Tenant
	} else if tenant == "" && v.field("everything") == "" {
		return p, invalid("name a tenant or a run")
	}
	return p, v.person.May(store.RankOperator, tenant)
}

func (v *visit) afterStop(p store.Pause, err error) error {
	if err != nil || p.Run != "" {
		return v.backToRun("", err)
	}
	return v.goTo("/console/stop")
}

func (v *visit) pause() error {
	p, err := v.scope()
	if err == nil {
		err = v.asOperator().Pause(p)
	}
	return v.afterStop(p, err)
}

func (v *visit) resume() error {
	p, err := v.scope()
	if err == nil {
		_, _, err = v.asOperator().Resume(p, false)
	}
	return v.afterStop(p, err)
}

func (v *visit) revoke() error {
	return v.backToRun("", v.asOperator().Revoke(v.run.ID, v.field("reason")))
}
