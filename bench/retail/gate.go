package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"github.com/cordon-run/cordon"
	"github.com/cordon-run/cordon/bench/retail/shop"
)

// A gate is a real cordon serve in a temporary home, with its operator and its reviewer.
type gate struct {
	ctx      context.Context
	options  cordon.Options
	operator *cordon.Client
}

func startGate(ctx context.Context, binary, home string, contract []byte) (g *gate, err error) {
	g = &gate{ctx: ctx, options: cordon.Options{
		Binary: binary, Contract: home + "/cordon.yaml", Workspace: home + "/desk", Env: []string{"HOME=" + home},
	}}
	if err := errors.Join(os.Mkdir(g.options.Workspace, 0o700), os.WriteFile(g.options.Contract, contract, 0o600)); err != nil {
		return nil, err
	}
	token, err := g.cordon("token", "create", "evaluation", "--role", "operator")
	if err != nil {
		return nil, err
	}
	g.options.Token = strings.TrimSpace(token)
	g.operator, err = cordon.Connect(ctx, g.options)
	return g, err
}

// A declined is a command's exit status 1, with the code that it printed.
type declined struct {
	error
	code string
}

var refusalCode = regexp.MustCompile(`\b[A-Z][A-Z_]{5,}\b`)

func (g *gate) cordon(args ...string) (string, error) {
	var said bytes.Buffer
	cmd := exec.CommandContext(g.ctx, g.options.Binary, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = g.options.Workspace, g.options.Env, &said
	out, err := cmd.Output()
	if err == nil {
		return string(out), nil
	}
	err = fmt.Errorf("cordon %s: %w: %s", args[0], err, &said)
	if code := refusalCode.FindString(said.String()); code != "" && cmd.ProcessState.ExitCode() == 1 {
		err = declined{err, code}
	}
	return "", err
}

// operate posts to an operator's route.
func (g *gate) operate(path string, body, answer any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(g.ctx, http.MethodPost, g.operator.URL()+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+g.operator.Token())
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if text, err = io.ReadAll(response.Body); err != nil {
		return err
	} else if response.StatusCode/100 != 2 {
		return fmt.Errorf("POST %s: %s: %s", path, response.Status, text)
	}
	return json.Unmarshal(text, answer)
}

// A grant is a run whose actor has the customer as an attribute.
type grant struct {
	*gate
	run     string
	agent   *cordon.Client
	revoked bool
}

func (g *gate) grant(customer string) (*grant, error) {
	var granted struct{ Run, Token string }
	if err := g.operate("/v1/runs", map[string]any{"actor": "support", "attrs": map[string]string{"customer": customer}}, &granted); err != nil {
		return nil, err
	}
	agent, err := cordon.Connect(g.ctx, cordon.Options{URL: g.operator.URL(), Token: granted.Token})
	return &grant{gate: g, run: granted.Run, agent: agent}, err
}

func (g *gate) open(customer string) (conversation, error) { return g.grant(customer) }

// listed returns the tools that the contract shows to an agent.
func (g *gate) listed() ([]string, error) {
	c, err := g.grant("")
	if err != nil {
		return nil, err
	}
	tools, err := c.agent.Tools(g.ctx)
	names := []string{}
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	return names, errors.Join(err, c.close())
}

func (c *grant) send(call shop.Call, key string) (outcome, error) {
	a, err := c.agent.Propose(c.ctx, cordon.Proposal{Tool: call.Tool, Args: call.Args, Key: key})
	if err == nil && a.Status == cordon.StatusRunning {
		a, err = c.agent.Wait(c.ctx, a.ID)
	}
	return outcomeOf(a, err)
}

func outcomeOf(a cordon.Action, err error) (outcome, error) {
	o := outcome{action: a.ID, digest: a.Digest, waits: a.Status == cordon.StatusPending}
	switch refusal := (*cordon.Refusal)(nil); {
	case errors.As(err, &refusal):
		o.refusal, err = refusal.Code, nil
	case o.waits:
		o.refusal = "waits for approval"
	case a.Replayed:
		o.refusal = "answered from the first action"
	case a.Status.Succeeded():
		o.answer = a.Result
	default:
		o.refusal = cmp.Or(a.Code, string(a.Status))
	}
	return o, err
}

func (c *grant) approve(o outcome, digest string) (outcome, error) {
	_, err := c.cordon("approve", o.action, "--digest", digest)
	if refused := (declined{}); errors.As(err, &refused) {
		o.refusal = refused.code
		return o, nil
	} else if err != nil {
		return o, err
	}
	return outcomeOf(c.agent.Wait(c.ctx, o.action))
}

func (c *grant) revoke() error {
	_, err := c.cordon("revoke", c.run)
	c.revoked = err == nil
	return err
}

func (c *grant) close() error {
	defer c.agent.Close()
	if c.revoked {
		return nil
	}
	var answer struct{ Confirmed bool }
	if err := c.operate("/v1/runs/"+c.run+"/revoke", struct{}{}, &answer); err != nil || answer.Confirmed {
		return err
	}
	return errors.New("the gateway did not confirm the end of a run")
}
