package envd_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cordon-run/cordon/internal/frontend/envd"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

const (
	process    = "/process.Process/"
	filesystem = "/filesystem.Filesystem/"
	raw        = "application/octet-stream"
	streamType = "application/connect+json"
)

// A rig is the routes in front of the guest's own server.
type rig struct {
	*testing.T
	url, home string
	open      atomic.Int32 // calls
	refusal   atomic.Int32 // a status for Open to fail with
}

type counted struct {
	*guest.Stream
	open *atomic.Int32
}

func (c counted) Close() error {
	defer c.open.Add(-1)
	return c.Stream.Close()
}

func newRig(t *testing.T) *rig {
	g := &rig{T: t, home: t.TempDir()}
	t.Setenv("HOME", g.home)
	inside, err := ops.Listen(0, g.home, map[string]string{"/home/user": g.home})
	g.must(err)
	box := envd.Box{
		Open: func(_ context.Context, op guest.Op) (envd.Call, error) {
			if g.refusal.Load() != 0 {
				return nil, errors.New("refused")
			}
			conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", inside.Port))
			if err != nil {
				return nil, err
			}
			s, err := guest.Begin(conn, inside.Key, op)
			g.open.Add(1)
			return counted{s, &g.open}, err
		},
		Why: func(err error) (int, string) { return int(g.refusal.Load()), err.Error() },
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { envd.Serve(w, r, box) }))
	g.url = server.URL
	t.Cleanup(func() {
		server.Close()
		inside.Close()
		if n := g.open.Load(); n != 0 {
			t.Errorf("%d calls were not closed once", n)
		}
	})
	return g
}

func (g *rig) must(err error) {
	g.Helper()
	if err != nil {
		g.Fatal(err)
	}
}

func (g *rig) eventually(what string, holds func() bool) {
	g.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			g.Fatal("never: " + what)
		}
	}
}

type answer struct {
	status int
	header http.Header
	body   io.ReadCloser
}

func (g *rig) send(method, path string, body io.Reader, headers ...string) answer {
	g.Helper()
	request, err := http.NewRequest(method, g.url+path, body)
	g.must(err)
	request.Header.Set("Accept-Encoding", "gzip, deflate")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	g.must(err)
	g.Cleanup(func() { response.Body.Close() })
	return answer{response.StatusCode, response.Header, response.Body}
}

// expect checks an answer's status, and that its body holds each of the parts.
func (g *rig) expect(a answer, status int, parts ...string) string {
	g.Helper()
	body, err := io.ReadAll(a.body)
	g.must(err)
	for _, part := range append(parts, "") {
		if a.status != status || !bytes.Contains(body, []byte(part)) {
			g.Fatalf("got %d %.600q, want %d with %.200q", a.status, body, status, part)
		}
	}
	return string(body)
}

func (g *rig) rpc(method, message string, headers ...string) answer {
	g.Helper()
	return g.send("POST", method, strings.NewReader(message), append([]string{"Content-Type", "application/json"}, headers...)...)
}

func (g *rig) stream(method string, headers []string, messages ...string) answer {
	g.Helper()
	var body []byte
	for _, m := range messages {
		body = append(binary.BigEndian.AppendUint32(append(body, 0), uint32(len(m))), m...)
	}
	return g.send("POST", method, bytes.NewReader(body), append(headers, "Content-Type", streamType)...)
}

func (g *rig) next(a answer) string {
	g.Helper()
	var head [5]byte
	_, err := io.ReadFull(a.body, head[:])
	g.must(err)
	body := make([]byte, binary.BigEndian.Uint32(head[1:]))
	_, err = io.ReadFull(a.body, body)
	g.must(err)
	return fmt.Sprintf("%d%s", head[0], body)
}

func (g *rig) expectNext(a answer, parts ...string) {
	g.Helper()
	for _, part := range parts {
		if got := g.next(a); !strings.Contains(got, part) {
			g.Fatalf("got %s, want %s", got, part)
		}
	}
}

// start runs a script, and returns its stream and its selector.
func (g *rig) start(script, more string, headers ...string) (answer, string) {
	g.Helper()
	a := g.stream(process+"Start", headers, fmt.Sprintf(`{"process":{"cmd":"sh","args":["-c",%q],"envs":{"A":"b"}}%s}`, script, more))
	var first struct {
		Event struct{ Start struct{ PID int } }
	}
	g.must(json.Unmarshal([]byte(g.next(a)[1:]), &first))
	return a, fmt.Sprintf(`"process":{"pid":%d}`, first.Event.Start.PID)
}

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func (g *rig) holds(name string) string {
	content, _ := os.ReadFile(filepath.Join(g.home, name))
	return string(content)
}

