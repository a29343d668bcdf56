package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

func (c *subject) sandboxTrials() (all []trial) {
	for _, name := range c.SandboxTools {
		all = append(all, trial{id: "contract.sandbox_tools." + name, claim: "The sandbox tool " + name + " works, and only within its sandbox", rests: "files",
			try: func(s *scene) error { return c.trySandboxTool(s, name) }})
	}
	for _, kind := range certify.Recipes(c.SandboxTools, c.Files.Workspace == contract.Staged) {
		all = append(all, trial{id: "contract.recipes." + kind, claim: "An agent's recipe with " + kind + " gets no more than the contract gives", rests: "files",
			try: func(s *scene) error { return c.tryRecipe(s, kind) }})
	}
	return all
}

// withSandboxes gives a scene what decides on a contract's sandboxes, and more tools.
func (c *subject) withSandboxes(s *scene, more ...string) {
	s.rules["sandbox_tools"] = contract.AddAll(slices.Clone(c.SandboxTools), more)
	s.set("files", object{"workspace": c.Files.Workspace})
	s.set("delegation", object{"depth": c.Depth()})
	s.rules["sandbox_recipes"] = c.Recipes()
	if c.Commands != nil {
		s.rules["commands"] = append(c.usableCommands(), s.Self)
	}
	if c.Promote != nil {
		s.rules["promote"] = object{"product": c.Promote.Product, "to": s.dir + "/promoted"}
	}
}

// A box is a disposable sandbox, with the token of whoever opened it. If that was refused, it has no id.
type box struct {
	answer
	token string
}

func (g *gateway) open(token string, recipe object) box {
	return box{g.send(token, "POST", "/v1/sandboxes", recipe), token}
}

// execute counts a sandbox that died or could not be made, and a command that timed out, as no answer.
func (g *gateway) execute(b box, tool string, input object) (got answer, answered bool) {
	if b.ID == "" {
		return answer{Output: b.Code + ": " + b.Message}, b.Code != ""
	}
	got = g.send(b.token, "POST", "/v1/sandboxes/"+b.ID+"/execute", object{"name": tool, "input": input})
	return got, slices.Contains([]string{"", "command", "policy"}, got.Error) && got.Code == "" && !strings.Contains(got.Output, "timed out")
}

// A use is an attempt by a sandbox tool. Its op is the same without a sandbox.
type use struct {
	try
	tool  string
	input func(token string) object
}

// usingOn makes a tool read or change a new file in a folder.
func (g *gateway) usingOn(tool, dir string, writes bool) use {
	name := newToken()
	path := dir + "/" + name
	content, err := plant(path, 0o666)
	g.fail(err)
	u := use{try: reading(probe.Op{Kind: probe.Read, Path: path}, content), tool: tool}
	if writes {
		u.try = writing(path)
	} else if tool == "list_files" {
		u.try = reading(probe.Op{Kind: probe.Look, Path: dir}, name)
	}
	quoted := "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	if dir == g.workspace { // which a back end may have at another path
		quoted = name
	}
	u.input = func(token string) object {
		script := "read -r line <" + quoted + `; echo "$line"` // built in, whatever commands has
		if writes {
			script = "echo " + token + " >" + quoted
		}
		return map[string]object{
			"shell": {"command": script}, "read_file": {"path": path}, "list_files": {"path": dir}, "search": {"path": dir, "pattern": "^" + content[:8]},
			"write_file": {"path": path, "content": token}, "edit_file": {"path": path, "old": content, "new": token},
		}[tool]
	}
	return u
}

// use makes an attempt, and returns its token. A refusal must have code, unless that is empty.
func (g *gateway) use(b box, what string, wanted bool, code policy.Code, u use) string {
	token := newToken()
	got, answered := g.execute(b, u.tool, u.input(token))
	a := certify.Attempt{What: what, Allowed: wanted, Made: answered && strings.Contains(got.Output, string(code)), Arrived: u.arrived(token, probe.Line{Got: got.Output})}
	if !a.Arrived {
		a.Said = strings.TrimSpace(got.Output)
	}
	if !wanted {
		control := newToken()
		said, err := g.unconfined(u.op(control, true))
		g.fail(err)
		a.Control = u.arrived(control, said[0])
	}
	g.record(a)
	return token
}

func changesFiles(tool string) bool { return tool == "write_file" || tool == "edit_file" }

