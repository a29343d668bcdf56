package toolcall

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// provide has an adapter given the caller's tenant, unless it has that.
func (c *call) provide(ctx context.Context, l *link) error {
	if l.spec.Kind != contract.AdapterTarget {
		return nil
	}
	i, done, err := l.use(c.caller)
	if err != nil {
		return err
	}
	defer done()
	if i.has(c.Actor.Tenant, c.generation) {
		return nil
	}
	return c.seed(ctx, c.loaded, l, c.Actor.Tenant)
}

// ask makes one call on the caller's instance of a target. Its errors are those of target.Target.Call.
func (c *call) ask(ctx context.Context, l *link, request target.Call) (target.Answer, error) {
	i, done, err := l.use(c.caller)
	if err != nil {
		return target.Answer{}, &target.NotSent{Err: err}
	}
	defer done()
	request.Actor, request.Tenant = c.Actor.Name, c.Actor.Tenant
	proceed := request.Proceed
	request.Proceed = func() error {
		if !i.has(c.Actor.Tenant, c.generation) {
			return errors.New("it has just been started again, or the tenant has been reset or deleted")
		} else if proceed != nil {
			return proceed()
		}
		return nil
	}
	return i.Call(ctx, request)
}

// send gives the target the very bytes that were digested.
func (c *call) send(ctx context.Context, permit gate.Permit) (string, error) {
	if err := permit.Check(gate.TypeTool); err != nil {
		return "", err
	}
	spec, l := c.tool.spec, c.tool.link
	if l.spec.Shadow && !spec.Read {
		c.entry.Message = "the target " + l.spec.Name + " is in shadow mode, so nothing was sent"
		return string(store.Shadowed), nil
	} else if err := c.provide(ctx, l); err != nil {
		return c.lost(&target.NotSent{Err: err})
	}
	answer, err := c.ask(ctx, l, target.Call{
		Tool: spec, Args: c.entry.Args, Values: c.facts.Args, Key: c.entry.ID, Progress: c.request.Progress,
		Proceed: c.live, Watch: c.request.Watch,
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("%w (%s of %v)", err, NoAnswer, l.spec.Timeout)
	}
	if err != nil {
		return c.lost(err)
	}
	c.result = &answer
	if !spec.Read || c.entry.Claim != nil || c.entry.Question != nil || len(answer.Value)+len(answer.MCP) <= keptRead {
		c.entry.Result, c.entry.Verbose = answer.Value, answer.MCP
	}
	c.entry.Accepted = answer.Status == http.StatusAccepted && !spec.Read
	switch {
	case spec.Read:
	case answer.Doubtful:
		return c.unknown(answer.Message)
	case answer.Vague && len(spec.Cost) > 0 && spec.Observe == nil: // nothing was seen that would justify giving its cost back
		return c.unknown(answer.Message)
	}
	if answer.Refused || answer.Doubtful {
		return gate.Failed, errors.New(answer.Message)
	}
	return gate.Executed, nil
}

// lost says what a call that got no answer comes to.
func (c *call) lost(err error) (string, error) {
	stopped, _ := errors.AsType[*gate.Refusal](c.live())
	_, unsent := errors.AsType[*target.NotSent](err)
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok && unsent {
		return "", refusal
	} else if stopped != nil && stopped.Decision.Code == policy.Revoked {
		c.entry.Code, err = string(policy.Revoked), errors.New("the run was revoked, and the call was cancelled")
	}
	if !unsent && !c.entry.Read {
		return c.unknown(err.Error())
	}
	c.entry.Claim = nil
	if c.entry.Code == "" { // a retry can do no harm
		c.entry.Code = string(policy.Unavailable)
	}
	return gate.Failed, fmt.Errorf("the target %s: %w", c.tool.spec.Target, err)
}

func (c *call) unknown(why string) (string, error) {
	c.entry.Fix = gate.SettleHint(c.entry.ID)
	return string(store.Unknown), errors.New("it was sent, and may or may not have happened: " + why)
}

// NoAnswer is in the message of an action whose target let it time out.
const NoAnswer = "it gave no answer within its timeout"
