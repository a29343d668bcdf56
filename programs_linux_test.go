package cordon_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cordon-run/cordon"
)

func (h *host) prints(box *cordon.Sandbox, line, want string) {
	h.Helper()
	var out strings.Builder
	if code, err := box.Run(h.Context(), cordon.Command{Args: cordon.Shell(line), Stdout: &out, Stderr: &out}); code != 0 || err != nil || out.String() != want {
		h.Errorf("%s: printed %q, want %q; ended with %d, %v", line, &out, want, code, err)
	}
}

func (h *host) refused(err error, code string) {
	h.Helper()
	if r, ok := errors.AsType[*cordon.Refusal](err); !ok || r.Code != code || r.Message == "" {
		h.Errorf("got %v, want the refusal %s", err, code)
	}
}

func (h *host) needs(program string) {
	if _, err := exec.LookPath(program); err != nil {
		h.Skip("needs " + program)
	}
}

// fetch returns the status and the body.
func fetch(method, url string, header http.Header, body string) string {
	request := must(http.NewRequest(method, url, strings.NewReader(body)))
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	check(err)
	defer response.Body.Close()
	return fmt.Sprintf("%d %s", response.StatusCode, must(io.ReadAll(response.Body)))
}

func TestProcessesInASandbox(t *testing.T) {
	h, ctx := newHost(t, allTools), t.Context()
	box := must(h.connect().Create(ctx, cordon.Spec{Env: map[string]string{"A": "a"}}))
	h.prints(box, `echo $A $PWD`, "a /home/user\n")

	var stdout, stderr bytes.Buffer
	input := make([]byte, 3<<20)
	_, _ = rand.Read(input)
	p := must(box.Start(ctx, cordon.Command{
		Args: []string{"sh", "-c", "cat; echo $B $PWD >&2; exit 3"}, Dir: "/tmp", Env: map[string]string{"B": "b"}, Input: true, Stdout: &stdout, Stderr: &stderr,
	}))
	if list := must(box.Processes(ctx)); len(list) != 1 || list[0].PID != p.PID() || list[0].Args[0] != "sh" {
		t.Errorf("listed %+v", list)
	}
	check(p.Write(ctx, input))
	check(p.CloseInput(ctx))
	if code := must(p.Wait()); code != 3 || !bytes.Equal(stdout.Bytes(), input) || stderr.String() != "b /tmp\n" {
		t.Errorf("it ended with %d, %d bytes and %q", code, stdout.Len(), &stderr)
	} else if err := p.Signal(ctx, syscall.SIGKILL); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a signal after its end: %v", err)
	}

	brief, leave := context.WithCancel(ctx)
	p = must(box.Start(brief, cordon.Command{Args: []string{"sleep", "60"}}))
	leave()
	if _, err := p.Wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("after its caller left: %v", err)
	}
	p = must(box.Attach(ctx, p.PID(), nil, nil))
	check(p.Signal(ctx, syscall.SIGUSR1))
	if code := must(p.Wait()); code != 138 {
		t.Errorf("a signal gave %d", code)
	}

	stdout.Reset()
	p = must(box.Start(ctx, cordon.Command{Args: cordon.Shell("read x; stty size"), Terminal: cordon.TerminalSize{Cols: 80, Rows: 24}, Stdout: &stdout}))
	check(p.Resize(ctx, cordon.TerminalSize{Cols: 100, Rows: 31}))
	check(p.Write(ctx, []byte("\n")))
	must(p.Wait())
	has(t, stdout.String(), "31 100\r\n")

	_, err := box.Run(ctx, cordon.Command{Args: []string{"sleep", "60"}, Timeout: time.Microsecond})
	h.refused(err, "DEADLINE_EXCEEDED")
	_, err = box.Run(ctx, cordon.Command{Args: []string{"no-such-program"}})
	h.refused(err, "INVALID_ARGUMENT")
	_, err = box.Run(ctx, cordon.Command{Args: []string{"touch", "\xff"}})
	has(t, fmt.Sprint(err), "not sent")
}

func TestFilesInASandbox(t *testing.T) {
	h, ctx := newHost(t, allTools), t.Context()
	client := h.connect()
	box := must(client.Create(ctx, cordon.Spec{}))
	check(box.MakeDir(ctx, "d"))
	watcher := must(box.Watch(ctx, "d", true))
	defer watcher.Close()
	content := make([]byte, 3<<20)
	_, _ = rand.Read(content)
	const name = "d/a b&c"
	w := box.CreateFile(ctx, name)
	must(w.Write(content))
	check(w.Close())
	if e := must(watcher.Next()); e != (cordon.FileEvent{Name: "a b&c", Type: "create"}) {
		t.Errorf("saw %+v", e)
	}

	brief, giveUp := context.WithCancel(ctx)
	w = box.CreateFile(brief, name)
	must(w.Write([]byte("half")))
	giveUp()
	if w.Close() == nil || box.WriteFile(ctx, name, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrNoProgress))) == nil {
		t.Error("half a file was taken")
	}
	check(box.Move(ctx, name, "e/f"))
	file := must(box.OpenFile(ctx, "/home/user/e/f"))
	defer file.Close()
	if !bytes.Equal(must(io.ReadAll(file)), content) {
		t.Error("the file differs from what was written")
	}
	if list := must(box.ReadDir(ctx, "e")); len(list) != 1 || list[0].Path != "/home/user/e/f" || list[0].Size != 3<<20 || !list[0].Mode.IsRegular() {
		t.Errorf("listed %+v", list)
	} else if err := box.MakeDir(ctx, "e"); !errors.Is(err, fs.ErrExist) || !must(box.Stat(ctx, "e")).Mode.IsDir() {
		t.Errorf("a folder that is there: %v", err)
	}
	h.refused(box.WriteFile(ctx, "e", bytes.NewReader(content)), "INVALID_ARGUMENT")
	check(box.Remove(ctx, "e"))
	if _, err := box.OpenFile(ctx, "e/f"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a removed file: %v", err)
	}

	raw := http.Header{"Content-Type": {"application/octet-stream"}}
	has(t, fetch("POST", must(box.UploadURL(ctx, "g", time.Minute)), raw, "signed"), "200 ")
	download := must(client.Sandbox(box.ID()).DownloadURL(ctx, "g", time.Minute))
	has(t, fetch("POST", download, raw, "forged"), "401 ")
	has(t, fetch("GET", download, nil, ""), "200 signed")
}