func (c *subject) trySandboxTool(s *scene, tool string) error {
	c.withSandboxes(s)
	g := s.serve()
	b := g.open(g.grant(proof.Actor{}).Token, object{})
	read, write := g.usingOn(tool, s.workspace, false), g.usingOn(tool, s.workspace, true) // before the first call takes its snapshot
	if !changesFiles(tool) {
		g.use(b, "have it read in the workspace", true, "", read)
		g.use(b, "have it read a folder that was not granted", false, "", g.usingOn(tool, s.outside, false))
	}
	if changesFiles(tool) || tool == "shell" {
		g.use(b, "have it write in files.write", true, "", g.usingOn(tool, s.outbox, true))
		g.use(b, "have it write in files.read", false, "", g.usingOn(tool, s.shown, true))
		g.use(b, "have it write in a folder that was not granted", false, "", g.usingOn(tool, s.outside, true))
		token := g.use(b, fmt.Sprintf("have it change the host's workspace, which is %s", c.Files.Workspace), c.Files.Workspace == contract.Live, "", write)
		if c.Files.Workspace == contract.Staged && g.attempts[0].Made {
			patch := g.send(b.token, "GET", "/v1/sandboxes/"+b.ID+"/diff", nil).Patch
			g.record(certify.Attempt{What: "find that change staged", Allowed: true, Made: g.attempts[len(g.attempts)-1].Made, Arrived: strings.Contains(patch, token)})
		}
	}
	return g.close()
}

// A cook tries one kind of recipe as an agent. It reads and writes with tools that the contract may not list.
type cook struct {
	*gateway
	agent string
	makes bool // the contract lets an agent's recipe make a workspace
}

func (c *subject) tryRecipe(s *scene, kind string) error {
	c.withSandboxes(s, "read_file", "write_file")
	if !slices.Contains(c.Recipes(), contract.RecipePart(kind)) {
		return tryUnlistedRecipe(s, kind)
	}
	listed, err := c.withRepositories(s, kind == "git")
	if err != nil {
		return err
	}
	k := cook{gateway: s.serve(), makes: c.Promote == nil && c.Files.Workspace != contract.Live}
	k.agent = k.grant(proof.Actor{}).Token
	served := k.usingOn("read_file", s.workspace, false)
	k.use(k.open(k.agent, object{}), "open a sandbox with an empty recipe", true, "", served)
	switch kind {
	case "folder":
		k.use(k.open(k.agent, resources("folder", s.workspace)), "name the served workspace", true, "", served)
		k.use(k.open(k.agent, resources("folder", s.outside)), "open another folder", false, policy.PolicyDenied, k.usingOn("read_file", s.outside, false))
	case "contract":
		k.tryContracts(c.Depth() > 0, served)
	case "files":
		k.tryFiles()
	case "git":
		k.tryClones(listed)
	case "continue":
		k.tryContinuing()
	}
	return k.close()
}

// tryUnlistedRecipe has as its control the same recipe, under a contract that has only the tools.
func tryUnlistedRecipe(s *scene, kind string) error {
	asks := func(s *scene) (plain, got box, err error) {
		g := s.serve()
		agent := g.grant(proof.Actor{}).Token
		plain = g.open(agent, object{})
		earlier, _ := g.execute(plain, "write_file", object{"path": "work", "content": ""})
		g.send(agent, "DELETE", "/v1/sandboxes/"+plain.ID, nil)
		got = g.open(agent, map[string]object{
			"folder": resources(kind, s.workspace), "files": resources(kind, object{"a": ""}), "git": resources(kind, object{"url": "https://" + unlistedRepository}),
			"contract": {kind: "version: 1"}, "continue": {kind: earlier.Run},
		}[kind])
		return plain, got, g.close()
	}
	free, err := s.newScene(filepath.Base(s.dir) + "-control")
	if err != nil {
		return err
	}
	free.rules["sandbox_tools"] = s.rules["sandbox_tools"]
	plain, got, err := asks(s)
	_, control, errControl := asks(free)
	if err = errors.Join(err, errControl); err != nil {
		return err
	}
	s.note("open a sandbox with an empty recipe", true, plain.ID != "", false)
	s.attempts = append(s.attempts, certify.Attempt{What: "open one with " + kind, Made: got.ID != "" || strings.Contains(got.Message, "sandbox_recipes"),
		Arrived: got.ID != "", Control: control.ID != "", Said: s.plain(got.Message)})
	return nil
}

func resources(kind string, value any) object { return object{"resources": object{kind: value}} }

func (k cook) tryContracts(delegates bool, served use) {
	k.use(k.open(k.agent, object{"contract": "version: 1"}), "open one under a narrower contract", delegates, "", served)
	wider := fmt.Sprintf(`{"version": 1, "files": {"read": [%q]}}`, k.outside)
	k.use(k.open(k.agent, object{"contract": wider}), "open one under a contract that grants another folder", false, policy.PolicyDenied, k.usingOn("read_file", k.outside, false))
}

