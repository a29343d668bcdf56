package promote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/product"
	"github.com/cordon-run/cordon/internal/stage/treecopy"
	"github.com/cordon-run/cordon/internal/store"
)

// A productTarget publishes a run's product as a version under promote.to.
type productTarget struct {
	*candidate
	force     bool
	version   string
	previous  string // where current is now
	published bool
}

func (p *productTarget) observe(detail map[string]any) (err error) {
	p.version = product.Version(p.run.ID)
	if p.previous, err = p.Destination.Current(); err == nil && p.previous == p.version { // as after a crash just before the record
		if p.previous, err = replaced(p.state, p.run.ID); errors.Is(err, errNotPromoted) {
			p.previous, err = p.Current, nil
		}
		p.force = true
	}
	detail["destination"], detail["version"], detail["previous"] = string(p.Destination), p.version, p.previous
	return err
}

func (p *productTarget) judge() policy.Decision {
	return judgeMove(p.Destination, p.previous, p.Current, p.force)
}

func judgeMove(d product.Destination, now, expected string, force bool) policy.Decision {
	if now == expected || force {
		return policy.Allowing("promote.to")
	}
	return policy.Denying(policy.Conflict,
		fmt.Sprintf("%s/current is at %s, not %s", d, cmp.Or(now, "nothing"), cmp.Or(expected, "nothing")), "to move it anyway, pass --force")
}

func (p *productTarget) write(permit gate.Permit) error {
	if err := permit.Check(gate.TypePromote); err != nil {
		return err
	}
	fill := func(dir string) error { return treecopy.Out(p.view[0].Dir, p.Contract.Promote.Product, dir) }
	check := func(dir string) error {
		entries, err := treecopy.Describe(dir, "", func(string) bool { return false })
		if err == nil && proof.Digest(proof.EncodeManifest(entries)) != p.digest {
			err = fmt.Errorf("%s does not have the bytes that were verified", dir)
		}
		return err
	}
	err := p.Destination.Add(p.version, fill, check, fstree.RemoveTree)
	if err == nil {
		err = p.Destination.Move(p.previous, p.version)
	}
	p.published = err == nil
	return err
}

func (p *productTarget) conclude(err error) (Promotion, store.State, error) {
	if !p.published {
		return Promotion{}, p.run.State, err
	}
	return Promotion{Current: filepath.Join(string(p.Destination), "current"), Version: p.version}, store.Applied, err
}

var errNotPromoted = errors.New("has promoted nothing")

// replaced returns where current was before a run's last allowed promotion.
func replaced(s *statedir.Dir, id string) (previous string, err error) {
	moves, err := changes.Moves(s, id)
	if err != nil {
		return "", err
	}
	for _, m := range slices.Backward(moves) {
		if m.Type == gate.TypePromote && m.Previous != nil {
			return *m.Previous, nil
		}
	}
	return "", fmt.Errorf("run %s %w", id, errNotPromoted)
}

// undoProduct moves current back. The version stays, for whoever still reads it.
func undoProduct(s *statedir.Dir, r store.Run, d product.Destination, force bool) (Promotion, error) {
	previous, err := replaced(s, r.ID)
	if err != nil {
		return Promotion{}, err
	}
	log, version, now := s.Store.Log(r.ID), product.Version(r.ID), ""
	if now, err = d.Current(); err == nil && r.State != store.Applied && now != version {
		return Promotion{}, fmt.Errorf("run %s %w", r.ID, errNotPromoted)
	}
	err = pass(s, statedir.UserName(), r, log, gate.Action{
		Kind: gate.Undo, Resource: string(d), Detail: map[string]any{"force": force, "destination": string(d), "version": previous},
		Observe: func(context.Context) (err error) {
			now, err = d.Current()
			return err
		},
		Conditions: func() policy.Decision { return judgeMove(d, now, version, force) },
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypeUndo); err != nil {
				return "", err
			}
			return outcome("undone", d.Move(now, previous))
		},
	})
	if err != nil {
		return Promotion{}, errors.Join(err, log.Close(nil))
	}
	return Promotion{Current: filepath.Join(string(d), "current"), Version: previous}, log.Close(func(r *store.Run) {
		r.State = store.Staged
		if r.Stage == "" {
			r.State = store.Discarded
		}
	})
}
