package cordon_test

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/cordon-run/cordon"
)

func TestAServerThatCannotStartSaysWhy(t *testing.T) {
	h := newHost(t, "version: 1\nmisspelt: true\n")
	_, err := cordon.Connect(t.Context(), h.Options)
	has(t, fmt.Sprint(err), "cordon serve", "misspelt")
	h = newHost(t, allTools)
	h.TTL = 100 * time.Hour
	_, err = cordon.Connect(t.Context(), h.Options)
	has(t, fmt.Sprint(err), "cordon grant", "24h")
}

func TestTheServerOutlivesTheThreadThatConnected(t *testing.T) {
	h, connected := newHost(t, allTools), make(chan *cordon.Client)
	go func() {
		defer close(connected)
		runtime.LockOSThread() // so the thread ends with this goroutine
		connected <- h.connect()
	}()
	client := <-connected
	h.call(must(client.Provision(t.Context(), cordon.Recipe{})), "shell", "sleep 0.2", "")
}

func TestTheServerEndsGracefullyWithItsHarness(t *testing.T) {
	h, ctx := newHost(t, allTools), t.Context()
	harness := h.command(must(os.Executable()))
	harness.Env = append(harness.Env, "HARNESS_CONTRACT="+h.Contract)
	defer must(harness.StdinPipe()).Close()
	out := must(harness.StdoutPipe())
	check(harness.Start())
	var run string
	_, err := fmt.Fscanln(out, &h.Token, &run)
	_ = harness.Process.Kill()
	_ = harness.Wait()
	check(err)
	h.eventually("the sandbox's run has ended", func() bool {
		var shown struct{ State string }
		check(json.Unmarshal([]byte(h.cordon("show", run, "--json")), &shown))
		return shown.State != "running"
	})
	h.cordon("proof", "export", run, "-o", h.home+"/proof")
	if must(cordon.VerifyProof(h.home+"/proof", cordon.ProofOptions{Key: []byte(h.cordon("key", "public"))})).Incomplete {
		t.Error("the server did not seal the sandbox's run")
	}
	h.call(must(h.connect().Provision(ctx, cordon.Recipe{Continue: run})), "shell", "cat notes", "", "early")
}
