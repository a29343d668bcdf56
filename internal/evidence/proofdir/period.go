package proofdir

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A roll is the runs that a site log shows to have started in a period.
type roll struct {
	Period
	ids   []string
	seals map[string]proof.Checkpoint // the last of each; zero for a run that has none
}

func newRoll(p Period) *roll { return &roll{Period: p, seals: map[string]proof.Checkpoint{}} }

func (r *roll) add(raw []byte) error {
	e, err := proof.ParseEvent(raw)
	if err != nil {
		return err
	}
	id, _ := e.Detail["run"].(string)
	_, known := r.seals[id]
	switch {
	case e.Kind == proof.KindStart && r.Covers(e.Time):
		if known || id == "" || len(id) > 64 {
			return errors.New("a run's id is malformed or repeated")
		} else if len(r.ids) == maxRuns {
			return fmt.Errorf("the period is over the limit of %d runs", maxRuns)
		}
		r.ids, r.seals[id] = append(r.ids, id), proof.Checkpoint{}
	case e.Kind == proof.KindSeal && known: // the site log's own seal vouches for it
		signed, _ := e.Detail["checkpoint"].(string)
		text, _, _ := strings.Cut(signed, "\n\n")
		r.seals[id], err = proof.ParseCheckpoint(text+"\n", proof.RunOrigin(id))
	}
	return err
}

func (r *reading) period() error {
	if r.Tree != nil || r.File != nil || r.PatchFile != nil && !r.PatchFound {
		return ErrNeedsRun
	}
	var p periodPredicate
	if err := r.statement(PeriodType, &p, &p.signers); err != nil {
		return err
	}
	started := newRoll(p.Period)
	if err := r.log(proof.SiteOrigin, started.add); err != nil {
		return err
	}
	names := r.logFiles()
	for _, id := range p.Runs {
		names = append(names, path.Join(runFolder(id), statementFile))
	}
	if err := r.expect(names); err != nil {
		return err
	}
	for _, id := range p.Runs {
		report, err := r.member(id, started.seals[id])
		var b *BrokenError
		if errors.As(err, &b) {
			return broken(runFolder(id)+"/"+b.Binding, "%s", b.Reason)
		} else if err != nil {
			return broken(runFolder(id), "%v", err)
		}
		r.Runs, r.Incomplete = append(r.Runs, report), r.Incomplete || report.Incomplete
		delete(started.seals, id)
	}
	r.Period = &p.Period
	r.claim("The site log has %s that started from %s until %s, and this proof has %d of them.",
		plural(len(started.ids), "run"), p.Since.Format(time.RFC3339), p.Until.Format(time.RFC3339), len(p.Runs))
	for _, id := range started.ids {
		seal, left := started.seals[id]
		if !left {
			continue
		}
		why := "though it had ended"
		if seal.Size == 0 {
			why = "and had not ended"
		}
		r.LeftOut = append(r.LeftOut, id)
		r.NonClaims = append(r.NonClaims, fmt.Sprintf("Anything about run %s: it was left out, %s.", id, why)) // disclaim would search them all, for each
	}
	if p.Until.After(p.Exported) {
		r.disclaim("Anything after %s, when the proof was made.", p.Exported.Format(time.RFC3339))
	}
	r.disclaim("Anything about runs under another state folder.")
	return nil
}

// member verifies one run of a period, whose log must extend its last seal in the site log.
func (r *reading) member(id string, seal proof.Checkpoint) (*Report, error) {
	if seal.Size == 0 {
		return nil, errors.New("the site log has no such sealed run in this period")
	}
	fsys, err := fs.Sub(r.fsys, runFolder(id))
	if err != nil {
		return nil, err
	}
	o := Options{Key: r.Key, Contract: r.Contract}
	for _, k := range r.Trust {
		if k.Role != proof.RoleBundle {
			o.Trust = append(o.Trust, k)
		}
	}
	m, err := startReading(fsys, o)
	if err != nil {
		return nil, err
	}
	if m.digest != r.bound[path.Join(runFolder(id), statementFile)] {
		return nil, broken(statementFile, "its digest is not the one in the period's statement")
	}
	m.earlier = []proof.Checkpoint{seal}
	return m.Report, m.run()
}
