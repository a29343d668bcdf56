//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func TestPrivateTextLeavesOnlyIfDisclosed(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	m := u.webServe("h1", webOK)
	u.webContract(m, `{host: api.test, port: PORT, methods: [GET]}`, `verify: [{name: v, run: [sh, -c, "read line <said; echo $line; exit 1"]}]`)
	token := "ghp_" + "MADEUP0123456789abcdefghijklmnopqrst"
	u.run(`curl -sS $URL/PRIVATE-path/`+token+`; echo PRIVATE-output >said`, "--label", "key="+token).prints("ok")
	u.cordon("verify", "last").exits(1).says("PRIVATE-output")
	u.cordon("log", "last").says("/PRIVATE-path/ghp_[masked]", "PRIVATE-output")
	u.cordon("show", "last").says("echo PRIVATE-output", "ghp_[masked]")
	u.ok(`cordon key public >../key; cordon proof export last -o ../plain; cordon proof export last --disclose -o ../full
		cordon proof export --since 1h --until now --disclose -o ../period; cordon proof verify ../period --key ../key
		cordon log last --json --sealed | cmp - ../plain/events.jsonl`)
	u.sh("grep -r MADEUP0 ~ ../plain ../full").exits(1)
	u.sh("grep -r PRIVATE ../plain").exits(1)
	if r := u.cordon("proof", "verify", "../plain", "--key", "../key").exits(0).says("without --disclose"); strings.Contains(r.stdout, "PRIVATE") {
		t.Fatal(r)
	}
	u.cordon("proof", "verify", "../full", "--key", "../key").exits(0).says("private.jsonl has", `"it exited with status 1", "PRIVATE-output"`, "The command was")
	u.sh("sed -i s/PRIVATE-path/OTHER/ ../full/private.jsonl; cordon proof verify ../full --key ../key").exits(1).says("private.jsonl: event")
}

func TestIdenticalRefusalsAreCounted(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	u.run(`curl -4s "http://unlisted.test/[1-150]" || true`).says("150")
	u.cordon("log", "last", "--json").says(`"kind":"repeated"`)
	u.sh("cordon log last --json | grep -c deny").prints("100")
	u.sh("cordon key public >../key; cordon proof export last -o ../p; cordon proof verify ../p --key ../key").exits(0).says(`"unlisted.test:80", 150 times`)
}

func TestAHeldValueGoesToNoOtherHost(t *testing.T) {
	for _, protocol := range []string{"h1", "h2", "plain"} {
		t.Run(protocol, func(t *testing.T) {
			u := newUser(t)
			u.need("curl")
			var leaked atomic.Bool
			m := u.webServe(protocol, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				if r.URL.Path != "/bound" && strings.Contains(fmt.Sprint(r.RequestURI, r.Header, string(body)), madeUp) {
					leaked.Store(true)
				}
				fmt.Fprintln(w, "ok")
			})
			other, want := `{host: other.test, port: PORT, methods: [GET, POST, PUT]}`, "403 403 403 403 403 200 200 200"
			if protocol == "plain" { // a tunnel
				other, want = `"other.test:PORT"`, "000 000 000 000 000 200 200 200"
			}
			u.webContract(m, `"api.test:PORT", `+other, webKey)
			u.write("../script", `read -r value; ask() { curl -s -o /dev/null -w '%{http_code} ' -H Expect: "$@" || true; }
				ask $OTHER/?q=$value; ask -H "X-Note: $value" $OTHER; ask -d "a=$value" $OTHER; ask -u "me:$value" $OTHER
				{ seq 99999; echo $value; } | ask -T - $OTHER
				seq 99999 | ask -T - $OTHER; ask -d "$KEY" $OTHER; ask -d "$value" $URL/bound`)
			u.sh(`echo $REAL_KEY | cordon run -- sh -c "$(cat ../script)"`).prints(want).says("not bound to")
			u.sh("cordon log last --json | grep -c 'deny.*SECRET_NOT_BOUND'").prints("5")
			if leaked.Load() {
				t.Fatal("the value arrived")
			}
		})
	}
}
