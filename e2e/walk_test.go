//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func init() {
	programs["opaque"], programs["opaque-judge"] = walkProduce, walkJudge
}

// walkAsk makes one round trip, and returns the connection still open.
func walkAsk(address, word string) (net.Conn, string) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, ""
	}
	fmt.Fprintln(conn, word)
	answer, _ := bufio.NewReader(conn).ReadString('\n')
	return conn, strings.TrimSpace(answer)
}

// walkProduce is a workload of which Cordon knows nothing.
func walkProduce(args []string) {
	allowed := args[1]
	if args[0] == "linger" { // holds a connection, and would make another once that closed
		conn, _ := walkAsk(allowed, "lingering")
		_ = os.Stdout.Close()
		for {
			if conn != nil {
				_, _ = io.Copy(io.Discard, conn)
			}
			time.Sleep(time.Millisecond)
			conn, _ = walkAsk(allowed, "again")
		}
	}
	_, answer := walkAsk(allowed, "hello")
	_, other := walkAsk(args[2], "unexpected")
	if answer == "" {
		os.Exit(3)
	}
	descendant := exec.Command(os.Args[0], "linger", allowed)
	descendant.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	ready, err := descendant.StdoutPipe()
	netCheck(err)
	netCheck(descendant.Start())
	_, _ = io.Copy(io.Discard, ready)
	text, _ := json.Marshal(map[string]any{"answer": answer, "denied": other == "", "mode": args[0]})
	netCheck(os.WriteFile("result.json", text, 0o644))
}

// walkJudge accepts only the expected fields, and only if it is itself confined.
func walkJudge([]string) {
	_, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if os.WriteFile("result.json", nil, 0o644) == nil || listenErr == nil || exec.Command("/bin/true").Run() == nil {
		log.Fatal("not confined")
	}
	if text, _ := os.ReadFile("result.json"); string(text) != `{"answer":"hello","denied":true,"mode":"good"}` {
		log.Fatalf("unexpected fields: %s", text)
	}
}

