package catalog

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

const (
	maxClasses = 256
	maxVersion = 1 << 53 // every JSON reader keeps this exact
	digestHint = "write sha256: and the 64 digits that sha256sum prints"
)

func parse(file, source string) (*Catalog, error) {
	root := contractfile.ParseDocument(file, source)
	root.Keys("organisation", "version", "expires", "classes", "callers", "analyzers", "verifiers", "destinations", "production", "rotations")
	c := &Catalog{root: root, files: map[string]string{}, Analyzers: map[string]Analyzer{}}
	name := root.Get("organisation")
	c.Organisation = name.Text()
	name.Require(c.Organisation != "" && len(c.Organisation) <= 100 && !strings.ContainsFunc(c.Organisation, unicode.IsControl), "is not a name", "use 1 to 100 printable characters")
	c.Version = whole(root.Get("version"), 1, maxVersion)
	c.Expires = moment(root.Get("expires"))
	classes := root.Get("classes")
	for _, class := range classes.Keys() {
		c.files[class] = classes.Get(class).Text()
		classes.Get(class).Require(contract.IsLabel(class), "cannot be a class's name", contract.LabelHint)
	}
	classes.Require(len(c.files) > 0 && len(c.files) <= maxClasses, "needs 1 to "+strconv.Itoa(maxClasses)+" entries", "write it like this: {report: report.yaml}")
	for _, name := range root.Get("analyzers").Keys() {
		c.Analyzers[name] = c.parseAnalyzer(name, root.Get("analyzers").Get(name))
	}
	for _, v := range root.Get("callers").Items() {
		caller := c.parseCaller(v)
		v.Require(!slices.ContainsFunc(c.Callers, caller.overlaps), "matches a caller that an earlier entry matches too", "give each caller one entry, with all of its classes")
		c.Callers = append(c.Callers, caller)
	}
	root.Get("callers").Require(len(c.Callers) > 0, "needs an entry", "write it like this: [{uid: 1000, executable: any, classes: [report]}]")
	for _, v := range root.Get("verifiers").Items() {
		c.Verifiers = append(c.Verifiers, parsePin(v))
	}
	for _, v := range root.Get("destinations").Items() {
		to := v.Text()
		v.Require(path.IsAbs(to) || strings.HasPrefix(to, "~/"), "is a relative path", "write an absolute path, or start it with ~/")
		c.Destinations = append(c.Destinations, path.Clean(to))
	}
	c.Production = parseProduction(root.Get("production"))
	texts(root.Get("rotations"))
	return c, root.Err()
}

func (c *Catalog) parseCaller(v contractfile.Value) Caller {
	v.Keys("uid", "executable", "parent", "classes", "analyzer")
	caller := Caller{UID: Any, Executable: Any, Parent: Any}
	if uid := v.Get("uid"); uid.Text() != Any {
		caller.UID = strconv.FormatInt(whole(uid, 0, 1<<32-2), 10)
	}
	if executable := v.Get("executable"); executable.Text() == Any || executable.Text() == Sandboxes {
		caller.Executable = executable.Text()
	} else {
		caller.Executable = digest(executable)
	}
	if parent := v.Get("parent"); parent.Given() && parent.Text() != Any {
		caller.Parent = digest(parent)
	}
	for _, class := range v.Get("classes").Items() {
		caller.Classes = append(caller.Classes, c.class(class))
	}
	slices.Sort(caller.Classes)
	caller.Classes = slices.Compact(caller.Classes)
	v.Get("classes").Require(len(caller.Classes) > 0, "needs an entry", "list the classes that this caller may use")
	if analyzer := v.Get("analyzer"); analyzer.Given() {
		caller.Analyzer = analyzer.Text()
		_, known := c.Analyzers[caller.Analyzer]
		analyzer.Require(known, "is not under analyzers", "define it there, or remove the key")
		analyzer.Require(caller.Executable != Sandboxes, "has no command to look at where the executable is "+Sandboxes, "remove it")
	}
	return caller
}

func (c *Catalog) class(v contractfile.Value) string {
	_, known := c.files[v.Text()]
	v.Require(known, "is not under classes", "use one of: "+strings.Join(c.Classes(), ", "))
	return v.Text()
}

