package contractcmd

import (
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
)

// A toolQuestion is what cordon why is asked about a call.
type toolQuestion struct {
	tool, args, before string
	actor              proof.Actor
	attrs              []string
}

func whyTool(a *invoke.Invocation, c *contract.Contract, q toolQuestion) (explain.Answer, error) {
	attrs, err := invoke.ActorAttrs(q.attrs)
	if err != nil {
		return explain.Answer{}, err
	}
	f := policy.Facts{Actor: q.actor}
	f.Actor.Attrs = attrs
	args, err := canon.Parse([]byte(q.args))
	if err != nil {
		return explain.Answer{}, &statedir.InputError{Msg: "--args: " + err.Error()}
	}
	f.Args, _ = args.(map[string]any)
	if f.Args == nil {
		return explain.Answer{}, &statedir.InputError{Msg: "--args must be a JSON object"}
	} else if q.before != "" {
		if f.Before, err = canon.ParseLoose([]byte(q.before)); err != nil {
			return explain.Answer{}, &statedir.InputError{Msg: "--before: " + err.Error()}
		}
	}
	d, open, err := toolcall.Why(a.State.Store, supervisor.ServiceName(c), c, q.tool, f)
	if open != "" {
		invoke.Say("%s", open)
	}
	return explain.Answer{Resource: q.tool, Decision: d}, err
}
