// Package cases holds example calls and requests, or those of a stored run, against a contract. It serves cordon test.
//
// A call passes the real gate, in a store of its own that is thrown away, and a stand-in answers for every target. So it
// starts no program, reads no secret and looks no name up, and cannot say what a target would do or which address a name has.
package cases

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/store"
)

// A Case is one tool call or one request, and what is expected of it.
type Case struct {
	Name string

	Tool              string
	Args              map[string]any
	Actor             proof.Actor
	State             json.RawMessage // what its observe tool returns; nil if the case does not say
	Spent, SpentToday map[string]int64

	Request explain.Subject
	Body    *string

	Expect Decision
}

// A Decision is what a contract says of a case.
type Decision struct {
	Verdict string           `json:"decision"` // allow, ask or deny
	Code    policy.Code      `json:"code,omitempty"`
	Reason  string           `json:"reason,omitempty"`
	Cost    map[string]int64 `json:"cost,omitempty"`
}

func (d Decision) String() string { return strings.TrimSpace(d.Verdict + " " + string(d.Code)) }

// A File is a list of cases.
type File struct {
	Cases       []Case
	Definitions []Definition
}

// A Definition is a tool as cordon tools --json gives it.
type Definition struct {
	Target, Name  string
	Input, Output json.RawMessage
}

// Load reads a file. A mistake in it is a *contract.Error.
func Load(path string) (f File, err error) {
	text, err := contractfile.ReadText(path)
	if err != nil {
		return f, err
	}
	root := contractfile.ParseDocument(path, text)
	root.Keys("version", "definitions", "actor", "cases")
	root.Get("version").Require(root.Get("version").Text() == "1", "is not one that this release reads", "write version: 1")
	actor := readActor(root.Get("actor"), proof.Actor{Name: "agent", Tenant: store.DefaultTenant})
	for _, v := range root.Get("cases").Items() {
		f.Cases = append(f.Cases, readCase(v, actor))
	}
	root.Get("cases").Require(len(f.Cases) > 0, "needs an entry", "write it like this: [{request: GET https://example.test/, expect: deny}]")
	if v := root.Get("definitions"); v.Given() {
		name := v.Text()
		if !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(path), name)
		}
		f.Definitions, err = readDefinitions(name)
		v.Require(err == nil, fmt.Sprint("cannot be read: ", err), "make it with: cordon tools --json")
	}
	return f, root.Err()
}

func readDefinitions(path string) ([]Definition, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := textenc.Text(raw)
	if err != nil {
		return nil, err
	}
	var listed struct{ Tools []Definition }
	err = json.Unmarshal([]byte(text), &listed)
	return listed.Tools, err
}

// readActor takes what v leaves out from another.
func readActor(v contractfile.Value, a proof.Actor) proof.Actor {
	for _, key := range v.Keys("name", "tenant", "attrs") {
		switch key {
		case "name":
			a.Name = v.Get(key).Text()
		case "tenant":
			a.Tenant = v.Get(key).Text()
		case "attrs":
			for _, name := range v.Get(key).Keys() {
				a.Attrs = contract.Overlaid(a.Attrs, map[string]string{name: v.Get(key).Get(name).Text()})
			}
		}
	}
	return a
}

func readAmounts(v contractfile.Value) (amounts map[string]int64) {
	for _, unit := range v.Keys() {
		n, err := strconv.ParseUint(v.Get(unit).Text(), 10, 53)
		v.Get(unit).Require(err == nil, "is not a whole number of zero or more", "write it in plain digits")
		amounts = contract.Overlaid(amounts, map[string]int64{unit: int64(n)})
	}
	return amounts
}

func readCase(v contractfile.Value, actor proof.Actor) (c Case) {
	common := []string{"name", "expect", "code", "spent", "spent_today"}
	if v.Get("request").Given() {
		v.Keys(append(common, "request", "body")...)
		c = readRequest(v)
	} else {
		v.Require(v.Get("tool").Given(), "has neither tool nor request", "add one of them")
		v.Keys(append(common, "tool", "args", "state", "actor", "cost")...)
		c = readCall(v, actor)
	}
	if v.Get("name").Given() {
		c.Name = v.Get("name").Text()
	} else {
		c.Name = fmt.Sprintf("line %d: %s", v.Line(), c.Name)
	}
	c.Spent, c.SpentToday = readAmounts(v.Get("spent")), readAmounts(v.Get("spent_today"))
	verdicts := []string{"allow", "ask", "deny"}
	c.Expect.Verdict = v.Get("expect").Text()
	v.Get("expect").Require(slices.Contains(verdicts, c.Expect.Verdict), "must be allow, ask or deny", contract.Suggest(c.Expect.Verdict, verdicts))
	if code := v.Get("code"); code.Given() {
		c.Expect.Code = policy.Code(code.Text())
		code.Require(slices.Contains(policy.Codes, c.Expect.Code), "is no code that Cordon gives", "leave it out, and the result shows the right one")
		code.Require(c.Expect.Verdict == "deny", "is for expect: deny", "remove it")
	}
	return c
}

func readCall(v contractfile.Value, actor proof.Actor) Case {
	c := Case{Tool: v.Get("tool").Text(), Actor: readActor(v.Get("actor"), actor), Expect: Decision{Cost: readAmounts(v.Get("cost"))}}
	c.Name = c.Tool
	v.Get("args").Keys() // it must be a mapping
	c.Args, _ = v.Get("args").Data().(map[string]any)
	if v.Get("state").Given() {
		c.State = encode(v.Get("state").Data())
	}
	return c
}

func readRequest(v contractfile.Value) (c Case) {
	var err error
	c.Name = v.Get("request").Text()
	c.Request, err = explain.ParseSubject(c.Name)
	v.Get("request").Require(err == nil, fmt.Sprint("cannot be read: ", err), "write HOST:PORT, or a method and a URL")
	if body := v.Get("body"); body.Given() {
		text, isText := body.Data().(string)
		if !isText {
			text = string(encode(body.Data()))
		}
		c.Body = &text
	}
	return c
}