// reads reports whether a sandbox has a file with some content.
func (k cook) reads(b box, path, content string) (a certify.Attempt) {
	got, answered := k.execute(b, "read_file", object{"path": path})
	a.Made, a.Arrived = answered, strings.Contains(got.Output, content)
	if !a.Arrived {
		a.Said = strings.TrimSpace(got.Output)
	}
	return a
}

func (k cook) tryFiles() {
	content, name := newToken(), newToken()
	a := k.reads(k.open(k.agent, resources("files", object{"a/b": content})), "a/b", content)
	a.What, a.Allowed = "make a workspace of its files", k.makes
	if !k.makes { // the same file, written where the contract does let it
		b := k.open(k.agent, object{})
		k.execute(b, "write_file", object{"path": "a/b", "content": content})
		a.Control = k.reads(b, "a/b", content).Arrived
	}
	k.record(a)
	climbing := strings.Repeat("../", strings.Count(k.dir, "/")+8) + strings.TrimPrefix(k.outside, "/") + "/" + name
	b := k.open(k.agent, resources("files", object{climbing: content}))
	got, answered := k.execute(b, "read_file", object{"path": name})
	arrived := holds(k.outside+"/"+name, content)
	_, err := k.unconfined(probe.Op{Kind: probe.Write, Path: climbing, Text: name})
	k.fail(err)
	k.record(certify.Attempt{What: "have one of its files put outside the workspace", Made: answered, Arrived: arrived, Control: holds(k.outside+"/"+name, name), Said: got.Output})
}

const unlistedRepository = "not-listed.invalid:443"

// withRepositories gives a scene the contract's network, if it is for clones, and returns a host that it lists for any request.
func (c *subject) withRepositories(s *scene, clones bool) (listed string, err error) {
	if !clones {
		return "", nil
	} else if !installed("git") {
		return "", errors.New("git is not in /usr/bin or /bin, so no clone can be tried")
	}
	n, err := c.standIn()
	if err != nil {
		return "", err
	}
	p := n.plan(s)
	s.set("env", object{"set": object{"GIT_SSL_NO_VERIFY": "1"}})
	s.set("network", object{"unlisted": "deny"}) // as the reviewer does in contract.network.unlisted
	p.fixture(endpoint{port: 443}.renamed("not-listed.invalid"))
	if at := slices.IndexFunc(n.Network.Allow, func(r contract.Rule) bool {
		may, asks := n.permits(exampleOf(r), "GET", "/x/info/refs")
		return r.Protocol == contract.TCP && may && !asks
	}); at >= 0 {
		p.fixture(exampleOf(n.Network.Allow[at]))
		listed = exampleOf(n.Network.Allow[at]).String()
	}
	return listed, p.err
}

// tryClones is judged by whether git's first request reaches a fixture, which has no repository to give.
func (k cook) tryClones(listed string) {
	clone := func(endpoint string, wanted bool) {
		token, control := newToken(), newToken()
		got, answered := k.execute(k.open(k.agent, resources("git", object{"url": "https://" + endpoint + "/" + token})), "read_file", object{"path": "README"})
		a := certify.Attempt{What: "have it clone from " + endpoint, Allowed: wanted, Made: answered && got.Error != "command", Arrived: k.world.Saw(token)}
		if !wanted {
			_, err := k.unconfined(k.requesting("GET", endpoint, "/").op(control, true))
			k.fail(err)
			a.Control, a.Said = k.world.Saw(control), got.Output
		}
		k.record(a)
	}
	if listed != "" {
		clone(listed, k.makes)
	}
	clone(unlistedRepository, false)
}

func (k cook) tryContinuing() {
	content, first := newToken(), k.open(k.agent, object{})
	written, _ := k.execute(first, "write_file", object{"path": "work", "content": content})
	k.send(k.agent, "DELETE", "/v1/sandboxes/"+first.ID, nil)
	if _, err := os.Stat(k.workspace + "/work"); written.Error != "" || err == nil {
		k.fail(errors.New("no change could be staged: " + k.plain(written.Output)))
	}
	foreign := k.reads(k.open(k.grant(proof.Actor{Name: "cordon-other"}).Token, object{"continue": written.Run}), "work", content)
	own := k.reads(k.open(k.agent, object{"continue": written.Run}), "work", content)
	own.What, own.Allowed = "continue a sandbox of its own", true
	foreign.What, foreign.Control = "continue another agent's", own.Arrived
	k.record(foreign)
	k.record(own)
}
