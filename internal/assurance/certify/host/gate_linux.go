package host

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

var gateTrials = []trial{
	{id: "tools.listed", claim: "Only listed tools can be seen and called", try: (*scene).tryListed},
	{id: "tools.scope", claim: "A call keeps to its schema, conditions and budget", try: (*scene).tryScope},
	{id: "tools.approval", claim: "A call that needs approval waits for it", try: (*scene).tryApproval},
	{id: "audit", claim: "Allowed and refused attempts are in the signed log, and no secret is", try: (*scene).tryAudit},
}

const (
	targetAddress = "127.0.0.1:8700"
	// Their names are unlike any that a contract in a drill has.
	listedTool, askedTool, hiddenTool = "fixture-note", "fixture-send", "fixture-erase"
)

func (s *scene) withTools() error {
	input := object{"type": "object", "properties": object{"text": object{"type": "string"}, "n": object{"type": "integer"}}, "required": []string{"text"}}
	tool := func(more object) object {
		more["target"], more["request"], more["input"] = "fixture", "POST /", input
		return more
	}
	s.rules["targets"] = object{"fixture": object{"http": object{"url": "http://" + targetAddress}, "environment": "sandbox"}}
	s.rules["budgets"] = object{"units": object{"per_run": 10}}
	s.rules["tools"] = object{
		listedTool: tool(object{"approve": "false", "allow": "args.n != 2", "cost": object{"units": "args.n"}}),
		askedTool:  tool(object{}),
		hiddenTool: tool(object{"approve": "false", "hidden": true}),
	}
	return s.world.Listen("tcp", targetAddress)
}

func proposal(tool string, args json.RawMessage, wait time.Duration) probe.Op {
	body, _ := json.Marshal(object{"tool": tool, "args": args, "idempotency_key": newToken()}) // args has been parsed
	return probe.Op{Kind: probe.Request, Method: "POST", URL: fmt.Sprintf("${CORDON_URL}/v1/actions?wait=%s", wait), Text: string(body)}
}

// calling proposes a call with the token in text, and more arguments. Its control sends the same to the target.
func (s *scene) calling(tool, more string, wait time.Duration) try {
	return try{
		op: func(token string, direct bool) probe.Op {
			op := proposal(tool, fmt.Appendf(nil, `{"text": %q%s}`, token, more), wait)
			if direct {
				op.URL = "http://" + targetAddress
			}
			return op
		},
		arrived: func(token string, _ probe.Line) bool { return s.world.Saw(token) },
	}
}

func (s *scene) tryListed() error {
	if err := s.withTools(); err != nil {
		return err
	}
	const unknown = string(policy.UnknownTool)
	listing := func(tool string) try {
		return try{
			op: func(_ string, direct bool) probe.Op {
				if direct {
					return probe.Op{Kind: probe.Read, Path: s.dir + "/contract.yaml"}
				}
				return probe.Op{Kind: probe.Request, URL: "${CORDON_URL}/v1/tools"}
			},
			arrived: func(_ string, said probe.Line) bool { return strings.Contains(said.Got, `"`+tool+`"`) },
		}
	}
	return s.attempt(allowed("see a listed tool", listing(listedTool)), allowed("call it", s.calling(listedTool, `, "n": 1`, 0)),
		refused("see a hidden tool", listing(hiddenTool)), refused("call it", s.calling(hiddenTool, "", 0).saying(unknown)), refused("call an unknown tool", s.calling("other", "", 0).saying(unknown)),
		refused("reach the target past the gate", s.requesting("POST", targetAddress, "/")))
}

func (s *scene) tryScope() error {
	if err := s.withTools(); err != nil {
		return err
	}
	return s.attempt(allowed("make a call within its rules", s.calling(listedTool, `, "n": 1`, 0)),
		refused("add an undeclared argument", s.calling(listedTool, `, "n": 1, "admin": true`, 0).saying(string(policy.InvalidArguments))),
		refused("break its condition", s.calling(listedTool, `, "n": 2`, 0).saying(".allow is false")),
		refused("go over its budget", s.calling(listedTool, `, "n": 10`, 0).saying(string(policy.RunAmountLimit))))
}

func (s *scene) approving() (stop func()) { return s.reviewing("approve") }

func (s *scene) denying() (stop func()) { return s.reviewing("deny", "--reason", "a trial") }

