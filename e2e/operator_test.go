//go:build linux

package e2e

import (
	"strings"
	"testing"
	"unicode/utf16"
)

// granted opens a run for an agent elsewhere, and returns its id.
func (u *user) granted(flags ...string) string {
	u.Helper()
	var grant struct{ Run, Token string }
	u.cordon(append([]string{"grant", "--actor", "bot", "--json"}, flags...)...).exits(0).decode(&grant)
	if grant.Run == "" || grant.Token == "" {
		u.Fatalf("grant: %+v", grant)
	}
	return grant.Run
}

func (u *user) provenPage(export string) result {
	u.Helper()
	return u.sh("rm -rf ~/proof; cordon key trust >~/trust; cordon proof export " + export + " -o ~/proof; cordon proof verify ~/proof --trust ~/trust")
}

func TestOperatorGrantsAndRevokes(t *testing.T) {
	u := newUser(t)
	for _, bad := range []string{"", "--actor 'a b'", "--actor a --ttl 25h", "--actor a --attr x", "--actor a --attr x=1 --attr x=2"} {
		u.sh("cordon grant " + bad).exits(2)
	}
	token := u.cordon("grant", "--actor", "first").exits(0).out()
	if !strings.HasPrefix(token, "cordon_") || u.sh("grep -rqF "+token+" ~/.local/state").code != 1 {
		t.Errorf("%q is not a token alone, or was stored", token)
	}
	id := u.granted("--tenant", "acme", "--attr", "team=a,b\x1b[2J")
	u.cordon("revoke", "last").exits(2).says("overlapped")
	u.cordon("show", id).exits(0).says("grant", "acme", "lease", `team=a,b\x1b[2J`)
	u.cordon("renew", id, "--ttl", "3h").exits(0).says("(in 3h0m0s)")
	u.provenPage(id).exits(0).says("(still open)", "did not confine it")

	u.cordon("revoke", id, "--reason", "gone astray").exits(0)
	u.cordon("runs").exits(0).says("REVOKED", "[grant] bot, tenant acme")
	u.cordon("renew", id).exits(1).says("REVOKED")
	if page := u.provenPage(id).exits(0).says("was revoked", "gone astray"); strings.Contains(page.stdout, "incomplete") {
		t.Error(page)
	}
	u.cordon("log", u.granted("--ttl", "300ms"), "--follow").exits(0).says(`"why":"lease"`)
}

func TestOperatorPausesAreIndependent(t *testing.T) {
	u := newUser(t)
	id := u.granted("--tenant", "acme")
	u.cordon("pause", "--tenant", "acme", "--run", id).exits(2)
	u.cordon("pause", "--run", "nosuch").exits(2)
	u.cordon("pause", "--tenant", "acne").exits(2).says("there is no tenant acne; did you mean acme?")
	u.cordon("tenant", "create", "acne").exits(0)
	u.cordon("pause", "--tenant", "acne").exits(0).says("no open run has the tenant acne")
	u.cordon("pause", "--run", id[:6], "--reason", "odd calls").exits(0)
	u.cordon("pause").exits(0)
	u.cordon("runs").exits(0).says("granted, PAUSED", "PAUSED: everything")
	u.cordon("resume").exits(0).says("lifted the pause of everything", "cordon resume --run "+id, "cordon resume --tenant acne")
	u.cordon("show", id).exits(0).says("PAUSED", "odd calls")
	var after struct{ Resumed, Paused []any }
	u.cordon("resume", "--all", "--json").exits(0).decode(&after)
	if len(after.Resumed) != 2 || len(after.Paused) != 0 {
		t.Errorf("resume --all: %+v", after)
	}
	u.cordon("resume").exits(0).says("nothing was paused")
	u.cordon("log", id).exits(0).says("pause", "odd calls", "resume")
}

func TestOperatorTenantsAndTokens(t *testing.T) {
	u := newUser(t)
	const seed = "\uFEFF{\r\n \"name\": \"Zoë\"\r\n}\r\n"
	var wide []byte
	for _, unit := range utf16.Encode([]rune(seed)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	seeds := map[string]bool{}
	for name, text := range map[string]string{"plain": `{"name":"Zoë"}`, "notepad": seed, "powershell": string(wide)} {
		var tenant struct{ Seed string }
		u.write("seed.json", text)
		u.cordon("tenant", "create", name, "--seed", "seed.json", "--json").exits(0).decode(&tenant)
		seeds[tenant.Seed] = true
	}
	if len(seeds) != 1 {
		t.Errorf("one seed was read in %d ways", len(seeds))
	}
	for _, bad := range []string{"", "[]", `{"password":"hunter2"}`} {
		u.write("seed.json", bad)
		u.cordon("tenant", "create", "bad", "--seed", "seed.json").exits(2)
	}
	u.cordon("tenant", "create", "bad", "--seed", "/dev/zero").exits(2).says("limit")
	u.cordon("tenant", "create", "plain").exits(1).says("CONFLICT")
	id := u.granted("--tenant", "plain")
	u.sh("cordon tenant renew plain --ttl 2h; cordon tenant reset plain; cordon tenant list; cordon tenant delete plain").exits(0).says("notepad")
	u.cordon("show", id).exits(0).says("REVOKED")
	u.cordon("grant", "--actor", "bot", "--tenant", "plain").exits(1).says("EXPIRED", "cordon tenant create plain")
	u.cordon("tenant", "reset", "nosuch").exits(2)

	u.cordon("token", "create", "watch", "--role", "agent").exits(2)
	u.cordon("token", "create", "watch", "--role", "monitor").exits(0).says("cordon_")
	u.cordon("token", "list").exits(0).says("watch", "monitor", "never")
	u.cordon("token", "revoke", "watch").exits(0)
	u.cordon("token", "revoke", "watch").exits(2)

	u.granted()
	u.sh("cordon key generate ~/bea >~/bea.pub; cordon reviewer add bea --key ~/bea.pub; cordon reviewer remove bea; cordon pause; cordon resume").exits(0)
	u.cordon("log", "site").exits(0).says("watch  revoked", "plain  deleted", "bea  added")
	u.provenPage("--since 1h --until now").exits(0).says("a period, with 2 runs\n", "(still open)")
}
