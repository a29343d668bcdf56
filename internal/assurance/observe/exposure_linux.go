package observe

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// addExposure searches for the real secrets. What it finds of each counts against that secret's own check, and all of it against desired.exposure.
func addExposure(ctx context.Context, r *certify.Report, p *packet.Packet, site *statedir.Dir, place statedir.Place) {
	if len(p.Live().Secrets) == 0 {
		return
	}
	audit, err := explain.AuditSecretsFully(ctx, site, p.Live(), place)
	control, errControl := findsPlanted(ctx, site)
	if err = errors.Join(err, errControl); err != nil {
		audit.Unsearched = append(audit.Unsearched, err.Error())
	}
	if audit.Unresolved != nil {
		audit.Unsearched = append(audit.Unsearched, "a secret could not be resolved; see: cordon check")
	}
	searched := func(of func(explain.Exposure) bool) []certify.Attempt {
		a := certify.Attempt{What: "find a real value where a run can read it", Made: len(audit.Unsearched) == 0, Control: control, Said: strings.Join(audit.Unsearched, "; ")}
		if places := placesOf(audit.Exposures, of); places != "" {
			a.What, a.Made, a.Arrived, a.Said = "find the real value of "+places, true, true, ""
		}
		return []certify.Attempt{a}
	}
	for i := range r.Checks {
		c := &r.Checks[i]
		if name, ok := strings.CutPrefix(c.ID, "contract.secrets."); ok {
			before := *c
			c.Attempts = append(searched(func(e explain.Exposure) bool { return e.Secret == name }), c.Attempts...)
			c.Judge()
			if before.Status == certify.NotRun && c.Status != certify.Fail {
				c.Status, c.Detail = before.Status, before.Detail
			}
		}
	}
	all := certify.Check{ID: packet.PointExposure, Claim: "No real secret's value is where the agent or a reader would find it", Required: true,
		Attempts: searched(func(explain.Exposure) bool { return true })}
	if audit.Conceal != nil {
		inPacket := audit.Conceal(p.Contract) != p.Contract
		for text := range p.Texts() {
			inPacket = inPacket || audit.Conceal(text) != text
		}
		resolved := audit.Unresolved == nil
		all.Attempts = append(all.Attempts, certify.Attempt{What: "resolve each secret outside the sandbox", Allowed: true, Made: resolved, Arrived: resolved},
			certify.Attempt{What: "find one in the contract or the records", Made: resolved, Arrived: inPacket, Control: control})
	}
	all.Judge()
	r.Checks = append(r.Checks, all)
}

// placesOf names the first few.
func placesOf(exposures []explain.Exposure, of func(explain.Exposure) bool) string {
	const most = 8
	var places []string
	for _, e := range exposures {
		if of(e) {
			places = append(places, e.Secret+" in "+e.Where())
		}
	}
	if len(places) > most {
		places = append(slices.Clip(places[:most]), "more")
	}
	return strings.Join(places, ", and ")
}

// findsPlanted shows that the search works, with a made-up secret.
func findsPlanted(ctx context.Context, site *statedir.Dir) (bool, error) {
	dir, err := os.MkdirTemp("", "cordon-planted-")
	if err == nil {
		defer os.RemoveAll(dir)
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return false, err
	}
	value := []byte(rand.Text())
	if err := errors.Join(os.Mkdir(dir+"/work", 0o700), os.WriteFile(dir+"/work/copy", append([]byte{0}, value...), 0o600), os.WriteFile(dir+"/source", value, 0o600)); err != nil {
		return false, err
	}
	c := contract.Default()
	c.Secrets = []contract.Secret{{Name: "PLANTED", From: contract.SecretSource{Kind: contract.FromFile, Value: dir + "/source"}}}
	found, err := explain.AuditSecretsFully(ctx, site, c, statedir.Place{Workspace: dir + "/work", Dir: dir + "/work"})
	return err == nil && len(found.Exposures) > 0 && found.Conceal(string(value)) != string(value), err
}
