package gate

import (
	"context"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/tracing"
	"github.com/cordon-run/cordon/internal/store"
)

// startSpan begins an action's span. One that is carried on after an approval rejoins the trace in which it was proposed.
func startSpan(ctx context.Context, a *Action) (context.Context, *tracing.Span) {
	if a.Entry == nil {
		return tracing.Start(ctx, tracing.Internal)
	}
	ctx, span := tracing.Start(tracing.Join(ctx, a.Entry.Trace), tracing.Internal)
	if a.Entry.Trace == "" {
		a.Entry.Trace = tracing.Parent(ctx)
	}
	return ctx, span
}

// endSpan leaves out the resource and the reason, which can hold an agent's text. A tool is named only if the contract has it.
func endSpan(span *tracing.Span, id Identity, a *Action, r Result) {
	if span == nil {
		return
	}
	tool, outcome := "", r.Outcome
	if target, listed := a.Detail["target"].(string); listed && a.Type() == TypeTool {
		tool = a.Resource
		span.Set("cordon.target", target)
	}
	if r.Attached {
		outcome = "replayed"
	}
	for _, attribute := range [...][2]string{
		{"cordon.action", r.ID}, {"cordon.type", a.Type()}, {"cordon.tool", tool}, {"cordon.run", id.Run}, {"cordon.actor", id.Actor.Name}, {"cordon.tenant", id.Actor.Tenant},
		{"cordon.decision", r.Decision.Verdict.String()}, {"cordon.outcome", outcome}, {"cordon.code", string(r.Decision.Code)},
	} {
		span.Set(attribute[0], attribute[1])
	}
	failures := []store.Status{store.NoEffect, store.Unknown, store.Mismatch, store.RolledBack, store.RollbackFailed}
	span.End(strings.TrimSpace("gate "+a.Type()+" "+tool), slices.Contains(failures, store.Status(outcome)))
}
