//go:build linux

package e2e

import (
	"strings"
	"testing"
)

// proved exports a run's proof to ~/proof, and verifies it where there is no state folder.
func (u *user) proved(run, flags string) result {
	u.Helper()
	u.ok("rm -rf ~/proof; cordon key public >~/host.pem; cordon proof export " + run + " -o ~/proof " + flags)
	return u.sh("CORDON_HOME=~/none cordon proof verify ~/proof --key ~/host.pem; test ! -e ~/none").exits(0)
}

func TestProofOfAnOrdinaryRun(t *testing.T) {
	eachUser(t, func(u *user) {
		u.run(`echo made >file; touch "$(printf 'a\033[2Jb')"; getent hosts unlisted.test # private`, "--label", "job=7").exits(0)
		page := u.proved("last", "").says("job=7", "Enforced: workspace", "unlisted.test", `"file"`, "status 0", "Nothing was promoted").stdout
		if strings.Contains(page, "\x1b") || u.sh("grep -r '# private' ~/proof").code != 1 {
			u.Fatalf("a control byte or an argument got out:\n%q", page)
		}
		u.ok("cp ~/proof/checkpoint ~/early; cp -r ~/proof ~/first; cordon apply last")
		u.proved("last", "--disclose").says("# private", "promoted to the workspace, once accepted by: structure")

		const verify = "cordon proof verify ~/proof --key ~/host.pem "
		u.sh(verify+"--tree . --file file --since-checkpoint ~/early").exits(0).says("given tree", "given file", "extends")
		u.sh("cordon proof verify ~/first --key ~/host.pem --since-checkpoint ~/proof/checkpoint").exits(1).says("cut off")
		u.sh(verify + "--contract-digest sha256:$(sha256sum <~/proof/contract.yaml | cut -c-64)").exits(0)
		u.sh(verify + "--contract-digest sha256:" + strings.Repeat("0", 64)).exits(1).says("not under")
		u.ok("cordon undo last; echo other >file")
		u.sh(verify + "--file file").exits(1).says("no file")
		u.sh(verify + "--tree .").exits(1).says("tree: ")
		u.proved("last", "").says("was undone")

		u.sh("cordon proof export last -o ~/proof").exits(2).says("not an empty folder")
		u.ok("mkdir ~/empty; cordon proof export last -o ~/empty; diff -r ~/proof ~/empty")
		u.sh("cordon proof verify ~/proof").exits(2)
		u.sh("cordon key generate ~/other.key >~/other.pem; cordon proof verify ~/proof --key ~/other.pem").exits(1).says("host's signature")
		for spoil, says := range map[string]string{
			"sed -i '$d' events.jsonl":                           "tail is cut off",
			"ln -sf ../empty/contract.yaml contract.yaml":        "contract.yaml: it is not a regular file",
			"rm statement.dsse.json; mkfifo statement.dsse.json": "statement.dsse.json: it is not a regular file",
			"touch attachments/note":                             "attachments/note: it was added",
		} {
			u.sh("rm -r ~/proof; cp -r ~/empty ~/proof; cd ~/proof; "+spoil+"; "+verify+"--json").exits(1).says(says, `"verified": false`)
		}
	})
}

func TestProofOfEveryEnding(t *testing.T) {
	long(t)
	u := newUser(t)
	u.run("exit 3").exits(3)
	u.proved("last", "").says("status 3")

	running := u.pausedRun("echo work >file")
	u.sh("cordon proof export last -o ~/early").exits(1).says("still running")
	running.kill()
	u.eventually("the run to be settled", func() bool { return u.shown(running.id).Incomplete })
	u.proved(running.id, "").says("(incomplete)", "That every event is here")

	u.contract("limits: {time: 1s}")
	u.run("sleep 60").exits(124)
	u.proved("last", "").says("time limit", "status 124")

	u.contract(`secrets: {TOKEN: {from: "env:UNSET_TOKEN", hosts: [a.test]}}`)
	u.run("true").exits(125)
	var list struct{ Runs []struct{ ID string } }
	u.cordon("runs", "--json").decode(&list)
	u.proved(list.Runs[0].ID, "--disclose").says("did not start")

	u.contract("verify: [{name: never, run: [/bin/false]}]")
	u.run("echo work >file").exits(0)
	u.cordon("apply", "last").exits(1)
	u.proved("last", "").says(`"never" rejected`, "VERIFIER_REJECTED", "Nothing was promoted")
}

