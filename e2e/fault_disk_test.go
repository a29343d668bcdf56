//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// onSmallDisk returns a user whose commands see a tmpfs of 4 MiB at ~/small, and who has the commands fill and free.
func onSmallDisk(t *testing.T) *user {
	u := newUser(t)
	u.need("unshare", "nsenter", "mount")
	u.ok("mkdir ~/small ~/bin")
	u.write("../bin/fill", "#!/bin/sh\n! cat /dev/zero >>~/small/filler 2>/dev/null\n")
	u.write("../bin/free", "#!/bin/sh\nrm ~/small/filler\n")
	u.ok("chmod +x ~/bin/*")
	holder := u.background("unshare", "--mount", "--map-current-user", "--keep-caps", "sh", "-ec", "mount -t tmpfs -o size=4m none ~/small; echo mounted; exec sleep 300")
	u.hears(holder, "mounted")
	u.setenv("PATH", u.home+"/bin:"+u.getenv("PATH"))
	u.enter = []string{"nsenter", "--target", fmt.Sprint(holder.Process.Pid), "--user", "--mount", "--preserve-credentials", "--wdns=" + u.ws}
	u.sh("stat -f -c %T ~/small").prints("tmpfs")
	return u
}

func TestAFullStateFolder(t *testing.T) {
	t.Parallel()
	u := onSmallDisk(t)
	u.setenv("CORDON_HOME", u.home+"/small/state")
	refused := func(cause string) {
		u.Helper()
		if r := u.run("echo ran").exits(125).says("/small/state/", cause); r.stdout != "" {
			t.Fatal(r)
		}
	}
	u.ok("fill")
	refused("full")
	u.ok("free")
	first := u.run("echo first >first; echo $CORDON_RUN").exits(0).out()
	u.ok("fill")
	refused("full")
	u.sh("cordon pause").fails().says("cordon.db cannot be written", "make room")
	u.sh("cordon apply last").fails().says("/small/state/", "no space left")
	u.sh("cordon proof export last -o ~/small/proof").fails().says("no proof was written", "no space left")
	u.sh("ls -A . ~/small | grep -v : | xargs").prints("filler state")
	u.cordon("diff", first).exits(0).says("+first")
	u.ok("free")

	sealing := u.pausedRun("echo second >second")
	u.eventually("the log of its start", func() bool { return slices.Contains(u.eventKinds(sealing.id), "protections") })
	u.ok("fill")
	sealing.end()
	u.sh("cordon runs").exits(0).omits("running")
	u.sh("free; cordon apply " + first + " >&2; cordon apply " + sealing.id + " >&2; cat first second").prints("first\nsecond")
	u.proved(sealing.id, "").omits("the log is incomplete")

	u.run("cat /dev/zero >endless").says("has filled up")
	u.sh("cordon runs").exits(0).omits("running")
	u.sh("cordon discard last").exits(0).says("discarded")
	u.run("echo ran").prints("ran")
	u.sh("cordon log site --verify").exits(0)
}

func TestNoEffectWithoutARecordOnAFullDisk(t *testing.T) {
	t.Parallel()
	u := onSmallDisk(t)
	u.setenv("CORDON_HOME", u.home+"/small/state")
	s := u.shop()
	g, who := u.gateway(s.contract()), u.grantee()
	u.proposes(g, who, refundOf("before", "a", 1), "200 verified")
	u.ok("fill")
	if a := u.proposes(g, who, refundOf("full", "b", 2), "503 rejected UNAVAILABLE"); !strings.Contains(a.Message, "full") {
		t.Fatal(a.Message)
	}
	u.received(s, "refund a 1")
	u.ok("free")
	u.proposes(g, who, refundOf("full", "b", 2), "200 verified")

	s.then(func(*http.Request) { u.sh("fill") }) // between the effect and the record of its outcome
	sent, err := g.try(who, "POST", "/v1/actions", refundOf("outcome", "c", 3))
	must(t, err)
	if sent.Status != "unknown" {
		t.Fatal(sent, sent.Message)
	}
	s.then(nil)
	u.ok("free")
	if again, err := g.try(who, "POST", "/v1/actions?wait=20s", refundOf("outcome", "c", 3)); err != nil || again.ID != sent.ID || again.Status != "verified" {
		t.Fatalf("the retry of %s is %s %s: %v", sent.ID, again.ID, again, err)
	}
	u.received(s, "refund a 1", "refund b 2", "refund c 3")
	u.proved(who.Run, "").says(`"refund": 3 calls verified`)
}

func TestAFullWorkspace(t *testing.T) {
	t.Parallel()
	u := onSmallDisk(t)
	const there = "cd ~/small/project; "
	u.ok("mkdir ~/small/project; " + there + "echo old >changed; echo old >gone")
	u.ok(there + "cordon run -- sh -c 'echo new >changed; rm gone; seq 99999 >large'; fill; truncate -s -100K ../filler")
	u.sh(there + "cordon apply last").fails().says("no space left")
	u.sh(there + "grep -r . | sort | xargs").prints("changed:old gone:old")
	u.sh(there + "free; cordon apply last >&2; ls -A | xargs; cat changed; tail -1 large").prints("changed large\nnew\n99999")
}