func (c *Catalog) parseAnalyzer(name string, v contractfile.Value) Analyzer {
	v.Keys("floor", "rules", "run", "digest", "time", "preflight")
	v.Require(contract.IsLabel(name), "cannot be an analyzer's name", contract.LabelHint)
	a := Analyzer{Floor: confidence(v.Get("floor")), Run: texts(v.Get("run")), Time: v.Get("time").Duration(30 * time.Second)}
	a.Preflight = v.Get("preflight").Duration(0)
	for _, rule := range v.Get("rules").Items() {
		a.Rules = append(a.Rules, c.parseRule(rule, a.Preflight != 0))
	}
	v.Require((a.Run == nil) != (a.Rules == nil), "needs exactly one of rules and run", "give rules for the built-in analyzer, or run and digest for a program")
	if a.Run == nil {
		v.Get("digest").Require(!v.Get("digest").Given(), "does not apply to the built-in analyzer", "remove it")
	} else {
		a.Digest = digest(v.Get("digest"))
		v.Get("run").Require(path.IsAbs(a.Run[0]) || a.Run[0] != "" && !strings.Contains(a.Run[0], "/"), "starts with a relative path", "write a name on PATH, or an absolute path")
	}
	return a
}

func (c *Catalog) parseRule(v contractfile.Value, preflight bool) Rule {
	v.Keys("class", "confidence", "args", "exit", "endpoints", "changes")
	r := Rule{
		Class: c.class(v.Get("class")), Confidence: confidence(v.Get("confidence")),
		Args: globs(v.Get("args")), Endpoints: globs(v.Get("endpoints")), Changes: globs(v.Get("changes")),
	}
	if exit := v.Get("exit"); exit.Given() {
		r.Exit = new(int(whole(exit, 0, 255)))
	}
	v.Require(preflight || !r.needsPreflight(), "looks at a preflight, and the analyzer has none", "add preflight: 10s to the analyzer")
	return r
}

func parsePin(v contractfile.Value) contract.Verifier {
	v.Keys("name", "digest", "key")
	pin := contract.Verifier{Name: v.Get("name").Text()}
	v.Require(v.Get("digest").Given() != v.Get("key").Given(), "needs exactly one of digest and key", "give the one that the contract gives")
	if key := v.Get("key"); key.Given() {
		pin.Key = key.Text()
		key.Require(contract.IsKey(pin.Key), "is not an Ed25519 public key", "give the one line of base64 from the public key's PEM file")
	} else {
		pin.Digest = digest(v.Get("digest"))
	}
	return pin
}

func texts(v contractfile.Value) (all []string) {
	for _, item := range v.Items() {
		all = append(all, item.Text())
	}
	v.Require(!v.Given() || all != nil, "is empty", "give it an entry, or remove the key")
	return all
}

func globs(v contractfile.Value) []string {
	for _, item := range v.Items() {
		item.Require(doublestar.ValidatePattern(item.Text()) && strings.Count(item.Text(), "{") <= 8, "is not a valid glob", "close each [ and {, and use at most 8 {a,b} groups")
	}
	return texts(v)
}

func digest(v contractfile.Value) string {
	v.Require(contract.IsDigest(v.Text()), "is not a digest", digestHint)
	return v.Text()
}

func whole(v contractfile.Value, least, most int64) int64 {
	n, err := strconv.ParseInt(v.Text(), 10, 64)
	v.Require(err == nil && least <= n && n <= most && strconv.FormatInt(n, 10) == v.Text(), "is not a whole number in range",
		"write a number from "+strconv.FormatInt(least, 10)+" to "+strconv.FormatInt(most, 10)+", with no leading zero")
	return n
}

func confidence(v contractfile.Value) float64 {
	f, err := strconv.ParseFloat(v.Text(), 64)
	v.Require(err == nil && f > 0 && f <= 1, "is not a confidence", "write a number above 0 and at most 1, such as 0.8")
	return f
}

func moment(v contractfile.Value) time.Time {
	t, err := time.Parse(time.RFC3339, v.Text())
	if err != nil {
		t, err = time.Parse(time.DateOnly, v.Text())
	}
	v.Require(err == nil, "is not a time", "write 2030-01-31 for the start of that day in UTC, or 2030-01-31T12:00:00Z")
	return t.UTC()
}