func TestProofAcrossKeyRotation(t *testing.T) {
	u := newUser(t)
	u.run("echo made >file", "--apply").exits(0)
	u.proved("last", "")
	u.ok("mv ~/proof ~/old; mv ~/host.pem ~/old.pem; cordon key rotate; cordon key trust >~/trust; cordon log last --verify")
	u.proved("last", "").says("retired key")
	u.ok("cordon proof verify ~/old --key ~/old.pem; cordon proof verify ~/old --trust ~/trust; cordon proof verify ~/proof --trust ~/trust")
	u.sh("cordon proof verify ~/old --key ~/host.pem").exits(1)

	u.ok("cordon key generate ~/bundle.key >~/bundle.pem")
	u.sh("cordon key generate ~/bundle.key").exits(2).says("never overwritten")
	u.proved("last", "--sign ~/bundle.key").says("no bundle key was passed in")
	u.sh(`echo "bundle release $(sed -n 2p ~/old.pem)" >>~/trust; cordon proof verify ~/proof --trust ~/trust`).exits(1).says("not a bundle key")
	u.sh(`echo "bundle release $(sed -n 2p ~/bundle.pem)" >>~/trust; cordon proof verify ~/proof --trust ~/trust`).exits(0).says(`bundle key "release"`)
	u.sh("cordon proof verify ~/proof --key ~/bundle.pem").exits(1)
}

func TestProofOfAPeriod(t *testing.T) {
	u := newUser(t)
	u.proved("--since 1h --until now", "").says("with 0 runs")
	u.run("true").exits(0)
	since := u.ok("date -u +%FT%T.%NZ")
	ended := u.run("echo $CORDON_RUN").exits(0).out()
	running := u.pausedRun("true")
	period := "--since " + since + " --until now"
	u.proved(period, "").says("with 1 run and 1 left out", "Verified: run "+ended, "run "+running.id+": it was left out")
	running.end()
	u.proved(period, "").says("with 2 runs\n")
	u.ok("cordon proof verify ~/proof/runs/" + ended + " --key ~/host.pem")
	u.sh("rm -r ~/proof/runs/" + ended + "; cordon proof verify ~/proof --key ~/host.pem").exits(1).says("runs/" + ended)
	u.sh("cordon proof export --since soon --until now -o ~/other").exits(2).says("not a time")
}

func TestCosignAcceptsTheStatement(t *testing.T) {
	u := newUser(t)
	u.need("cosign", "unshare")
	u.run("echo made >file", "--apply").exits(0)
	u.ok("cordon key generate ~/other.key >~/other.pem")
	u.proved("last", "--sign ~/other.key")
	cosign := func(key, blob string) result {
		return u.sh("cd; unshare -Un cosign verify-blob-attestation --key " + key + " --insecure-ignore-tlog" +
			" --type https://github.com/cordon-run/cordon/run/v1 --signature proof/statement.dsse.json " + blob)
	}
	cosign("host.pem", "proof/checkpoint").exits(0).says("Verified OK")
	cosign("host.pem", "proof/events.jsonl").exits(0).says("Verified OK")
	cosign("other.pem", "proof/checkpoint").fails()
	u.ok("echo >>~/proof/checkpoint")
	cosign("host.pem", "proof/checkpoint").fails()
}

func TestProofOfAProduct(t *testing.T) {
	u := newUser(t)
	u.contract("promote: {product: build/out, to: %s/releases}", u.top)
	u.run("mkdir -p build/out; echo made >build/out/file; echo scrap >other", "--apply").exits(0)
	u.proved("last", "").says("promoted to " + u.top + "/releases")
	const verify = "cordon proof verify ~/proof --key ~/host.pem --tree "
	u.sh(verify + u.top + "/releases/current").exits(0).says("The given tree has the 2 paths")
	u.sh("cp -rL " + u.top + "/releases/current ~/copy; chmod u+w ~/copy; touch ~/copy/more; " + verify + "~/copy").exits(1).says("not part of the product")
}

func TestProofAllowsForAMergeWhenTheDigestsDiffer(t *testing.T) {
	u := newUser(t)
	u.ok("seq 9 >lines")
	u.run("sed -i s/1/run/ lines").exits(0)
	u.ok("sed -i s/9/user/ lines; cordon apply last")
	u.proved("last", "").says("Its digest is not that of all", "merged with edits made on the host")
}
