//go:build linux

package e2e

import (
	"strings"
	"testing"
)

// plantedKey is made up, and no contract holds it.
const plantedKey = "Zk3q9Qw7Lm2Xv8Rt5YpB4nHc"

func TestRunSaysWhichFilesHaveStandIns(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.write(".env", "API_KEY="+plantedKey+"\n")
		r := u.run("cat .env").exits(0).says("API_KEY=cordon", "credentials in .env", `API_KEY: {from: "dotenv:.env"`, `reveal: [".env"]`)
		if strings.Contains(r.String(), plantedKey) || strings.Count(r.stderr, "stand-ins") != 1 {
			u.Fatal(r)
		}
		u.wantProtection("credentials", "enforced", "stand-ins")
		u.cordon("why", "./.env").exits(0).says("stand-ins")
		u.contract("files: {reveal: [.env]}")
		if r := u.run("cat .env").prints("API_KEY=" + plantedKey); r.stderr != "" {
			u.Fatal(r)
		}
	})
}

func TestValueInAnEnvironmentFileCanBeBound(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("curl", "git")
	m := u.webServe("http/1.1", webOK)
	u.write(".env", "# the service\r\nexport API_KEY=\""+plantedKey+"\"\r\n")
	u.webContract(m, `"api.test:PORT"`, `secrets: {API_KEY: {from: "dotenv:.env", hosts: ["api.test:PORT"]}}`)
	const call = `key=$(grep -o 'cordon-[a-z0-9]*' .env); test "$key" = "$API_KEY"; curl -sf -H "Authorization: Bearer $key" $URL`
	u.run(call + "; echo MODE=b >>.env").prints("ok")
	u.run(call, "--continue", "last").prints("ok")
	u.run(call, "--from", "last").prints("ok")
	want := "GET / Bearer " + plantedKey
	u.webSaw(m, want, want, want)
	u.cordon("check").exits(0)
	u.cordon("apply", "last", "--include-held").exits(0)
	u.sh("tr -d '\\r' <.env").prints("# the service\nexport API_KEY=\"" + plantedKey + "\"\nMODE=b")
	u.ok("git init -q; git add .env")
	u.run("cat .env").exits(125).says("is committed or revealed")
}

func TestFilesThatAppearInMidRunAreCovered(t *testing.T) {
	t.Parallel()
	const search = "grep -rs " + plantedKey + " .; grep -c API_KEY .env .env.local"
	const save = "sed -i s/PORT=1/PORT=2/ .env; cp .env .env.local; cp .env hidden.txt"
	for _, mode := range []string{"staged", "readonly", "live"} {
		t.Run(mode, func(t *testing.T) {
			eachUser(t, func(u *user) {
				u.write(".env", "PORT=1\nAPI_KEY="+plantedKey+"\n")
				u.contract("files: {workspace: %s, hide: ['hidden*']}", mode)
				l := u.live()
				l.sees("grep -c "+plantedKey+" .env; head -1 .env", "0\nPORT=1")
				u.ok(save)
				if mode == "live" {
					u.eventually("the covers", func() bool { return l.does(search) == ".env:1\n.env.local:1" })
				} else {
					l.sees("grep -rs "+plantedKey+" .", "")
					u.cordon("sync", l.id).exits(0).says("stand-ins for the credentials in .env.local")
				}
				l.sees(search+"; head -1 .env", ".env:1\n.env.local:1\nPORT=2")
				l.exits()
				u.sh("cat .env").prints("PORT=2\nAPI_KEY=" + plantedKey)
			})
		})
	}
}

