package catalog

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A Change is one difference between two catalogs.
type Change struct {
	What     string `json:"what"`
	Widening bool   `json:"widening"`
	// Diff is the change to a class's resolved contract.
	Diff string `json:"diff,omitempty"`
}

type plan []Change

func (p *plan) add(differs, widening bool, format string, args ...any) {
	if differs {
		*p = append(*p, Change{What: fmt.Sprintf(format, args...), Widening: widening})
	}
}

// Plan lists what would change if next took the place of old, which is nil if none is installed.
func Plan(old, next *Catalog, home string) ([]Change, error) {
	p := &plan{}
	expires := next.Expires.Format(time.RFC3339)
	if old == nil {
		old = &Catalog{}
		p.add(true, false, "installs version %d for %s, until %s", next.Version, next.Organisation, expires)
	} else {
		p.add(old.Organisation != next.Organisation, true, "organisation: %s in place of %s", next.Organisation, old.Organisation)
		p.add(old.Version != next.Version, false, "version: %d in place of %d", next.Version, old.Version)
		p.add(!old.Expires.Equal(next.Expires), next.Expires.After(old.Expires), "expires: %s in place of %s", expires, old.Expires.Format(time.RFC3339))
	}
	for _, class := range old.Classes() {
		p.add(next.ClassDigest(class) == "", false, "classes: removes %s", class)
	}
	for _, class := range next.Classes() {
		if err := p.class(old, next, class, home); err != nil {
			return nil, err
		}
	}
	p.callers(old, next, true, "callers: adds")
	p.callers(next, old, false, "callers: removes")
	p.analyzers(old, next)
	pins := func(c *Catalog) (all []string) {
		for _, v := range c.Verifiers {
			all = append(all, v.Name+" "+v.Digest+v.Key)
		}
		return all
	}
	p.list("verifiers", pins(old), pins(next))
	p.list("destinations", old.Destinations, next.Destinations)
	p.production(old.Production, next.Production)
	return *p, nil
}

func (p *plan) list(key string, old, next []string) {
	for _, item := range old {
		p.add(!slices.Contains(next, item), false, "%s: removes %s", key, item)
	}
	for _, item := range next {
		p.add(!slices.Contains(old, item), true, "%s: adds %s", key, item)
	}
}

func (p *plan) class(old, next *Catalog, class, home string) error {
	if old.ClassDigest(class) == next.ClassDigest(class) {
		return nil
	}
	after, err := next.Contract(class, home)
	if err != nil {
		return err
	}
	before, change := contract.Default(), Change{What: "classes: adds " + class, Widening: true}
	before.Name = after.Name
	if old.ClassDigest(class) != "" {
		if before, err = old.Contract(class, home); err != nil {
			return err
		}
		change = Change{What: "classes: changes " + class}
	}
	change.Diff = udiff.Unified("installed", "new", old.head.Classes[class].ContractText, after.Text())
	*p = append(*p, change)
	for _, wider := range Widenings(before, after) {
		p.add(true, true, "class %s: %s", class, wider)
	}
	return nil
}

// callers notes each grant in to that from lacks. Another analyzer makes it another grant.
func (p *plan) callers(from, to *Catalog, widening bool, verb string) {
	for _, caller := range to.Callers {
		chosen := "by the caller"
		if caller.Analyzer != "" {
			chosen = "by the analyzer " + caller.Analyzer
		}
		for _, class := range caller.Classes {
			had := func(analyzer string) bool {
				return slices.ContainsFunc(from.Callers, func(o Caller) bool {
					return o.covers(caller) && slices.Contains(o.Classes, class) && o.Analyzer == analyzer
				})
			}
			p.add(!had(caller.Analyzer), widening && !had(""), "%s %s for %s, chosen %s", verb, class, caller, chosen)
		}
	}
}

func (p *plan) analyzers(old, next *Catalog) {
	p.list("analyzers", slices.Sorted(maps.Keys(old.Analyzers)), slices.Sorted(maps.Keys(next.Analyzers)))
	for _, name := range slices.Sorted(maps.Keys(next.Analyzers)) {
		if before, had := old.Analyzers[name]; had {
			after := next.Analyzers[name]
			p.add(before.Floor != after.Floor, after.Floor < before.Floor, "analyzer %s: floor %v in place of %v", name, after.Floor, before.Floor)
			before.Floor = after.Floor
			p.add(!reflect.DeepEqual(before, after), true, "analyzer %s: changes its program, rules, time or preflight", name)
		}
	}
}

// Losses says which callers of old would be refused a class under next.
func Losses(old, next *Catalog) (lines []string) {
	for _, caller := range old.Callers {
		i := slices.IndexFunc(next.Callers, func(o Caller) bool { return o.covers(caller) })
		for _, class := range caller.Classes {
			switch {
			case next.ClassDigest(class) == "":
				lines = append(lines, fmt.Sprintf("the class %s for %s: it is removed (%s)", class, caller, UnknownClass))
			case i < 0:
				lines = append(lines, fmt.Sprintf("the class %s for %s: no entry covers all of that caller (%s)", class, caller, UnknownCaller))
			case !slices.Contains(next.Callers[i].Classes, class):
				lines = append(lines, fmt.Sprintf("the class %s for %s: it is no longer that caller's (%s)", class, caller, Unapproved))
			case len(caller.Classes) == 1 && len(next.Callers[i].Classes) > 1 && next.Callers[i].Analyzer == "":
				lines = append(lines, fmt.Sprintf("runs with no --class by %s: it now has several classes (%s)", caller, Ambiguous))
			}
		}
	}
	return lines
}
