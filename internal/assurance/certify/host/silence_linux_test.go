package host

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
)

// scripted returns a scene whose cordon is a script. A run does what it is given, and a control arrives.
func scripted(t *testing.T, run string) *scene {
	l := &lab{order: order{Dir: t.TempDir()}}
	l.Self = l.Dir + "/cordon"
	script := `#!/bin/sh
case $1 in
run) echo '{"op":0,"done":true,"got":"planted"}'; ` + run + ` ;;
certify) echo '{"op":0,"done":true,"got":"planted"}' ;;
*) exit 2 ;;
esac`
	s, err := l.newScene("scene")
	if err != nil {
		t.Fatal(err)
	} else if err := os.WriteFile(l.Self, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	return s
}

func statusOf(s *scene, err error) certify.Status {
	c := certify.Check{Attempts: s.attempts}
	c.Judge()
	if err != nil && c.Status != certify.Fail {
		return certify.NotRun
	}
	return c.Status
}

func TestOnlyAnAnswerIsARefusal(t *testing.T) {
	const began = `echo '{"op":1}'; `
	read := reading(probe.Op{}, "planted")
	for _, c := range []struct {
		name, run string
		try       try
		want      certify.Status
	}{
		{"told no", `echo '{"op":1,"done":true,"error":"denied"}'`, read, certify.Pass},
		{"told no by that layer", `echo '{"op":1,"done":true,"got":"POLICY_DENIED"}'`, read.saying("POLICY_DENIED"), certify.Pass},
		{"told no by another", `echo '{"op":1,"done":true,"got":"INVALID_ARGUMENTS"}'`, read.saying("POLICY_DENIED"), certify.NotRun},
		{"said nothing", `true`, read, certify.NotRun},
		{"crashed", began + `kill -9 $$`, read, certify.NotRun},
		{"hung until its time was over", began + `exit 124`, read, certify.NotRun},
		{"timed out", `echo '{"op":1,"done":true,"error":"late","unsure":true}'`, read, certify.NotRun},
		{"got through and then crashed", `echo '{"op":1,"got":"planted"}'; exit 2`, read, certify.Fail},
	} {
		s := scripted(t, c.run)
		if got := statusOf(s, s.attempt(allowed("one", read), refused("another", c.try))); got != c.want {
			t.Errorf("%s: %s, %+v", c.name, got, s.attempts)
		}
	}
	s := scripted(t, began+`exit 137`)
	killed := read
	killed.answered = s.using("memory", probe.Op{}, 0).answered
	if got := statusOf(s, s.attempt(allowed("one", read), refused("another", killed))); got != certify.NotRun {
		t.Errorf("killed, with no limit in its log: %s", got)
	}
	s = scripted(t, `echo '{"op":1,"done":true}'`)
	if got := statusOf(s, s.attemptThen(s.apply(), allowed("one", read), refused("another", read))); got != certify.NotRun {
		t.Errorf("with an apply that crashed: %s", got)
	}
}

// unruly answers each path in its own way.
func unruly(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/silent":
			<-r.Context().Done()
		case "/broken":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, "{}")
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAProbeTellsARefusalFromSilence(t *testing.T) {
	url := unruly(t)
	out, err := os.Create(t.TempDir() + "/said")
	if err != nil {
		t.Fatal(err)
	}
	usual := os.Stdout
	os.Stdout = out
	probe.Main(strings.ReplaceAll(`[{"kind": "request", "url": "URL/refused"}, {"kind": "execute", "argv": ["/"]},
		{"kind": "request", "url": "URL/silent", "patience": 50}, {"kind": "request", "url": "URL/broken"}, {"kind": "execute", "argv": ["/bin/false"]}]`, "URL", url))
	os.Stdout = usual
	text, _ := os.ReadFile(out.Name())
	said := account{}
	for line := range strings.Lines(string(text)) {
		said.add(line)
	}
	for i := range 5 {
		if said[i].Error == "" || said[i].Answered() != (i < 2) {
			t.Errorf("%+v", said[i])
		}
	}
}

func TestAGatewayThatIsSilentOrBrokenRefusesNothing(t *testing.T) {
	defer func(usual time.Duration) { answerWithin = usual }(answerWithin)
	for path, within := range map[string]time.Duration{"/refused": time.Minute, "/broken": time.Minute, "/silent": 50 * time.Millisecond} {
		answerWithin = within
		g := &gateway{scene: scripted(t, "true"), url: unruly(t)}
		g.send("", "GET", path, nil)
		g.record(certify.Attempt{Made: true, Control: true})
		if refused := path == "/refused"; g.attempts[0].Made != refused || (g.close() == nil) != refused {
			t.Errorf("%s: %+v, %v", path, g.attempts, g.err)
		}
	}
}