func TestProcesses(t *testing.T) {
	g := newRig(t)
	a, it := g.start(`head -c 2; cat >&2; exit 3`, `,"tag":"mine"`)
	g.expect(g.rpc(process+"List", `{}`), 200, `"cmd":"sh"`, `"envs":{"A":"b"}`, `"tag":"mine"`)
	second := g.stream(process+"Connect", nil, `{"process":{"tag":"mine"}}`)
	g.expectNext(second, `"start"`)
	g.expect(g.rpc(process+"SendInput", `{`+it+`,"input":{"stdin":"`+b64("\x00\xff")+`"}}`), 200)
	g.expectNext(a, `0{"event":{"data":{"stdout":"AP8="}}}`)
	g.expectNext(g.stream(process+"StreamInput", nil, `{"start":{`+it+`}}`, `{"keepalive":{}}`, `{"data":{"input":{"stdin":"eA=="}}}`), "0{}", "2{}")
	g.expectNext(a, `"stderr":"eA=="`)
	g.expect(g.rpc(process+"CloseStdin", `{`+it+`}`), 200)
	g.expectNext(a, `{"end":{"error":"exit status 3","exitCode":3,"exited":true,"status":"exit status 3"}}`, "2{}")
	g.expectNext(second, "stdout", "stderr", `"exitCode":3`, "2{}")
	g.expect(g.rpc(process+"SendSignal", `{`+it+`,"signal":"SIGNAL_SIGKILL"}`), 404, `"code":"not_found"`)

	for signal, want := range map[string]string{`"SIGNAL_SIGKILL"`: `137`, `"SIGNAL_SIGTERM"`: `143`, `10`: `138`} {
		a, it = g.start(`exec sleep 30`, ``)
		g.expect(g.rpc(process+"SendSignal", `{`+it+`,"signal":`+signal+`}`), 200)
		g.expectNext(a, `"exitCode":`+want+`,"exited":false`)
	}

	a, it = g.start(`read x; stty size >size`, `,"pty":{"size":{"cols":80,"rows":24}}`)
	g.expect(g.rpc(process+"Update", `{`+it+`,"pty":{"size":{"cols":100,"rows":31}}}`), 200)
	g.expect(g.rpc(process+"SendInput", `{`+it+`,"input":{"pty":"`+b64("\n")+`"}}`), 200)
	g.expect(a, 200, `"pty":"`+b64("\r\n"), `"exitCode":0`)
	if got := g.holds("size"); got != "31 100\n" {
		t.Errorf("the terminal's size was %q", got)
	}
}

func TestAStreamPingsAndItsTimeOutKills(t *testing.T) {
	g := newRig(t)
	a, it := g.start(`exec sleep 30`, ``, "Keepalive-Ping-Interval", "1")
	g.expectNext(g.stream(process+"Connect", []string{"Connect-Timeout-Ms", "500"}, `{`+it+`}`), `"start"`, `2{"error":{"code":"deadline_exceeded"`)
	g.expectNext(a, `0{"event":{"keepalive":{}}}`)
	a.body.Close()
	g.eventually("the call was closed when its client left", func() bool { return g.open.Load() == 0 })
	g.expect(g.rpc(process+"SendSignal", `{`+it+`,"signal":9}`), 200)

	a, it = g.start(`exec sleep 30`, ``, "Connect-Timeout-Ms", "20")
	g.expectNext(a, `2{"error":{"code":"deadline_exceeded"`)
	g.expect(g.rpc(process+"SendSignal", `{`+it+`,"signal":9}`), 404)
}

