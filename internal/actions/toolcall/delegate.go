package toolcall

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// Delegate opens a child run with a share of this one's authority, and returns it with its
// token. The child acts as the same actor, so a condition judges it as it does the parent.
func (s *Session) Delegate(ctx context.Context, share store.Share, ttl time.Duration) (child store.Run, token string, err error) {
	share.Tools = slices.Compact(slices.Sorted(slices.Values(share.Tools)))
	_, err = s.Do(ctx, gate.Action{
		Kind: gate.Delegate{Outdated: s.Outdated() != nil, Lapsed: s.Lapsed()}, Resource: share.Name, Durable: true,
		Validate: func(context.Context) error { return s.checkShare(share) },
		Act: func(_ context.Context, permit gate.Permit) (outcome string, err error) {
			child, token, err = operator.Service{Store: s.Store, By: s.Actor.Name}.Delegate(permit, s.Run, s.Actor, share, ttl)
			return "", err
		},
	})
	if err != nil {
		return store.Run{}, "", err
	}
	return child, token, nil
}

func (s *Session) checkShare(share store.Share) error {
	if share.Name != "" {
		if err := operator.CheckName("a sub-agent", share.Name); err != nil {
			return err
		}
	}
	if _, err := s.Narrow(share.Contract); err != nil {
		return err
	}
	c, _ := s.Contract()
	for _, name := range share.Tools {
		if t := c.Tool(name); t == nil || t.Hidden || !s.has(name) {
			return gate.Refuse(policy.PolicyDenied, fmt.Sprintf("tools: this run has no tool %.80q to delegate", name), "see /v1/tools")
		}
	}
	for _, unit := range slices.Sorted(maps.Keys(share.Budgets)) {
		budget, known := c.Budgets[unit]
		most := budget.PerRun
		for _, above := range s.shares {
			most = above.Bound(unit, most)
		}
		switch amount := share.Budgets[unit]; {
		case !known && unit != contract.Actions:
			return gate.Refuse(policy.InvalidRequest, fmt.Sprintf("budgets: the contract has no unit %.80q", unit), "")
		case amount < 0:
			return gate.Refuse(policy.InvalidRequest, "budgets."+unit+" is negative", "")
		case most != nil && amount > *most:
			return gate.Refuse(policy.PolicyDenied, fmt.Sprintf("budgets.%s is above this run's own, which is %d", unit, *most), "ask for less")
		}
	}
	return nil
}
