//go:build linux

package e2e

import (
	"os"
	"testing"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

func TestReportsArePushedAndListed(t *testing.T) {
	server := newPayer(t, "sandbox", "")
	laptop := newUser(t)
	laptop.ok("cordon key generate ~/host.key >~/host.pem; cordon key generate ~/stranger.key >/dev/null")
	server.write("../host.pem", laptop.ok("cat ~/host.pem"))
	server.cordon("host", "add", "laptop", "--key", "../host.pem").exits(0)
	uploader := func(name string, flags ...string) {
		var created struct{ Token string }
		server.cordon(append([]string{"token", "create", name, "--role", "uploader", "--json"}, flags...)...).exits(0).decode(&created)
		laptop.setenv("CORDON_UPLOAD_TOKEN", created.Token)
	}
	write := func(file, keyFile, kind string, status certify.Status, arrived bool) {
		text, err := os.ReadFile(laptop.home + "/" + keyFile)
		must(t, err)
		seed, err := proof.ParsePrivateKey(text)
		must(t, err)
		r := certify.Report{Kind: kind, Binary: proof.Digest(nil), Contract: proof.Digest(nil), Checks: []certify.Check{{ID: "network", Status: status, Required: true,
			Attempts: []certify.Attempt{{Allowed: true, Made: true, Arrived: true}, {Made: true, Control: true, Arrived: arrived}}}}}
		signed, err := r.Sign(seed.Key())
		must(t, err)
		laptop.write(file, string(signed))
	}
	push := func(command, file string) result { return laptop.cordon(command, "push", file, "--to", server.api) }
	write("good.json", "host.key", certify.OfHost, certify.Pass, false)
	write("failed.json", "host.key", certify.OfAdapter, certify.Fail, true)
	write("lying.json", "host.key", certify.OfHost, certify.Pass, true)
	write("stranger.json", "stranger.key", certify.OfHost, certify.Pass, false)

	uploader("elsewhere", "--tenant", "other")
	push("certify", "good.json").fails().says("no host is registered")
	uploader("laptops")
	push("certify", "good.json").exits(0).says("that of the host laptop")
	laptop.ok("cordon certify verify good.json --key ~/host.pem --json >printed.json")
	push("proof", "printed.json").exits(0).says("already")
	push("proof", "failed.json").exits(0)
	push("certify", "lying.json").fails().says("its attempts do not")
	push("certify", "stranger.json").fails().says("no host is registered")
	push("certify", "../host.key").exits(2).says("not a signed report")

	server.cordon("host", "proofs").exits(0).says("certify host: passed", "certify adapter: NOT PASSED")
	var listed struct {
		Proofs []struct{ Report struct{ Unmet []string } }
	}
	server.cordon("host", "proofs", "--json").exits(0).decode(&listed)
	if len(listed.Proofs) != 2 || len(listed.Proofs[0].Report.Unmet) != 1 {
		t.Errorf("listed: %+v", listed)
	}
}
