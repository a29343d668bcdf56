package catalog

import (
	"slices"
	"strconv"
	"strings"
)

// Any, in a field of a Caller, matches every value.
const Any = "any"

// Sandboxes stands for the executable where there is no command: in the disposable sandboxes of serve and mcp.
const Sandboxes = "sandboxes"

// A Caller says which classes are open to whom. No two in a catalog match the same run.
type Caller struct {
	UID string
	// Executable is the digest of the command, and Parent that of the program that started Cordon.
	Executable, Parent string
	Classes            []string
	// Analyzer, if not empty, names the one that must choose among Classes.
	Analyzer string
}

func (c Caller) String() string {
	s := "uid " + c.UID + ", executable " + c.Executable
	if c.Parent != Any {
		s += ", parent " + c.Parent
	}
	return s
}

// OpensSandboxes reports whether the entry admits the disposable sandboxes of serve and mcp.
func (c Caller) OpensSandboxes() bool {
	return c.Analyzer == "" && (c.Executable == Any || c.Executable == Sandboxes)
}

func (c Caller) covers(o Caller) bool {
	has := func(a, b string) bool { return a == Any || a == b }
	return has(c.UID, o.UID) && has(c.Executable, o.Executable) && has(c.Parent, o.Parent)
}

func (c Caller) overlaps(o Caller) bool {
	meet := func(a, b string) bool { return a == Any || b == Any || a == b }
	return meet(c.UID, o.UID) && meet(c.Executable, o.Executable) && meet(c.Parent, o.Parent)
}

// NeedsParent reports whether any entry looks at the program that started Cordon.
func (c *Catalog) NeedsParent() bool {
	return slices.ContainsFunc(c.Callers, func(caller Caller) bool { return caller.Parent != Any })
}

// Match returns the entry for an observed caller. parent is empty if it is not known.
func (c *Catalog) Match(uid int, executable, parent string) (Caller, error) {
	seen := Caller{UID: strconv.Itoa(uid), Executable: executable, Parent: parent}
	if i := slices.IndexFunc(c.Callers, func(caller Caller) bool { return caller.covers(seen) }); i >= 0 {
		return c.Callers[i], nil
	}
	if parent == "" {
		seen.Parent = Any
	}
	return Caller{}, refuse(UnknownCaller, "the catalog of %s lists no caller with %s", c.Organisation, seen)
}

// User returns a caller with every class that uid may use with some command.
func (c *Catalog) User(uid int) (Caller, error) {
	user := Caller{UID: strconv.Itoa(uid), Executable: Any, Parent: Any}
	for _, caller := range c.Callers {
		if caller.overlaps(user) {
			user.Classes = append(user.Classes, caller.Classes...)
		}
	}
	slices.Sort(user.Classes)
	if user.Classes == nil {
		return user, refuse(UnknownCaller, "the catalog of %s lists no caller with uid %d", c.Organisation, uid)
	}
	user.Classes = slices.Compact(user.Classes)
	return user, nil
}

// Pick returns the class asked for if the caller may use it, or else the caller's only class.
func (c *Catalog) Pick(caller Caller, asked string) (string, error) {
	approved := strings.Join(caller.Classes, ", ")
	switch _, known := c.files[asked]; {
	case asked == "" && len(caller.Classes) == 1:
		return caller.Classes[0], nil
	case asked == "":
		return "", refuse(Ambiguous, "name one of the caller's classes with --class: %s", approved)
	case !known:
		return "", c.unknown(asked)
	case !slices.Contains(caller.Classes, asked):
		return "", refuse(Unapproved, "the class %s is not approved for this caller, who may use: %s", asked, approved)
	}
	return asked, nil
}

// AdmitSandbox refuses unless a caller may open a disposable sandbox of a class. Where the executable is
// Sandboxes, no analyzer has chosen the class, so an entry that needs one does not count.
func (c *Catalog) AdmitSandbox(uid int, executable, parent, class string) error {
	caller, err := c.Match(uid, executable, parent)
	if err != nil {
		return err
	} else if executable == Sandboxes && !caller.OpensSandboxes() {
		return refuse(Unapproved, "the analyzer %s chooses this caller's class, and a sandbox has no command to show it", caller.Analyzer)
	}
	_, err = c.Pick(caller, class)
	return err
}

// AdmitExec refuses unless a caller may start any command under a class, and so gains nothing by starting one in a run of it.
func (c *Catalog) AdmitExec(uid int, parent, class string) error {
	caller, err := c.Match(uid, Any, parent)
	if err != nil || caller.Analyzer != "" || !slices.Contains(caller.Classes, class) {
		return refuse(Unapproved, "the catalog of %s does not let this caller run any command under the class %s, which is what exec would do", c.Organisation, class)
	}
	return nil
}