func TestFromASignedCatalogToACheckedProof(t *testing.T) {
	u := newUser(t)
	echo := func(conn net.Conn) string {
		var heard strings.Builder
		_, _ = io.Copy(conn, io.TeeReader(conn, &heard))
		return strings.TrimSpace(heard.String())
	}
	allowed, other := u.netServe("127.0.0.1", echo), u.netServe("127.0.0.1", echo)
	data, elsewhere, to := fmt.Sprintf("data.test:%d", allowed.port), fmt.Sprintf("data.test:%d", other.port), u.top+"/results"

	// 1. The organisation signs callers, an analyzer, the reach, a verifier and a destination.
	u.write("../org/report.yaml", fmt.Sprintf(`version: 1
network: {allow: [%q], resolve: {data.test: 127.0.0.1}}
verify: [{name: fields, run: [%s/opaque-judge], digest: %q}]
promote: {product: result.json, to: %s}
`, data, binDir, u.digestOf("opaque-judge"), to))
	u.write("../org/idle.yaml", "version: 1\n")
	u.write("../org/catalog.yaml", fmt.Sprintf(`organisation: example
version: 1
expires: %s
classes: {report: report.yaml, idle: idle.yaml}
callers: [{uid: %s, executable: %q, classes: [report, idle], analyzer: rules}]
analyzers:
  rules: {floor: 0.8, preflight: 30s, rules: [{class: report, confidence: 0.9, endpoints: [%q]}]}
verifiers: [{name: fields, digest: %[3]q}]
destinations: [%[5]s]
`, time.Now().AddDate(0, 0, 7).Format(time.DateOnly), u.ok("id -u"), u.digestOf("opaque"), data, to))
	u.ok(`cd ../org; cordon key generate org.key >org.pub; cordon key generate bundle.key >bundle.pub
		cordon catalog sign catalog.yaml --key org.key -o signed.json; cordon catalog install signed.json --key org.pub`)

	// 2. The catalog chooses the contract, from what it observes. The caller cannot.
	u.cordon("run", "--", "true").exits(125).says("UNKNOWN_CALLER")
	u.cordon("run", "--allow", elsewhere, "--", "opaque", "good", data, elsewhere).exits(125).says("CONTRACT_WIDENED")
	u.write("../blind.yaml", "version: 1\nfiles: {hide: [result.json]}\n")
	u.cordon("run", "-c", "../blind.yaml", "--", "opaque", "good", data, elsewhere).exits(125).says("from the verifiers")
	u.netHeard(allowed)
	u.cordon("run", "--", "opaque", "good", data, elsewhere).exits(0).says("blocked " + elsewhere)

	// 3. The boundary is on record before the first action.
	events := u.events("last")
	at := func(kind string) int { return slices.IndexFunc(events, func(e event) bool { return e.Kind == kind }) }
	if at("catalog") < 0 || at("protections") < 0 || at("action") < max(at("catalog"), at("protections")) || events[at("catalog")].Detail["class"] != "report" {
		t.Fatalf("%+v", events)
	}

	// 4 and 5. The allowed round trip worked and the other did not. The descendant is gone, with its connection.
	drained := func(runs int) {
		u.eventually("every connection to close", func() bool { accepted, heard := allowed.state(); return accepted == len(heard) })
		_, heard := allowed.state()
		slices.Sort(heard)
		if !slices.Equal(heard, slices.Concat(slices.Repeat([]string{"hello"}, runs), slices.Repeat([]string{"lingering"}, runs))) {
			t.Fatalf("the server heard %q", heard)
		}
		u.netHeard(other)
	}
	drained(1)
	u.ok("not grep -qs 'linge[r]." + data + "' /proc/[0-9]*/cmdline; not test -e " + to)

	// 6. The verdict depends on the result, and only the accepted one is promoted.
	u.cordon("apply", "last").exits(0).says("fields: accept")
	u.cordon("proof", "export", "last", "-o", "../proof", "--sign", "../org/bundle.key").exits(0)
	u.cordon("run", "--apply", "--", "opaque", "bad", data, elsewhere).exits(123).says("fields: reject", "unexpected fields")
	u.cordon("proof", "export", "last", "-o", "../rejected").exits(0)
	drained(2)
	u.sh("cat " + to + "/current/result.json").says(`"mode":"good"`)

	// 7. Somebody with only the proof and public keys checks it all.
	auditor := newUser(t)
	u.write("../trust", u.ok("cordon key trust")+"\norganisation example "+u.publicKey("../org/org.pub")+"\n")
	u.write("../trust-bundle", u.ok("cat ../trust")+"\nbundle release "+u.publicKey("../org/bundle.pub")+"\n")
	auditor.ok(fmt.Sprintf("cd %s; cp -R proof rejected trust trust-bundle %s; cp %s/current/result.json %[2]s; chmod u+w %[2]s/result.json", u.home, auditor.ws, to))
	auditor.cordon("proof", "verify", "proof", "--trust", "trust-bundle", "--file", "result.json").exits(0).
		says("example", "report", data, elsewhere, "fields", to)
	auditor.cordon("proof", "verify", "proof", "--trust", "trust-bundle", "--tree", to+"/current/").exits(0)
	auditor.cordon("proof", "verify", "rejected", "--trust", "trust").exits(0).says("reject")
	auditor.write("bad.json", `{"answer":"hello","denied":true,"mode":"bad"}`)
	auditor.cordon("proof", "verify", "rejected", "--trust", "trust", "--file", "bad.json").exits(1).says("nothing stands promoted")
	auditor.cordon("proof", "verify", "rejected", "--trust", "trust", "--file", "bad.json", "--produced").exits(0)
	auditor.ok("sed -i s/good/gold/ result.json; not test -e ../.local")
	auditor.cordon("proof", "verify", "proof", "--trust", "trust", "--file", "result.json").exits(1)
}
