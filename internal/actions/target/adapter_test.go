package target

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

type child struct {
	io.Reader
	io.Writer
	cmd    *exec.Cmd
	stderr bytes.Buffer
}

func (c *child) Close() error { return c.cmd.Process.Kill() }
func (c *child) Why() string  { return fmt.Sprint(c.cmd.Wait(), ": ", c.stderr.String()) }

func python(t *testing.T, source string) Target {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip(err)
	}
	return open(t, contract.Target{Kind: contract.AdapterTarget, Command: []string{"python3"}}, Options{Start: func(ctx context.Context) (Process, error) {
		c := &child{cmd: exec.CommandContext(ctx, "python3", "-c", source)}
		c.Reader, _ = c.cmd.StdoutPipe()
		c.Writer, _ = c.cmd.StdinPipe()
		c.cmd.Stderr = &c.stderr
		return c, c.cmd.Start()
	}})
}

func TestTheDocumentedAdapter(t *testing.T) {
	doc, err := os.ReadFile("../../../docs/adapters.md")
	same(t, err, nil)
	_, source, _ := strings.Cut(string(doc), "```python\n")
	source, _, _ = strings.Cut(source, "```")
	target, ctx := python(t, source), t.Context()
	tenants := target.(Tenants)
	has := func() bool {
		found, err := tenants.Has(ctx, "acme")
		same(t, err, nil)
		return found
	}
	state := func(args string) string { return string(answer(t, target, call("state", args)).Value) }
	tools, err := target.Tools(ctx, time.Now())
	same(t, fmt.Sprint(err, len(tools), tools["credit"].Description), "<nil> 2Add cents to an account.")
	same(t, has(), false)
	same(t, tenants.Create(ctx, "acme", []byte("{\"a\":\n{\"cents\":1}}")), nil)
	same(t, has(), true)
	var all sync.WaitGroup
	for range 32 {
		all.Go(func() {
			_, err := target.Call(ctx, call("credit", `{"cents":2,"id":"a"}`))
			same(t, err, nil)
		})
	}
	all.Wait()
	_ = failure(t, target, paused(call("credit", `{"cents":2,"id":"a"}`)), true)
	same(t, answer(t, target, call("credit", `{"cents":2,"id":"b"}`)).Refused, true)
	same(t, state(`{"id":"a"}`), `{"cents": 65}`)
	same(t, state(`{"id":"b"}`), `null`)
	same(t, tenants.Reset(ctx, "acme", nil), nil)
	same(t, state(`{}`), `{}`)
	same(t, tenants.Delete(ctx, "acme"), nil)
	same(t, has(), false)

	same(t, tenants.Create(ctx, "acme", []byte(`{"a":{"cents":1}}`)), nil)
	same(t, tenants.LinkNumber(), 1)
	crash := failure(t, target, call("credit", `{"cents":"x","id":"a"}`), false)
	same(t, strings.Contains(crash.Error(), "TypeError"), true)
	same(t, tenants.LinkNumber(), 2)
	same(t, has(), false)
	same(t, tenants.LinkNumber(), 2)
}

func TestCrashLoopBacksOff(t *testing.T) {
	target := python(t, `raise SystemExit("no licence")`)
	for range 10 {
		err := failure(t, target, call("credit", `{}`), true)
		same(t, strings.Contains(err.Error(), "no licence"), true)
		if strings.Contains(err.Error(), "keeps failing") {
			return
		}
	}
	t.Error("it was started again every time")
}
