//go:build linux

package e2e

import (
	"os"
	"syscall"
	"testing"
)

const commitFunction = `commit() { echo $1 >>$1; git add $1; git commit -qm $1; }; `

// newSigner has a repository with the unsigned commit "first" and the branch "theirs", and signs from then on.
func newSigner(t *testing.T, scope string) *user {
	t.Parallel()
	var account *syscall.Credential
	if os.Geteuid() == 0 { // ssh-keygen wants a user with a name
		account = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	u := newUserWith(t, account)
	u.need("git", "ssh-keygen")
	u.ok(commitFunction + `git init -q; commit first; git checkout -qb theirs; commit theirs; git checkout -q main
		ssh-keygen -q -t ed25519 -N '' -f ~/key; echo "user@example.test $(cat ~/key.pub)" >~/signers
		for s in gpg.format=ssh user.signingkey=$HOME/key commit.gpgsign=true tag.gpgsign=true; do git config ` + scope + ` ${s%=*} ${s#*=}; done
		git config --global gpg.ssh.allowedSignersFile ~/signers`)
	return u
}

func TestSignKeepsShapeIndexAndFiles(t *testing.T) {
	u := newSigner(t, "--local")
	r := u.run(commitFunction+`commit a; git tag light; git checkout -qb f1; commit f1; git checkout -qb f2; commit f2; git tag -m note v1
		git checkout -q main; git merge -q -m merge theirs`, "--apply").exits(0).says("4 unsigned commits and 1 unsigned tag")
	u.ok(`echo staged >>first; git add first; echo more >>first; printf '#!/bin/sh\nexit 1\n' >.git/hooks/reference-transaction; chmod +x .git/hooks/ref*`)
	const state = `git log --all --topo-order --format='%s %d %an %ad %cd %T' | sort; git log --graph --format=%s main; git tag -n; cksum .git/index first`
	before := u.ok(state)
	u.sh(`mv ~/key ~/away; not() { ! "$@"; }; not ` + advised(r, "to sign, run: ") + `; mv ~/away ~/key`).exits(0).says("nothing was signed")
	u.sh(advised(r, "to sign, run: ")).exits(0).says("signed 4 commits and 1 tag")
	u.sh(state).prints(before)
	u.sh(`git verify-tag v1; git fsck --no-dangling; git log --all --format='%s %G?' | sort | xargs`).prints("a G f1 G f2 G first N merge G theirs N")
	u.cordon("sign", "last").exits(0).says("nothing that is still to be signed")
	u.cordon("undo", "last").exits(0)
	u.sh(`git log --all --format=%s | sort | xargs`).prints("first theirs")
}

func TestSignLeavesWhatOthersBuildOn(t *testing.T) {
	u := newSigner(t, "--global")
	u.run(commitFunction+`for b in pushed built tagged free; do git checkout -qb $b main; commit $b; done; git checkout -q main`, "--apply").exits(0)
	u.ok(commitFunction + `git update-ref refs/remotes/origin/pushed pushed; git tag -m mine mine tagged; git checkout -q built; commit mine; git checkout -q --detach free`)
	const kept = `git rev-parse pushed built tagged mine`
	before := u.ok(kept)
	u.ok(`git rev-parse theirs >.git/MERGE_HEAD`)
	u.cordon("sign", "last").fails().says("in progress")
	u.ok(`rm .git/MERGE_HEAD`)
	u.cordon("sign", "last").exits(1).says("signed 1 commit", "pushed to origin/pushed", "the run did not make", "the tag mine")
	u.sh(kept).prints(before)
	u.sh(`git log --no-walk --format='%s %G?' HEAD free --`).prints("free G")
}

func TestALiveRunGoesOnFromItsSignedCommits(t *testing.T) {
	u := newSigner(t, "--global")
	l := u.live()
	l.does(commitFunction + `commit a; git tag -m note v1`)
	u.cordon("apply", "last").exits(0)
	l.does(commitFunction + `commit b; git tag -m note v2`)
	u.cordon("sign", "last").exits(0)
	l.sees(`git fsck --no-dangling; git status -s; git rev-parse HEAD~ v1`, u.ok(`git rev-parse HEAD v1`))
	u.cordon("apply", "last").exits(0).says("1 unsigned commit").omits("cordon/")
	u.cordon("sync", "last").exits(0)
	l.does(commitFunction + `commit a`)
	u.cordon("sign", "last").exits(0)
	u.cordon("sync", "last").exits(0)
	u.cordon("apply", "last").exits(0).omits("cordon/")
	u.cordon("sign", "last").exits(0)
	u.cordon("apply", "last").exits(0).says("nothing to apply")
	l.exits()
	u.sh(`git verify-tag v1 v2; git status -s; git log --topo-order --format='%s %G?' main v1 v2 | xargs`).prints("a G b G a G first N")
}