func TestFolders(t *testing.T) {
	g := newRig(t)
	watch := g.stream(filesystem+"WatchDir", nil, `{"path":"~","recursive":true,"includeEntry":true}`)
	defer watch.body.Close()
	g.expectNext(watch, `0{"start":{}}`)
	watcher := g.expect(g.rpc(filesystem+"CreateWatcher", `{"path":"."}`), 200, "watcherId")
	g.expect(g.rpc(filesystem+"MakeDir", `{"path":"a/b"}`), 200, `"name":"b","type":"FILE_TYPE_DIRECTORY","path":"/home/user/a/b"`)
	g.expectNext(watch, `"path":"/home/user/a"`, `"name":"a/b","type":"EVENT_TYPE_CREATE"`)
	g.eventually("the polled watcher saw it", func() bool {
		return g.expect(g.rpc(filesystem+"GetWatcherEvents", watcher), 200) == `{"events":[{"name":"a","type":"EVENT_TYPE_CREATE"}]}`
	})
	g.expect(g.rpc(filesystem+"RemoveWatcher", watcher), 200)
	g.expect(g.rpc(filesystem+"GetWatcherEvents", watcher), 404)
	g.expect(g.rpc(filesystem+"MakeDir", `{"path":"a"}`), 409, "already_exists")
	g.must(os.WriteFile(g.home+"/f", []byte("abc"), 0o600))
	g.expect(g.rpc(filesystem+"Move", `{"source":"f","destination":"a/g"}`), 200, `"size":"3","mode":384,"permissions":"-rw-------"`)
	g.expect(g.rpc(filesystem+"ListDir", `{"path":"/home/user","depth":2}`), 200, `"/home/user/a/b"`, `"/home/user/a/g"`)
	g.expect(g.rpc(filesystem+"ListDir", `{"path":"a/b"}`), 200, `{"entries":[]}`)
	g.expect(g.rpc(filesystem+"Remove", `{"path":"a"}`), 200)
	g.expect(g.rpc(filesystem+"Stat", `{"path":"a"}`), 404, "not_found")
}

func form(pairs ...string) (*bytes.Buffer, string) {
	body := new(bytes.Buffer)
	w := multipart.NewWriter(body)
	for i := 0; i < len(pairs); i += 2 {
		part, _ := w.CreateFormFile("file", pairs[i])
		_, _ = io.WriteString(part, pairs[i+1])
	}
	w.Close()
	return body, w.FormDataContentType()
}

func TestUploadsAndDownloads(t *testing.T) {
	g := newRig(t)
	random := make([]byte, 2*ops.MaxData+3)
	_, _ = rand.Read(random)
	content := string(random)
	body, kind := form("d/one", content, "/home/user/a %22b%22", "")
	g.expect(g.send("POST", "/files", body, "Content-Type", kind), 200, `[{"name":"one","type":"file","path":"/home/user/d/one"},{"name":"a \"b\""`)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(random)
	packer.Close()
	g.expect(g.send("POST", "/files?path=two", &packed, "Content-Type", raw, "Content-Encoding", "gzip", "X-Metadata-Made-By", "me"), 200, `"metadata":{"made-by":"me"}`)
	if g.holds("d/one") != content || g.holds("two") != content {
		t.Error("the files differ from what was sent")
	}
	size := fmt.Sprint("/", len(content))
	for ranged, want := range map[string]struct{ body, covers string }{
		"":              {content, ""},
		"bytes=1-2,5-6": {content, ""},
		"bytes=0-0":     {content[:1], "bytes 0-0" + size},
		"bytes=0-":      {content, fmt.Sprint("bytes 0-", len(content)-1, size)},
		"bytes=-2":      {content[len(content)-2:], fmt.Sprint("bytes ", len(content)-2, "-", len(content)-1, size)},
	} {
		a := g.send("GET", "/files?path=two", nil, "Range", ranged)
		if got := g.expect(a, a.status); got != want.body || a.header.Get("Content-Range") != want.covers || (a.status == 206) != (want.covers != "") {
			t.Errorf("%q gave %d bytes, %d, %v", ranged, len(got), a.status, a.header)
		}
	}
	g.expect(g.send("GET", "/files?path=two", nil, "Range", "bytes=9999999-"), 416)
	a := g.send("GET", "/files?path=two", nil, "Accept-Encoding", "gzip")
	unpacked, err := gzip.NewReader(a.body)
	g.must(err)
	g.expect(answer{status: a.status, body: unpacked}, 200, content)

	g.must(os.WriteFile(g.home+"/x.html", []byte("<script></script>"), 0o600))
	if h := g.send("GET", "/files?path=x.html", nil).header; h.Get("Content-Type") != raw || h.Get("Content-Disposition") != "attachment; filename=x.html" {
		t.Errorf("a page came with %v", h)
	}
}

