//go:build linux

package e2e

import (
	"strings"
	"testing"
)

const inState = "cd ~/.local/state/cordon; "

// Each store is paused, so a damaged one that passed for new or for an earlier one would let the command run.
func TestADamagedStoreOrKeyAllowsNothing(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	apply := "cordon apply " + u.run("echo staged >file; echo $CORDON_RUN").exits(0).out()
	u.eventually("the write-ahead log to be folded in", func() bool {
		u.grantee()
		return u.sh(inState+"test ! -s cordon.db-wal").code == 0
	})
	u.ok(inState + "cordon store backup ~/backup; cordon pause; mkdir ~/whole; cp cordon.db* host.key ~/whole")
	const (
		scribble = "scribble() { yes | dd of=$1 bs=1 seek=$2 count=$3 conv=notrunc status=none; }; "
		sums     = inState + "cat cordon.db cordon.db-wal host.key 2>/dev/null | cksum"
		restore  = "cordon store restore"
		putBack  = "put the store's key there"
	)
	for _, c := range [][4]string{
		{": >cordon.db", "cordon.db is damaged", "missing or empty", restore},
		{"rm cordon.db", "cordon.db is damaged", "missing or empty", restore},
		{"rm cordon.db-mark; : >cordon.db", "cordon.db is damaged", "missing or empty", restore},
		{"truncate -s 10000 cordon.db", "cordon.db is damaged", "malformed", restore},
		{"scribble cordon.db 0 100", "cordon.db is damaged", "not a database", restore},
		{"scribble cordon.db 4096 4096", "cordon.db is damaged", "malformed", restore},
		{"rm cordon.db-wal; : >cordon.db-wal", "cordon.db-wal is damaged", "lost its latest commits", restore},
		{"scribble cordon.db-wal 0 32", "cordon.db-wal is damaged", "lost its latest commits", restore},
		{"scribble cordon.db-wal $(($(wc -c <cordon.db-wal) - 9)) 8", "cordon.db-wal is damaged", "lost its latest commits", restore},
		{": >host.key", "host.key is damaged", "PEM", putBack},
		{"truncate -s 60 host.key", "host.key is damaged", "PEM", putBack},
		{"scribble host.key 0 119", "host.key is damaged", "PEM", putBack},
		{"rm host.key", "host.key", "no such file", putBack},
		{"rm host.key; cordon key generate host.key", "host.key", "not the key that the store is signed with", putBack},
	} {
		u.ok(inState + scribble + c[0])
		before := u.ok(sums)
		r := u.run("echo ran").exits(125).says(c[1:]...)
		u.sh(apply).fails().says(c[1])
		if r.stdout != "" || u.ok("ls -A") != "" || u.ok(sums) != before {
			t.Fatalf("after %q, something ran or was written: %s", c[0], r)
		}
		u.ok(inState + "mkdir -p live; touch live/0123456789ab") // as a run that was cut off leaves, and then the start takes another way
		u.run("echo ran").exits(125).says(c[1])
		if u.ok(sums) != before {
			t.Fatalf("after %q and a run that was cut off, something was written", c[0])
		}
		u.ok(inState + "rm live/0123456789ab; cp ~/whole/* .")
		u.run("echo ran").exits(125).says("everything is paused")
		u.ok(inState + "cp ~/whole/* .")
	}
	u.ok(inState + ": >cordon.db; mkdir ~/aside; mv cordon.db* ~/aside; cordon store restore ~/backup; cordon resume")
	u.sh(apply + " >&2; cat file").prints("staged")

	u.ok(inState + "rm host.key; cordon key generate ~/new.key; CORDON_KEY_FILE=~/new.key cordon store backup ~/second; mv ~/new.key host.key")
	u.run("echo ran").prints("ran")
	u.proved("last", "")
}

func TestADamagedJournalStopsApplies(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.run("echo staged >file").exits(0)
	const journal = "~/.local/state/cordon/journals/abc.swapping"
	for _, content := range []string{"", "garbage", "cordon stage 1\ncut"} {
		u.write("../content", content)
		u.ok("mkdir -p $(dirname " + journal + "); cp ../content " + journal)
		u.sh("cordon apply last").fails().says(strings.TrimPrefix(journal, "~"), ".cordon-abc-*", "remove the journal")
		u.sh("cmp ../content " + journal + "; ls -A").prints("")
	}
	u.sh("rm " + journal + "; cordon apply last >&2; cat file").prints("staged")
}
