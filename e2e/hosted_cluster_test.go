//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/runs/disks/buckettest"
)

func (u *user) withBucket() *buckettest.Server {
	bucket := buckettest.Start(u.T)
	for name, value := range bucket.Env {
		u.setenv(name, value)
	}
	return bucket
}

func TestAnyGatewayTakesASandboxsRequests(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	a, b := u.serving(shellOnly, "--max-sandboxes", "2"), u.serving(shellOnly, "--max-sandboxes", "1")
	s := u.client(a).create(nil)
	s.via(b).shell("echo 1 >file; "+sleeper, "")
	if status, text := s.via(b).file("file"); status != 200 || text != "1\n" {
		t.Errorf("%d %s", status, text)
	}
	for _, g := range []*gateway{a, b} { // the run's own sandbox is the same at both
		response, text := s.via(g).send("POST /mcp", []byte(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"shell","arguments":{"command":"echo x >>~/n; wc -l <~/n"}}}`),
			"Authorization", "Bearer "+s.key)
		if want := map[*gateway]string{a: `"text":"1\n"`, b: `"text":"2\n"`}[g]; !strings.Contains(text, want) {
			t.Errorf("%d %s", response.StatusCode, text)
		}
	}
	passedOn := s.create(nil)
	passedOn.shell(sleeper, "")
	s.gets(429, "POST /v2/sandboxes", nil, "limit")

	s.gets(204, "DELETE /sandboxes/ID", nil)
	b.end(syscall.SIGTERM)
	passedOn.shell("test -s /tmp/pid", "")
}

func TestSandboxesMoveBetweenMachines(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("git")
	u.onPostgres()
	bucket := u.withBucket()
	u.ok("git init -q; echo base >tracked; git add tracked; git commit -qm base")
	a, b := u.machine("a").serving(shellOnly), u.machine("b").serving(shellOnly)
	bare := u.client(a).create(nil)
	staged, made := bare, bare
	staged.ID = between(bare.gets(201, "POST /v1/sandboxes", nil), `"id":"`, `"`)
	made.ID = between(bare.gets(201, "POST /v1/sandboxes", fields{"resources": fields{"files": fields{"tracked": "base\n"}}}), `"id":"`, `"`)
	all := []hosted{bare, staged, made}
	for _, s := range all {
		s.via(b).shell("echo private-words >~/home; echo work >>tracked", "")
	}
	staged.shell("git commit -qam work", "")

	// Calls go on at the other gateway while the first is drained, and none runs twice.
	var calls sync.WaitGroup
	done, counted := make(chan struct{}), 0
	calls.Go(func() {
		for stop := false; !stop; {
			select {
			case <-done:
				stop = true
			default:
			}
			if status, text := bare.via(b).try("POST /v1/sandboxes/ID/execute", fields{"name": "shell", "input": "echo >>count"}); status == 200 && strings.Contains(text, `"exit_code":0`) {
				counted++
			}
		}
	})
	if status := a.end(syscall.SIGTERM); status != 0 {
		t.Errorf("it ended with %d", status)
	}
	close(done)
	calls.Wait()
	u.ok("chmod -R u+rwx ~/state-a; rm -rf ~/state-a")
	for i := range all {
		all[i] = all[i].via(b)
		all[i].shell("cat ~/home; tail -1 tracked", "private-words\nwork")
	}
	bare, staged, made = all[0], all[1], all[2]
	bare.shell("wc -l <count", fmt.Sprint(counted))
	made.gets(200, "GET /v1/sandboxes/ID/diff", nil, ` base\n+work\n`)
	u.machine("b").cordon("apply", between(staged.gets(200, "DELETE /v1/sandboxes/ID", nil), `"run":"`, `"`)).exits(0)
	u.sh("git log --format=%s; cat tracked").prints("work\nbase\nbase\nwork")

	bucket.Lock()
	for name, object := range bucket.Objects {
		if bytes.Contains(object, []byte("private-words")) {
			t.Errorf("%s is not sealed", name)
		}
	}
	bucket.Unlock()
	bucket.SetDown(true)
	bare.shell("echo late >file; "+sleeper, "")
	bare.gets(503, "POST /sandboxes/ID/pause", nil, "save")
	bare.gets(200, "GET /v1/sandboxes/ID", nil, "checkpoint_error")
	bare.shell("kill -0 $(cat /tmp/pid)", "")
	bucket.SetDown(false)
	bare.gets(204, "POST /sandboxes/ID/pause", nil)
	bucket.SetDown(true)
	bare.gets(503, "POST /v2/sandboxes/ID/connect", fields{"timeout": 0.001}, "restore")
	bare.gets(200, "GET /sandboxes/ID", nil, `"state":"paused"`)
	bucket.SetDown(false)
	bare.gets(201, "POST /v2/sandboxes/ID/connect", nil)
	bare.shell("cat file", "late")
	bare.gets(204, "DELETE /sandboxes/ID", nil)
	made.gets(204, "DELETE /sandboxes/ID", nil)
	u.eventually("an empty bucket", func() bool { return bucket.Size() == 0 })
}

func TestASandboxThatCannotBeSavedSaysSoAndStaysUsable(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.withBucket()
	s := u.client(u.serving(shellOnly, "--checkpoint-every", "100ms")).create(fields{"autoPause": true})
	s.shell("echo kept >file; n=$(printf %0200d 0); for i in $(seq 22); do mkdir $n; cd $n; done", "")
	u.eventually("the failure", func() bool { return strings.Contains(s.gets(200, "GET /v1/sandboxes/ID", nil), "over the limit") })
	s.fails("true", "sandbox", "no more checkpoints")
	s.gets(400, "POST /sandboxes/ID/fork", nil, "over the limit")
	s.gets(204, "POST /sandboxes/ID/timeout", fields{"timeout": 0})
	u.eventually("its pause", func() bool { return s.status().State == "paused" })
	s.gets(201, "POST /v2/sandboxes/ID/connect", nil)
	s.shell("rm -rf 000*; cat file", "kept")
	s.gets(204, "POST /sandboxes/ID/pause", nil)
}

func between(text, before, after string) string {
	_, text, _ = strings.Cut(text, before)
	text, _, _ = strings.Cut(text, after)
	return text
}

func TestALostGatewayLosesOnlyWhatCameAfterTheCheckpoint(t *testing.T) {
	t.Parallel()
	long(t)
	u := newUser(t)
	u.onPostgres()
	bucket := u.withBucket()
	a, b := u.machine("a").serving(shellOnly, "--checkpoint-every", "200ms"), u.machine("b").serving(shellOnly)
	s := u.client(a).create(nil)
	run := s.shell("echo saved >file", "").Run
	written, forked := time.Now(), s.fork().via(b)
	s = s.via(b)
	u.eventually("a checkpoint", func() bool {
		at, _ := time.Parse(time.RFC3339, s.status().Checkpoint)
		return at.After(written)
	})
	bucket.SetDown(true)
	s.shell("echo lost >>file", "")

	// It is cut off, and comes back after the other has taken over.
	must(t, a.Process.Signal(syscall.SIGSTOP))
	bucket.SetDown(false)
	u.eventually("its lease's end", func() bool { return s.status().Gateway == "" })
	if status, text := s.file("file"); status != 409 || !strings.Contains(text, "restored from its checkpoint") {
		t.Fatalf("%d %s", status, text)
	}
	s.shell("echo later >>file; cat file", "saved\nlater")
	forked.fails("true", "sandbox", "restored from its checkpoint")
	forked.shell("cat file", "saved")
	u.machine("b").cordon("show", run).says("REVOKED")
	must(t, a.Process.Signal(syscall.SIGCONT))
	u.eventually("the first to pass it on", func() bool { _, text := s.via(a).file("file"); return text == "saved\nlater\n" })
	s.gets(204, "POST /sandboxes/ID/pause", nil)
	s.via(a).gets(201, "POST /v2/sandboxes/ID/connect", nil)
	s.shell("cat file", "saved\nlater")
}

func TestWithoutABucketASandboxWaitsForItsMachine(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.onPostgres()
	a, b := u.machine("a").serving(shellOnly), u.machine("b").serving(shellOnly)
	s := u.client(a).create(nil).via(b)
	s.shell("echo kept >file", "")
	a.end(syscall.SIGTERM)
	if status, text := s.file("file"); status != 503 || !strings.Contains(text, "no gateway runs") {
		t.Errorf("%d %s", status, text)
	}
	u.machine("a").serving(shellOnly)
	s.shell("cat file", "kept")
}
