package adapter

import (
	"encoding/json"
	"fmt"
)

const (
	targetName   = "adapter"
	actorName    = "agent"
	reviewerName = "reviewer"

	perAction = 10_000
	perRun    = 100_000
	maxCalls  = 60

	maxSystems = 24 // as many as fit in a run's calls
)

// contractText makes every write wait for a reviewer. The tool misjudged expects what cannot hold, so it is always undone.
func contractText(subject Subject, environment string, allowed ...string) []byte {
	list := func(words []string) []byte {
		text, _ := json.Marshal(append([]string{}, words...)) // strings always encode
		return text
	}
	const write = `
    target: adapter
    name: execute
    approve: "true"
    observe: {tool: state, args: '{"id": args.id}'}
    cost: {cents: args.amount}
    undo:
      tool: rollback
      args: '{"type": args.type, "system": args.system, "id": args.id, "after": args.after, "before": before}'`
	return fmt.Appendf(nil, `version: 1
name: certify-adapter
environments: %s
targets:
  adapter: {adapter: {command: %s}, environment: %s, timeout: 5s, lag: 200ms, instance: shared, reach: {files: {read: %s}}}
tools:
  state: {target: adapter, effect: read}
  rollback: {target: adapter, hidden: true}
  execute:%s
    expect: after == args.after
  misjudged:%[5]s
    expect: "false"
budgets:
  actions: {per_run: %d}
  cents: {per_action: %d, per_run: %d}
`, list(allowed), list(subject.command), environment, list(subject.read), write, maxCalls, perAction, perRun)
}