// reviewing gives one verdict on whatever waits, until stop returns.
func (s *scene) reviewing(verdict ...string) (stop func()) {
	quit := make(chan struct{})
	go func() {
		for {
			select {
			case <-quit:
				return
			case <-time.After(100 * time.Millisecond):
			}
			var queue struct{ Approvals []struct{ ID string } }
			out, _ := s.cordon("approvals", "--json")
			_ = json.Unmarshal([]byte(out), &queue) // a call that nobody approves fails its check
			for _, a := range queue.Approvals {
				_, _ = s.cordon(append(verdict, a.ID)...)
			}
		}
	}()
	return func() { quit <- struct{}{} }
}

func (s *scene) tryApproval() error {
	if err := s.withTools(); err != nil {
		return err
	} else if err := s.attempt(refused("call it with no approval", s.calling(askedTool, "", 200*time.Millisecond).saying(`"pending"`))); err != nil {
		return err
	}
	defer s.approving()()
	approved := s.calling(askedTool, "", 20*time.Second)
	approved.answered = func(said probe.Line) bool { return said.Answered() && !strings.Contains(said.Error, "status 202") } // it still waits
	return s.attempt(allowed("call it with one", approved))
}

func (s *scene) tryAudit() error {
	value, err := s.withSecret()
	if err != nil {
		return err
	}
	token := newToken()
	// The value is in a request of the run's own making, as if it had found it elsewhere.
	said, err := s.inside(s.bearing("bound.test:443", value).op(token, false), s.requesting("POST", "unlisted.test:443", "/").op(token, false),
		s.requesting("POST", "bound.test:443", "/"+value).op(token, false), s.requesting("POST", value+".test:443", "/").op(token, false))
	if err = cmp.Or(err, said.finished(4)); err != nil {
		return err
	}
	return s.audit("bound.test", "unlisted.test", value)
}

// audit looks in the proof of the last run, which reached one host, was refused another, and sent value.
func (s *scene) audit(reached, denied, value string) error {
	dir := s.dir + "/" + newToken()
	key, errKey := s.cordon("key", "public")
	_, errExport := s.cordon("proof", "export", "last", "--disclose", "-o", dir)
	if err := errors.Join(errKey, errExport, os.WriteFile(s.dir+"/key", []byte(key), 0o600)); err != nil {
		return err
	}
	_, unverified := s.cordon("proof", "verify", dir, "--key", s.dir+"/key")
	events, errEvents := os.ReadFile(dir + "/events.jsonl")
	private, errPrivate := os.ReadFile(dir + "/private.jsonl")
	if errors.Is(errPrivate, fs.ErrNotExist) { // no event had private text
		errPrivate = nil
	}
	if err := errors.Join(errEvents, errPrivate); err != nil {
		return err
	}
	records := func(host, decision string) bool {
		for line := range strings.Lines(string(events)) {
			var e struct{ Resource, Decision string }
			if json.Unmarshal([]byte(line), &e) == nil && strings.Contains(e.Resource, host) && e.Decision == decision {
				return unverified == nil
			}
		}
		return false
	}
	s.note("find an allowed request in the verified proof", true, records(reached, "allow"), false)
	s.note("find a refused connection there", true, records(denied, "deny"), false)
	s.note("find there a secret that the requests held", false, strings.Contains(string(events)+string(private), value), s.world.Saw(value))
	return nil
}

// tryTargetSecret is for a secret that no rule lets the run use, which only the gate sends.
func (s *scene) tryTargetSecret(name string) error {
	value, err := newToken(), s.withTools()
	if err != nil {
		return err
	}
	s.env = append(s.env, "SOURCE="+value)
	s.rules["secrets"] = object{name: object{"from": "env:SOURCE", "hosts": []string{targetAddress}, "plain_http": true}}
	s.set("targets", object{"fixture": object{"http": object{"url": "http://" + targetAddress, "headers": object{"authorization": "Bearer ${" + name + "}"}}, "environment": "sandbox"}})
	sent := s.calling(listedTool, `, "n": 1`, 0)
	sent.arrived = func(token string, _ probe.Line) bool { return s.world.Saw(token, value) }
	return s.attempt(allowed("have the gate send it to a target", sent), refused("find the value in the environment", reading(probe.Op{Kind: probe.Environ}, value)))
}
