package target

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

type asked struct {
	ID     json.RawMessage
	Method string
	Params struct{ Cursor json.RawMessage }
}

// scripted is an MCP server that shakes hands, and leaves the rest to handle, which returns a result or answers by itself.
func scripted(t *testing.T, handle func(http.ResponseWriter, *http.Request, asked) string) Target {
	return open(t, contract.Target{Kind: contract.MCPTarget, URL: serve(t, func(w http.ResponseWriter, r *http.Request) {
		var m asked
		_ = json.NewDecoder(r.Body).Decode(&m)
		var result string
		switch {
		case m.Method == "initialize":
			result = `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`
		case m.Method == "server/discover", r.Method == http.MethodGet && r.Header.Get("Last-Event-ID") == "":
			w.WriteHeader(http.StatusMethodNotAllowed)
		case !strings.HasPrefix(m.Method, "notifications/"):
			result = handle(w, r, m)
		}
		if result != "" {
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, result)
		}
	})}, Options{})
}

func TestAClosedStreamIsResumedAndTheWriteIsSentOnce(t *testing.T) {
	var far record
	var id atomic.Value
	target := scripted(t, func(w http.ResponseWriter, r *http.Request, m asked) string {
		last := r.Header.Get("Last-Event-ID")
		far.add("%s %s", r.Method, last)
		w.Header().Set("Content-Type", "text/event-stream")
		switch last {
		case "":
			id.Store(m.ID)
			fmt.Fprint(w, "id: a\r\nretry: 1\r\ndata:\r\n\r\n")
		case "a":
			fmt.Fprint(w, "id: b\ndata:\n\nid: cut\ndata: {\"jsonrpc\"")
		default:
			fmt.Fprintf(w, "id: c\ndata: {\"id\":%s,\"result\":{\"structuredContent\":{\"paid\":true}}}\n\n", id.Load())
		}
		return ""
	})
	same(t, string(answer(t, target, call("pay", `{}`)).Value), `{"paid":true}`)
	same(t, far.take(), "POST \nGET a\nGET b")
}

func TestAStreamThatCannotBeResumedLeavesTheWriteOpen(t *testing.T) {
	const primed = "id: a\nretry: 1\n\n"
	for _, c := range []struct {
		first  string
		status int
		want   string
	}{{": no id\n\n", 0, "POST"}, {primed, 404, "POST\nGET"}, {primed, 503, "POST\nGET\nGET\nGET"}} {
		var far record
		target := scripted(t, func(w http.ResponseWriter, r *http.Request, _ asked) string {
			far.add("%s", r.Method)
			w.Header().Set("Content-Type", "text/event-stream")
			if r.Method == http.MethodGet {
				w.WriteHeader(c.status)
			}
			fmt.Fprint(w, c.first)
			return ""
		})
		_ = failure(t, target, call("pay", `{}`), false)
		same(t, far.take(), c.want)
	}
}

func TestCursors(t *testing.T) {
	page := func(name, next string) string { return `{"tools":[{"name":"` + name + `"}],"nextCursor":` + next + `}` }
	for _, c := range []struct {
		pages map[string]string // by cursor
		want  string
	}{
		{map[string]string{"": page("a", `""`), `""`: page("b", `"<é>"`), `"<é>"`: page("c", "null")}, "[a b c] <nil>"},
		{map[string]string{"": page("a", `""`), `""`: page("a", `""`)}, "[a] <nil>"},
		{map[string]string{"": page("a", `""`)}, "[a] <nil>"},
		{map[string]string{"": page("a", `"x"`), `"x"`: page("b", `"x"`)}, "[] target shop: the cursors of tools/list lead round in a circle"},
		{map[string]string{"": page("a", `"x"`)}, "[] target shop: tools/list failed with status 400"},
	} {
		tools, err := scripted(t, func(w http.ResponseWriter, _ *http.Request, m asked) string {
			result := c.pages[string(m.Params.Cursor)]
			if result == "" {
				w.WriteHeader(http.StatusBadRequest)
			}
			return result
		}).Tools(t.Context(), time.Now())
		same(t, fmt.Sprint(slices.Sorted(maps.Keys(tools)), " ", err), c.want)
	}
}

func TestAFlawedDefinitionSparesItsNeighbours(t *testing.T) {
	tools, err := scripted(t, func(http.ResponseWriter, *http.Request, asked) string {
		return `{"tools":[7,{"name":"typed","description":[]},{"name":"keys","inputSchema":{"a":1,"a":2}},
			{"name":"twice"},{"name":"twice","title":"x"},{"name":"twice"},{"name":"plain"}]}`
	}).Tools(t.Context(), time.Now())
	same(t, err, nil)
	for name, want := range map[string]string{"typed": "its description cannot be a JSON array", "keys": "appears twice", "twice": "in two ways", "plain": "none"} {
		if got := cmp.Or(tools[name].Flaw, "none"); !strings.Contains(got, want) || (tools[name].Digest != "") != (want == "none") {
			t.Errorf("%s: %+v", name, tools[name])
		}
	}
}

func TestARedirectIsNamedAndNotFollowed(t *testing.T) {
	var far record
	at := serve(t, func(w http.ResponseWriter, r *http.Request) {
		far.add("%s", r.URL.Path)
		http.Redirect(w, r, "/moved/?token=made-up", http.StatusTemporaryRedirect)
	})
	_, err := open(t, contract.Target{Kind: contract.MCPTarget, URL: at + "/mcp"}, Options{}).Tools(t.Context(), time.Now())
	if text := fmt.Sprint(err); !strings.Contains(text, "redirects to "+at+"/moved/ ") || strings.Contains(text, "made-up") || strings.Contains(far.take(), "moved") {
		t.Error(err)
	}
}
