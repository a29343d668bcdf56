package runcmd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/rules/preset"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
)

// reasonsShown bounds the refusals that each need lines of their own.
const reasonsShown = 5

// presetAdvice gives the command to type in place of one that starts a known agent with nothing for it.
func presetAdvice(request supervisor.Request) string {
	c := request.Contract
	name := preset.Lacking(c, request.Command)
	if name == "" || request.Class != "" || len(c.Sources) > 0 && len(c.Secrets)+len(c.Network.Allow)+len(c.Network.HostPorts) > 0 {
		return ""
	}
	typed := os.Args[1:]
	after := slices.Index(typed, "run") + 1
	return name + " has no model, sign-in or settings here; to give it yours: cordon " + invoke.CommandLine(slices.Concat(typed[:after], []string{"--preset", name}, typed[after:]))
}

// dropQuiet leaves out the refusals that the contract expects.
func dropQuiet(result *supervisor.Result, c *contract.Contract) {
	result.Refusals = slices.DeleteFunc(result.Refusals, func(r gate.Refused) bool {
		return r.Decision.Need != nil && policy.Quiet(&c.Network, *r.Decision.Need)
	})
}

// reportRefusals gives all the unlisted hosts two lines together. advice, if there is any, is the way to allow them.
func reportRefusals(result *supervisor.Result, request supervisor.Request, advice string) {
	var hosts, rest []gate.Refused
	others := result.Omitted
	for _, r := range result.Refusals {
		switch unlisted := r.Decision.Code == policy.NetworkDenied && r.Decision.Need != nil; {
		case unlisted && len(hosts) < summaryLines:
			hosts = append(hosts, r)
		case !unlisted && len(rest) < reasonsShown:
			rest = append(rest, r)
		default:
			others += r.Count
		}
	}
	if len(hosts) > 0 {
		var names []string
		for _, r := range hosts {
			names = append(names, counted(r))
		}
		invoke.Say("blocked %s", strings.Join(names, ", "))
		if advice == "" {
			advice = howToAllow(hosts, request.Contract)
		}
		invoke.Say("%s", advice)
	}
	for _, r := range rest {
		invoke.Say("blocked %s: %s", counted(r), r.Decision.Reason)
		if r.Decision.Fix != "" {
			invoke.Say("to allow it, %s", r.Decision.Fix)
		}
	}
	if others > 0 {
		invoke.Say("blocked %s more; see them with: cordon log %s", invoke.Count(others, "attempt"), result.Run.ID)
	}
	if request.Class != "" && len(result.Refusals) > 0 {
		invoke.Say("a catalog governs this run, so only what its class %s allows can be allowed", request.Class)
	}
}

func counted(r gate.Refused) string {
	if r.Count == 1 {
		return r.Resource
	}
	return fmt.Sprintf("%s (%d times)", r.Resource, r.Count)
}

func howToAllow(hosts []gate.Refused, c *contract.Contract) string {
	file := "a contract (cordon init writes one)"
	if len(c.Sources) > 0 {
		file = filepath.Base(c.Sources[0].Path)
	}
	if len(hosts) > 1 {
		return "to allow one, pass it to --allow, or add it under network.allow in " + file
	}
	return fmt.Sprintf("to allow it, pass --allow %s, or %s in %s", invoke.CommandLine([]string{hosts[0].Resource}), hosts[0].Decision.Fix, file)
}