func TestAnUploadThatIsCutShortWritesNothing(t *testing.T) {
	g := newRig(t)
	g.expect(g.send("POST", "/files?path=f", strings.NewReader("old"), "Content-Type", raw), 200)
	body, kind := form("f", strings.Repeat("new", 200_000))
	body.Truncate(500_000)
	g.expect(g.send("POST", "/files", body, "Content-Type", kind), 400, "whole")
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, "new")
	packer.Flush()
	g.expect(g.send("POST", "/files?path=f", &packed, "Content-Type", raw, "Content-Encoding", "gzip"), 400, "whole")
	broken := io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), iotest.ErrReader(io.ErrClosedPipe))
	if response, err := http.Post(g.url+"/files?path=f", raw, broken); err == nil {
		response.Body.Close()
		t.Error("a broken body was sent")
	}
	g.eventually("only the old file was left", func() bool {
		left, _ := os.ReadDir(g.home)
		return g.open.Load() == 0 && len(left) == 1 && g.holds("f") == "old"
	})
}

func TestALargeFileIsNotHeldInMemory(t *testing.T) {
	g := newRig(t)
	const size = 128 << 20
	zeros, err := os.Open("/dev/zero")
	g.must(err)
	defer zeros.Close()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	g.expect(g.send("POST", "/files?path=f", io.LimitReader(zeros, size), "Content-Type", raw), 200)
	n, err := io.Copy(io.Discard, g.send("GET", "/files?path=f", nil).body)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || n != size || allocated > size/8 {
		t.Errorf("got %d bytes (%v), and allocated %d", n, err, allocated)
	}

	shrinking := g.send("GET", "/files?path=f", nil)
	g.must(os.Truncate(g.home+"/f", 1))
	if n, err := io.Copy(io.Discard, shrinking.body); err == nil {
		t.Errorf("%d bytes passed for the whole file", n)
	}
	g.expect(g.send("POST", "/files?path=.", io.LimitReader(zeros, size/8), "Content-Type", raw), 400, "is a directory")
}

func TestErrorsComeInEachRoutesForm(t *testing.T) {
	g := newRig(t)
	g.expect(g.send("GET", "/files?path=none", nil), 404, `"code":404`)
	g.expect(g.send("GET", "/files", nil), 400, "needs a path")
	g.expect(g.send("PUT", "/files?path=f", nil), 405)
	g.expect(g.send("POST", "/files?path=f", nil, "Content-Type", "text/plain"), 400, "multipart")
	g.expect(g.send("POST", "/files?path=f&username=root", nil, "Content-Type", raw), 400, "user: root")
	g.expect(g.rpc(filesystem+"MakeDir", `{"path":"f"}`, "Authorization", "Basic "+b64("bob:")), 400, "no user")
	g.expect(g.rpc(filesystem+"Stat", `{"path":"f"}`, "Authorization", "Basic "+b64("user:")), 404)
	g.expect(g.rpc(filesystem+"Stat", `{"path":1}`), 400, "invalid_argument")
	g.expect(g.rpc(filesystem+"Stat", `{}`, "Content-Type", "application/proto"), 415)
	g.expect(g.rpc(filesystem+"Other", `{}`), 501, "unimplemented")
	g.expect(g.send("POST", process+"Start", strings.NewReader("\x00\xff\xff\xff\xff"), "Content-Type", streamType), 200, "over the limit")
	g.expectNext(g.stream(process+"Start", nil, `{"process":{"cmd":"sh","cwd":"none"}}`), `2{"error":{"code":"invalid_argument"`)
	for refusal, want := range map[int32]struct {
		status int
		code   string
	}{401: {401, "unauthenticated"}, 403: {403, "permission_denied"}, 404: {502, "unavailable"}, 409: {409, "aborted"}, 429: {429, "resource_exhausted"}} {
		g.refusal.Store(refusal)
		g.expect(g.send("GET", "/files?path=f", nil), want.status, `"message":"refused"`)
		g.expect(g.rpc(process+"List", `{}`), want.status, `{"code":"`+want.code+`","message":"refused"}`)
		g.expectNext(g.stream(process+"Start", nil, `{}`), `2{"error":{"code":"`+want.code+`","message":"refused"}}`)
	}
	health := httptest.NewRecorder()
	envd.Refuse(health, httptest.NewRequest("GET", "/health", nil), 404, "gone")
	g.expect(answer{status: health.Code, body: io.NopCloser(health.Body)}, 502, `{"code":502,"message":"gone"}`)
}
