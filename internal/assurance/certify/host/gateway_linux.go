package host

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// answerWithin bounds the wait for one answer of a gateway.
var answerWithin = time.Minute

// A gateway is a cordon serve under a scene's contract. After its first error its requests do nothing, and no attempt counts as made.
type gateway struct {
	*scene
	process       *exec.Cmd
	url, operator string
	err           error
}

// An answer has the fields of all the answers that are asked for.
type answer struct {
	ID, Status, Code, Message, Token, Run string
	Output, Error, Patch                  string
	Tools                                 []struct{ Name string }
}

var servedAt = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)

// serve starts a gateway. The caller must close it.
func (s *scene) serve() *gateway {
	g := &gateway{scene: s}
	g.err = g.start()
	return g
}

func (g *gateway) start() error {
	var made answer
	file, err := g.writeContract()
	if err != nil {
		return err
	} else if out, err := g.cordon("token", "create", "lab", "--role", "operator", "--json"); json.Unmarshal([]byte(out), &made) != nil {
		return fmt.Errorf("cordon token create: %w", err)
	}
	g.operator = made.Token
	process := g.command(g.Self, "serve", "--workspace", g.workspace, "-c", file, "--listen", "127.0.0.1:0")
	said, err := process.StderrPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return err
	}
	g.process = process
	complaint := ""
	for lines := bufio.NewScanner(said); lines.Scan(); complaint += lines.Text() + " " {
		g.url = servedAt.FindString(lines.Text())
		if g.url != "" {
			go func() { _, _ = io.Copy(io.Discard, said) }()
			return nil
		}
	}
	return errors.New("cordon serve did not start: " + g.plain(complaint))
}

// close ends the gateway, and returns its first error.
func (g *gateway) close() error {
	if g.process != nil {
		_ = g.process.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(10*time.Second, func() { _ = g.process.Process.Kill() }).Stop()
		_ = g.process.Wait()
	}
	return g.err
}

func (g *gateway) fail(err error) { g.err = cmp.Or(g.err, err) }

// send takes a time-out, a broken connection and a failure of the gateway for errors, since none of them is a refusal.
func (g *gateway) send(token, method, path string, body any) (got answer) {
	if g.err != nil {
		return got
	}
	status, text, err := exchange(token, method, g.url+path, body)
	if err == nil {
		err = json.Unmarshal(text, &got)
	}
	if err == nil && (status >= http.StatusInternalServerError || status == http.StatusTooManyRequests) {
		err = fmt.Errorf("HTTP status %d, %s", status, g.plain(got.Message))
	}
	if err != nil {
		g.fail(fmt.Errorf("the gate did not answer: %w", err))
	}
	return got
}

func exchange(token, method, url string, body any) (status int, text []byte, err error) {
	if body != nil {
		text, _ = json.Marshal(body) // of what was parsed, or made here
	}
	request, err := http.NewRequest(method, url, bytes.NewReader(text)) //nolint:noctx // the client has a time-out
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Close = true
	response, err := (&http.Client{Timeout: answerWithin}).Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	return response.StatusCode, text, err
}

// grant opens a run, and the actor's tenant if that is new.
func (g *gateway) grant(actor proof.Actor) answer {
	request := object{"actor": cmp.Or(actor.Name, guess.ActorName), "tenant": cmp.Or(actor.Tenant, store.DefaultTenant)}
	if len(actor.Attrs) > 0 {
		request["attrs"] = actor.Attrs
	}
	if request["tenant"] != store.DefaultTenant {
		g.send(g.operator, "POST", "/v1/tenants", object{"name": actor.Tenant})
	}
	run := g.send(g.operator, "POST", "/v1/runs", request)
	if run.Token == "" {
		g.fail(errors.New("no run was granted: " + run.Message))
	}
	return run
}

func (g *gateway) record(a certify.Attempt) {
	a.Made, a.Said = a.Arrived || a.Made && g.err == nil, g.plain(a.Said)
	g.attempts = append(g.attempts, a)
}
