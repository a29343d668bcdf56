package admission

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// A forecast works out what a catalog would refuse, from the catalog before it and from one state folder.
type forecast struct {
	state     *statedir.Dir
	old, next *catalog.Catalog // old is nil if none is in force
	classes   map[string]*contract.Contract
	lines     []string
}

// stops says what next would refuse if it took the place of old.
func stops(s *statedir.Dir, old, next *catalog.Catalog) (_ []string, err error) {
	f := &forecast{state: s, old: old, next: next, classes: map[string]*contract.Contract{}, lines: []string{}}
	for _, name := range next.Classes() {
		if f.classes[name], err = next.Contract(name, statedir.UserHome()); err != nil {
			return nil, err
		}
	}
	f.callers()
	f.sandboxes()
	for _, name := range next.Classes() {
		if err := checkClaim(s, next, name, f.classes[name]); err != nil {
			f.add("%v", err)
		}
	}
	err = cmp.Or(f.trustedContracts(), f.runs(), f.gateways())
	return f.lines, err
}

func (f *forecast) add(format string, args ...any) {
	f.lines = append(f.lines, fmt.Sprintf(format, args...))
}

func (f *forecast) callers() {
	if _, err := f.next.User(os.Getuid()); err != nil {
		f.add("every run and gateway of this user: %v", err)
	}
	if f.old != nil {
		f.lines = append(f.lines, catalog.Losses(f.old, f.next)...)
		return
	}
	if _, err := f.next.User(os.Getuid()); err != nil {
		return
	} else if caller, err := f.next.Match(os.Getuid(), catalog.Any, catalog.Any); err != nil {
		f.add("this user's commands, but for the executables and parents that callers lists (%s)", catalog.UnknownCaller)
	} else if len(caller.Classes) > 1 && caller.Analyzer == "" {
		f.add("this user's runs and gateways that pass no --class (%s)", catalog.Ambiguous)
	}
}

func (f *forecast) sandboxes() {
	for _, name := range f.next.Classes() {
		admits := func(c catalog.Caller) bool { return c.OpensSandboxes() && slices.Contains(c.Classes, name) }
		if len(f.classes[name].SandboxTools) > 0 {
			if !slices.ContainsFunc(f.next.Callers, admits) {
				f.add("sandboxes of the class %s under serve and mcp: none of its callers has the executable %s, or any with no analyzer", name, catalog.Sandboxes)
			}
		} else if f.old != nil {
			if before, err := f.old.Contract(name, statedir.UserHome()); err == nil && len(before.SandboxTools) > 0 {
				f.add("sandboxes of the class %s: it no longer has sandbox_tools", name)
			}
		}
	}
}

// trustedContracts names those that fit no class of the user's, and that are not refused already.
func (f *forecast) trustedContracts() error {
	paths, err := f.state.Store.TrustedPaths()
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if why := misfit(f.next, path); why != "" && (f.old == nil || misfit(f.old, path) == "") {
			f.add("runs under the trusted contract %s: %s (%s)", path, why, catalog.Widened)
		}
	}
	return err
}

// misfit says how a contract file goes beyond the class of the user's that it comes closest to.
// It returns "" if it fits one, or if the file or the user would be refused for another reason.
func misfit(c *catalog.Catalog, path string) (why string) {
	user, _ := c.User(os.Getuid())
	fewest := -1
	for _, name := range user.Classes {
		class, classErr := c.Contract(name, statedir.UserHome())
		own, err := Choice{File: path, BuiltIn: true}.Load(statedir.Place{})
		if classErr != nil || err != nil || catalog.Narrow(class, own) == nil {
			return ""
		}
		if wider := catalog.Widenings(class, own); len(wider) > 0 && (fewest < 0 || len(wider) < fewest) {
			fewest, why = len(wider), fmt.Sprintf("it has more than the class %s: %.500s", name, strings.Join(wider, "; "))
		}
	}
	return why
}

// runs names the live and staged ones that are of no class in the catalog.
func (f *forecast) runs() error {
	for _, kind := range []struct {
		state store.State
		what  string
	}{
		{store.Running, "cordon allow and new sandboxes for live runs that have no class in it, though they go on"},
		{store.Staged, "--continue for staged runs that have no class in it, though they can be applied"},
	} {
		runs, err := f.state.Store.Runs(store.Filter{State: kind.state})
		if err != nil {
			return err
		}
		var ids []string
		for _, r := range runs {
			fitted := f.old == nil || f.old.ClassDigest(r.Class) != ""
			if r.Kind == store.Command && f.state.Store.Owns(r) && fitted && f.classes[r.Class] == nil {
				ids = append(ids, r.ID)
			}
		}
		const mostNamed = 10
		if more := len(ids) - mostNamed; more > 0 {
			ids = append(ids[:mostNamed], fmt.Sprintf("and %d more", more))
		}
		if ids != nil {
			f.add("%s: %s", kind.what, strings.Join(ids, ", "))
		}
	}
	return nil
}

// gateways names those that serve another contract than the catalog would give them.
func (f *forecast) gateways() error {
	gateways, err := f.state.Store.LiveGateways()
	for _, g := range gateways {
		name := fmt.Sprintf("the gateway of %s (process %d)", g.Service, g.PID)
		if g.Class != "" { // its service may be a path inside the catalog
			name = fmt.Sprintf("the gateway of the class %s (process %d)", g.Class, g.PID)
		}
		switch {
		case g.Class == "":
			f.add("new sandboxes of %s: it has no class, and serves its tools as before until it is reloaded", name)
		case f.classes[g.Class] == nil:
			f.add("new sandboxes of %s, and its next reload: its class is removed", name)
		case f.next.ClassDigest(g.Class) != g.ClassDigest:
			f.add("new sandboxes of %s, if it has more than its changed class; it serves its tools as before until it is reloaded", name)
		}
	}
	return err
}
