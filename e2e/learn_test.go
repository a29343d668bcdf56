//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestLearnDeniesThenSuggestsWhatAllows(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	var served atomic.Int32
	serve := func() int {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) }))
		t.Cleanup(server.Close)
		return server.Listener.Addr().(*net.TCPAddr).Port
	}
	ruled, unlisted := serve(), serve()
	rules := fmt.Sprintf("network:\n  resolve: {a.test: 127.0.0.1, b.test: 127.0.0.1}\n  allow: [{host: a.test, port: %d, methods: [GET]}]", ruled)
	script := fmt.Sprintf(`curl -sf -d x 'http://a.test:%d/a*%%22?q' || true; curl -sf http://b.test:%d/ || true`, ruled, unlisted)
	u.contract("%s", rules)
	learned := u.run(script, "--learn").exits(0).says(`methods: [POST], paths: ["/a\\*\""]`, fmt.Sprintf(`- "b.test:%d"`, unlisted))
	if served.Load() != 0 {
		t.Fatal("--learn let a request through")
	}
	u.write("learned.yaml", learned.stderr)
	u.contract("extends: [learned.yaml]\n%s", rules)
	u.run(script, "--learn").exits(0).says("nothing was refused")
	u.run(fmt.Sprintf(`curl -sf -d x 'http://a.test:%d/ab%%22'`, ruled)).fails()
	if served.Load() != 2 {
		t.Errorf("the servers got %d requests, want 2", served.Load())
	}
}

func TestWhyJudgesRequests(t *testing.T) {
	u := newUser(t)
	u.contract(`network: {allow: [{host: a.test, methods: [GET], paths: ["/v1/**"]}, "a.test:80"]}
secrets: {KEY: {from: "env:KEY", hosts: [a.test, "a.test:80"]}}`)
	u.cordon("why", "https://a.test/v1/x?q=1").exits(0).says("secret KEY", "header:authorization")
	u.cordon("why", "http://a.test/").exits(0).omits("KEY")
	u.cordon("why", "--method", "post", "https://a.test/v1/x").exits(1).says("methods: [POST]").omits("KEY")
	u.cordon("why", "wss://a.test/v1/x").exits(1).says("websocket: true")
	u.cordon("why", "--json", "https://a.test/v1/%2e%2e/x").exits(1).says("INVALID_REQUEST")
	u.cordon("why", "--method", "GET", "a.test").exits(2).says("needs a URL")
}