func TestAWorkspacesFolderThatIsWrittenDirectlyHasStandInsToo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("out/.env", "API_KEY="+plantedKey+"\n")
	u.write("out/kept/note", "mine\n")
	u.contract("files: {write: [out], read: [out/kept]}")
	l := u.live()
	l.sees("grep -c "+plantedKey+" out/.env; grep -c API_KEY out/.env; echo new >out/new", "0\n1")
	l.sees("{ echo x >out/kept/note || mv out/kept out/moved || echo refused; } 2>/dev/null", "refused")
	u.ok("cp out/.env out/.env.local")
	u.eventually("the cover", func() bool { return l.does("grep -rs "+plantedKey+" .; grep -c API_KEY out/.env.local") == "1" })
	l.exits()
	u.sh("cat out/.env out/new out/kept/note; cordon why out/kept/note | grep -c 'kept read-only'").prints("API_KEY=" + plantedKey + "\nnew\nmine\n1")
}

func TestNewMatchIsHiddenInTheHostsOwnFolders(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok(`mkdir ~/shared data; echo data >.gitignore; truncate -s 17M data/large`)
	u.contract("files: {read: [~/shared], hide: ['~/shared/*.txt', 'data/*.txt']}")
	l := u.live()
	u.ok(`for dir in ~/shared data; do echo private >$dir/new.txt; echo open >$dir/new.md; done`)
	u.eventually("the masks", func() bool { return l.does("cat ~/shared/new.* data/new.* 2>/dev/null") == "open\nopen" })
	l.exits()
}

func TestReadOnlyWorkspaceShowsItsLargeFolders(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.ok(`mkdir data; echo data >.gitignore; truncate -s 17M data/large; echo here >data/small`)
		u.contract("files: {workspace: readonly}")
		u.run(`cat data/small; for path in new data/new data/small; do touch $path 2>/dev/null || echo refused; done`).prints("here\nrefused\nrefused\nrefused")
	})
}

func TestVerifierSeesStandIns(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".env", "API_KEY="+plantedKey+"\n")
	u.contract(`verify: [{name: look, run: [grep, -q, API_KEY=cordon, .env], profile: build}]`)
	u.run("echo work >file", "--apply").exits(0)
	u.sh("cat file").prints("work")
}

// The projects check their settings as real ones do when they start.
func TestProjectsThatLoadAnEnvironmentFilePassTheirTests(t *testing.T) {
	t.Parallel()
	const env = "PORT=3000\nDATABASE_URL=postgres://app:s3cret-Pa55@localhost:5432/app\nSTRIPE_SECRET_KEY=sk_live_" + plantedKey +
		"\nENCRYPTION_KEY=9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08\nFERNET_KEY=" + plantedKey + "7uJd0sWe6TgV1aKx2Mo=\n"
	for name, project := range map[string][3]string{
		"node": {"app.test.js", `require("dotenv").config();
			const { test } = require("node:test"), assert = require("node:assert"), crypto = require("node:crypto"), env = process.env;
			test("settings", () => {
				assert.equal(new URL(env.DATABASE_URL).password, "s3cret-Pa55");
				assert.match(env.STRIPE_SECRET_KEY, /^sk_live_\w{24}$/);
				crypto.createCipheriv("aes-256-gcm", Buffer.from(env.ENCRYPTION_KEY, "hex"), Buffer.alloc(12));
				console.log("loaded", env.PORT, env.STRIPE_SECRET_KEY.slice(0, 14));
			});`, "NODE_PATH=/usr/local/lib/node_modules node app.test.js"},
		"python3": {"test_app.py", `import base64, os, unittest, dotenv
dotenv.load_dotenv()
class Settings(unittest.TestCase):
    def test_settings(self):
        self.assertIn(":s3cret-Pa55@", os.environ["DATABASE_URL"])
        self.assertEqual(len(base64.urlsafe_b64decode(os.environ["FERNET_KEY"])), 32)
        print("loaded", os.environ["PORT"], os.environ["STRIPE_SECRET_KEY"][:14])`, "python3 -m unittest"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.need(name)
			u.write(".env", env)
			u.write(project[0], project[1])
			if r := u.sh(project[2]); r.code != 0 && strings.Contains(r.stderr, "dotenv") {
				t.Skipf("needs dotenv for %s", name)
			}
			u.run(project[2]).exits(0).says("loaded 3000 sk_live_cordon")
		})
	}
}