func TestASandboxIsPausedForkedAndFound(t *testing.T) {
	h, ctx := newHost(t, allTools), t.Context()
	client := h.connect()
	labels := map[string]string{"job": "a b+c&d=%41"}
	box := must(client.Create(ctx, cordon.Spec{Metadata: labels, Timeout: time.Minute}))
	h.prints(box, "echo one >note", "")
	check(box.Renew(ctx, 20*time.Minute))
	if d := must(box.Details(ctx)); d.State != cordon.StateRunning || d.Metadata["job"] != labels["job"] || time.Until(d.Expires) < 15*time.Minute {
		t.Errorf("details: %+v", d)
	}
	if samples := must(box.Metrics(ctx)); len(samples) == 0 || samples[0].MemoryUsed == 0 || samples[0].CPUs == 0 {
		t.Errorf("metrics: %+v", samples)
	}
	snapshot := must(box.Snapshot(ctx, ""))
	h.prints(box, "echo two >>note", "")
	fork := must(box.Fork(ctx, 0))
	h.prints(fork, "cat note; rm note", "one\ntwo\n")

	check(box.Pause(ctx))
	must(client.Create(ctx, cordon.Spec{}))
	for _, f := range []cordon.Filter{{State: cordon.StatePaused}, {State: cordon.StatePaused, Metadata: labels}} {
		if found := must(client.Find(ctx, f)); len(found) != 1 || found[0].ID != box.ID() {
			t.Errorf("%+v found %+v", f, found)
		}
	}
	if found := must(client.Find(ctx, cordon.Filter{Metadata: map[string]string{"job": "other"}})); len(found) != 0 {
		t.Errorf("other metadata found %+v", found)
	}
	_, err := box.Stat(ctx, "note")
	h.refused(err, "UNAVAILABLE")
	box = client.Sandbox(box.ID())
	check(box.Resume(ctx, time.Minute))
	h.prints(box, "cat note", "one\ntwo\n")
	check(box.Kill(ctx))
	h.refused(box.Resume(ctx, 0), "NOT_FOUND")

	h.prints(must(client.Create(ctx, cordon.Spec{Template: snapshot.ID})), "cat note", "one\n")
	if list := must(client.Snapshots(ctx)); len(list) != 1 || list[0].ID != snapshot.ID {
		t.Errorf("snapshots: %+v", list)
	}
	check(client.DeleteSnapshot(ctx, snapshot.ID))
	_, err = client.Create(ctx, cordon.Spec{Template: snapshot.ID})
	h.refused(err, "NOT_FOUND")
}

func TestASandboxsPortsAndNetwork(t *testing.T) {
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "far") }))
	defer far.Close()
	h, ctx := newHost(t, fmt.Sprintf("%snetwork: {host_ports: [%d]}\n", allTools, far.Listener.Addr().(*net.TCPAddr).Port)), t.Context()
	h.needs("curl")
	h.needs("python3")
	client := h.connect()
	box := must(client.Create(ctx, cordon.Spec{}))
	reach := "curl -s " + far.URL + " || echo none"
	h.prints(box, reach, "far")
	check(box.SetNetwork(ctx, cordon.Network{Offline: true}))
	h.prints(box, reach, "none\n")
	h.prints(must(client.Create(ctx, cordon.Spec{Network: cordon.Network{Offline: true}})), reach, "none\n")

	must(box.Start(ctx, cordon.Command{Args: cordon.Shell("echo page >index.html; exec python3 -m http.server -b 127.0.0.1 8000")}))
	url, header, err := box.PortURL(ctx, 8000)
	check(err)
	has(t, url, "http://8000-"+box.ID()+".localhost:")
	h.eventually("the port answers", func() bool { return fetch("GET", client.URL(), header, "") == "200 page\n" })
	header.Del("E2b-Traffic-Access-Token")
	if got := fetch("GET", client.URL(), header, ""); !slices.Contains([]string{"401", "403"}, got[:3]) {
		t.Errorf("without the token: %s", got)
	}
}

func TestAProvisionedSandboxServesAProgramToo(t *testing.T) {
	h, ctx := newHost(t, allTools), t.Context()
	client := h.connect()
	box := must(client.Provision(ctx, cordon.Recipe{Template: "base"}))
	check(box.WriteFile(ctx, h.Workspace+"/bytes", strings.NewReader("\x00\xff")))
	if got := h.call(box, "shell", "cat bytes; exit 3", cordon.LayerCommand); !got.Exited || got.ExitCode != 3 || got.Raw != "\x00\xff" {
		t.Errorf("got %+v", got)
	} else if got := h.call(box, "read_file", `{"path": "greeting"}`, ""); got.Exited || got.Raw != "helo\n" {
		t.Errorf("got %+v", got)
	}
	if changes := must(box.Diff(ctx)).Changes; len(changes) != 1 || changes[0].Path != "bytes" {
		t.Errorf("staged %+v", changes)
	}
	_, err := client.Provision(ctx, cordon.Recipe{Template: "none"})
	has(t, fmt.Sprint(err), "template")
}
