package cordon_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cordon-run/cordon"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func has(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func refused(t *testing.T, err error, code string) {
	t.Helper()
	if r, ok := errors.AsType[*cordon.Refusal](err); !ok || r.Code != code {
		t.Errorf("got %v, want the refusal %s", err, code)
	}
}

// mock connects to a server that gives the answers which a real one cannot be made to.
func mock(t *testing.T, handle http.HandlerFunc) *cordon.Client {
	routes := http.NewServeMux()
	routes.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	routes.Handle("/", handle)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return must(cordon.Connect(t.Context(), cordon.Options{URL: server.URL, Token: "made-up"}))
}

func TestExecuteNamesTheLayerAndSendsOnce(t *testing.T) {
	for _, c := range []struct {
		status int // 0 drops the connection
		body   string
		want   cordon.Layer
	}{
		{0, "", cordon.LayerTransport},
		{200, `{"output":"cut`, cordon.LayerTransport},
		{200, `{}`, cordon.LayerTransport},
		{307, "", cordon.LayerTransport},
		{404, "a proxy's page", cordon.LayerTransport},
		{503, `{"code":"UNAVAILABLE"}`, cordon.LayerTransport},
		{401, `{"code":"UNAUTHENTICATED"}`, cordon.LayerCredential},
		{404, `{"code":"NOT_FOUND"}`, cordon.LayerSandbox},
		{429, `{"code":"RATE_LIMITED"}`, cordon.LayerPolicy},
	} {
		var sent atomic.Int32
		client := mock(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			sent.Add(1)
			if c.status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})
		got := client.Sandbox("a").Call(t.Context(), "shell", "true")
		if got.Failed != c.want || !strings.HasPrefix(got.Output, "error ("+string(c.want)+"): ") || sent.Load() != 1 ||
			strings.Contains(got.Output, "may have run") != (c.want == cordon.LayerTransport) {
			t.Errorf("%v: got %+v after %d requests", c, got, sent.Load())
		}
	}
}

func TestEventsSpanPagesAndRefuseAGap(t *testing.T) {
	client := mock(t, func(w http.ResponseWriter, r *http.Request) {
		from, to := must(strconv.Atoi(r.FormValue("from"))), must(strconv.Atoi(r.FormValue("to")))
		for seq := from; seq <= min(to, from+9_999, 20_000); seq++ {
			if seq != 7 {
				fmt.Fprintf(w, "{\"seq\":%d}\n", seq)
			}
		}
	})
	for to, want := range map[int64]int{0: 19_993, 10_007: 10_000, 10_008: 10_001, 8: 1, 7: 0} {
		if got := must(client.Events(t.Context(), cordon.Self, 8, to)); len(got) != want {
			t.Errorf("to %d: %d events, want %d", to, len(got), want)
		}
	}
	_, err := client.Events(t.Context(), cordon.Self, 0, 0)
	has(t, fmt.Sprint(err), "in place of event 7")
}

func TestConnectRefusesUnclearOptions(t *testing.T) {
	// Nothing is dialled, even if a check is lost.
	offline := &http.Client{Transport: http.NewFileTransport(http.Dir(t.TempDir()))}
	for want, o := range map[string]cordon.Options{
		"give the URL":         {},
		"has its own Contract": {URL: "http://127.0.0.1:1", Contract: "c.yaml"},
		"has its own Actor":    {Contract: "c.yaml", Token: "t", Actor: "ann"},
		"must look like":       {URL: "127.0.0.1:1"},
		"is not loopback":      {URL: "http://cordon.test"},
		"is not Cordon's":      {URL: "http://cordon.test", InsecureHTTP: true},
		"install cordon":       {Contract: "c.yaml", Binary: filepath.Join(t.TempDir(), "none")},
	} {
		o.HTTPClient = offline
		_, err := cordon.Connect(t.Context(), o)
		has(t, fmt.Sprint(err), want)
	}
}

func TestAClientDoesNotPrintItsToken(t *testing.T) {
	client := mock(t, http.NotFound)
	if text := fmt.Sprintf("%v %+v %#v", client, *client, cordon.Child{Client: client}); strings.Contains(text, client.Token()) {
		t.Error(text)
	}
}

func TestThePackageLinksOnlyTheVerifier(t *testing.T) {
	const internal = "github.com/cordon-run/cordon/internal/"
	linked := string(must(exec.Command("go", "list", "-deps", ".").Output()))
	if strings.Count(linked, internal) != 2 || !strings.Contains(linked, internal+"evidence/proof\n") || !strings.Contains(linked, internal+"evidence/proofdir\n") {
		t.Errorf("want internal/evidence/proof and proofdir alone, in:\n%s", linked)
	}
}

func TestNoInternalTypeIsExported(t *testing.T) {
	for _, name := range must(filepath.Glob("*.go")) {
		file := must(parser.ParseFile(token.NewFileSet(), name, nil, 0))
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			if selector, ok := node.(*ast.SelectorExpr); ok && strings.HasPrefix(fmt.Sprint(selector.X), "proof") {
				t.Errorf("%s exports %s.%s", name, selector.X, selector.Sel)
			}
			_, body := node.(*ast.BlockStmt)
			return !body
		})
	}
}

func TestARefusedActionNamesTheWriteInItsWay(t *testing.T) {
	c := mock(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprint(w, `{"id": "b", "status": "rejected", "code": "UNAVAILABLE", "message": "blocked", "blocked_by": "a"}`)
	})
	if a := must(c.Propose(t.Context(), cordon.Proposal{Tool: "pay", Key: "k"})); a.BlockedBy != "a" {
		t.Errorf("got %+v", a)
	}
}

func TestConnectTakesAServerThatOnlyRefusesWrites(t *testing.T) {
	for failed, connects := range map[string]bool{"contract": true, "store": false, "shutdown": false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintf(w, `{"status": "rejected", "code": "UNAVAILABLE", "message": "unwell", "check": %q}`, failed)
		}))
		if _, err := cordon.Connect(t.Context(), cordon.Options{URL: server.URL, Token: "made-up"}); (err == nil) != connects {
			t.Errorf("with the check %s failing: %v", failed, err)
		}
		server.Close()
	}
}
