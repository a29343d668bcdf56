//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestAHundredRunsAtOnceOnANewStore(t *testing.T) {
	long(t)
	t.Parallel()
	const n = 100
	u := newUser(t)
	// None ends before all have started, since they share one input.
	u.ok(fmt.Sprintf(`mkdir ~/out; for i in $(seq %d); do : >~/out/$i; done; exec 3>&2
		until [ $(grep -l . ~/out/* | wc -l) = %[1]d ]; do sleep 0.2; done | {
			exec 4<&0
			for i in $(seq %[1]d); do
				{ cordon run -- sh -c "echo $i >f$i; echo \$CORDON_RUN; cat" <&4 2>~/said.$i || { echo failed; cat ~/said.$i >&3; }; } >>~/out/$i &
			done
			wait
		}; not grep -q failed ~/out/*`, n))
	u.sh(`for id in $(cat ~/out/*); do cordon apply $id; cordon log $id --verify; done >/dev/null; for i in *; do test f$(cat $i) = $i; done; ls | wc -l`).prints(fmt.Sprint(n))
	u.cordon("log", "site", "--verify").exits(0)
	starts := 0
	for _, e := range u.events("site") {
		if e.Kind == "start" {
			starts++
		}
	}
	if starts != n {
		t.Fatalf("the site log has %d starts", starts)
	}
}

func TestALargeTreeArrivesWhole(t *testing.T) {
	long(t)
	t.Parallel()
	const (
		before = `for d in $(seq 30); do mkdir d$d; for f in $(seq 100); do echo $d $f >d$d/$f; done; done`
		work   = `for f in d*/[1-3]?; do echo more >>$f; done; rm d*/[4-6]?; mkdir new; for f in $(seq 3000); do echo $f >new/$f; done`
		sum    = `grep -r . | sort | cksum`
	)
	u := newUser(t)
	old := u.ok(before + "; " + sum)
	native := u.run("(" + work + "); " + sum).exits(0).out()
	u.sh("cordon diff last | grep -c '^diff --git'").prints("4800")
	u.sh("cordon apply last >&2; " + sum).prints(native)
	u.proved("last", "")
	u.cordon("proof", "verify", "../proof", "--key", "../host.pem", "--tree", ".").exits(0).says("given tree has")
	u.sh("cordon undo last >&2; " + sum).prints(old)
}

func TestALongLogAndALargeBodyUnderManyRules(t *testing.T) {
	long(t)
	t.Parallel()
	const rules, requests, size = 500, 3000, 64 << 20
	u := newUser(t)
	u.need("curl")
	m := u.webServe("h1", func(w http.ResponseWriter, r *http.Request) {
		sum := sha256.New()
		if n, _ := io.Copy(sum, r.Body); n > 0 {
			fmt.Fprintf(w, "%x", sum.Sum(nil))
		}
	})
	var all []string
	for i := range rules {
		all = append(all, fmt.Sprintf(`h%d.test, {host: api.test, port: PORT, paths: [/p%[1]d/*]}`, i))
	}
	u.webContract(m, strings.Join(all, ", "), "")
	u.run(fmt.Sprintf(`curl -s -w '%%{http_code}\n' "$URL/p%d/[1-%d]" | uniq -c | xargs; curl -s -o /dev/null -w '%%{http_code}\n' $URL/p%d/x
		head -c %d /dev/zero | curl -s -T - $URL/p0/large`, rules-1, requests, rules, size)).
		prints(fmt.Sprintf("%d 200\n403\n%x", requests, sha256.Sum256(make([]byte, size))))
	if got := u.webDecisions(); strings.Count(got, "allow") != requests+1 || len(strings.Fields(got)) != requests+2 {
		t.Fatalf("the log has %d decisions", len(strings.Fields(got)))
	}
	u.proved("last", "").says(fmt.Sprint(requests+1, " times"))
}

func TestALargeCallAmongManyTools(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	s, tools := u.shop(), "tools:"
	for i := range 300 {
		tools += fmt.Sprintf("\n  t%d: {target: shop, request: POST /orders/t%[1]d/notify, approve: false}", i)
	}
	g, who := u.gateway(s.contract("tools:", tools)), u.grantee()
	withNote := func(key, note string) string {
		return fmt.Sprintf(`{"tool": "refund", "idempotency_key": %q, "args": {"id": "a", "cents": 1, "note": %q}}`, key, note)
	}
	note := strings.Repeat("some words ", 300_000)
	u.proposes(g, who, withNote("large", note), "200 verified")
	u.proposes(g, who, `{"tool": "t299", "idempotency_key": "last", "args": {}}`, "200 executed")
	u.proposes(g, who, `{"tool": "t300", "idempotency_key": "beyond", "args": {}}`, "404 rejected UNKNOWN_TOOL")
	u.received(s, "refund a 1", "notify t299 0")
	if s.all()[0].Note != note {
		t.Fatalf("a note of %d bytes arrived", len(s.all()[0].Note))
	}
}
