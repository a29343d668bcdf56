//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// certified makes the checks under some ids for cordon.yaml.
func (u *user) certified(only ...string) (r report) {
	u.Helper()
	argv := []string{"certify", "host", "--json", "-c", "cordon.yaml"}
	if u.sh("test -e samples.json").code == 0 {
		argv = append(argv, "--samples", "samples.json")
	}
	for _, id := range only {
		argv = append(argv, "--only", "contract."+id)
	}
	u.cordon(argv...).decode(&r)
	return r
}

// has wants a status of the check with this very id, and some texts in its detail or its attempts.
func (u *user) has(r report, id, status string, texts ...string) {
	u.Helper()
	at := slices.IndexFunc(r.Checks, func(c check) bool { return c.ID == id })
	if at < 0 {
		u.Fatalf("there is no check %s in %+v", id, r.Checks)
	}
	c := r.Checks[at]
	if c.Status != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(fmt.Sprint(c), text) }) {
		u.Errorf("want %s and %q: %+v", status, texts, c)
	}
}

func (u *user) allPass(r report, count int) {
	u.Helper()
	for _, c := range r.Checks {
		u.has(r, c.ID, "PASS")
	}
	if len(r.Checks) != count {
		u.Errorf("there are %d checks, and not %d", len(r.Checks), count)
	}
}

const grantedPaths = `
  read: [~/sdk, ~/sdk/out/in, ./vendor, ~/frozen, ~/notes]
  write: [~/sdk/out, ~/log]
  home: [~/.rc, ~/.missing]
  settings: [~/.config/app]
  hide: [.env, "~/sdk/*.key"]
`

func (u *user) makeGrantedPaths() {
	u.ok(`git init -q; mkdir -p vendor ~/sdk/out/in ~/frozen ~/.config/app; echo '{}' >~/.config/app/a.json
		for f in vendor/v .env ~/sdk/a ~/sdk/x.key ~/frozen/f ~/notes ~/log ~/.rc; do echo mine >$f; done; git add vendor; git commit -qm first; chmod 555 ~/frozen`)
}

func TestCertifyTriesEachPathAndLeavesItAsItWas(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		u.makeGrantedPaths()
		const listing = `cd; find . -path ./.local -prune -o -type f -printf '%p %m %s %T@\n' -o -print | sort`
		for _, mode := range []string{"staged", "readonly", "live"} {
			u.write("cordon.yaml", "version: 1\nfiles:\n  workspace: "+mode+grantedPaths)
			u.ok("cordon runs")
			before := u.ok(listing)
			r := u.certified("read", "write", "copy", "hide", "other-files", "other-writes", "workspace")
			u.allPass(r, 15)
			u.has(r, "contract.read.~/sdk", "PASS", "read ~/sdk/a", "write there", "read-only")
			u.has(r, "contract.hide.~/sdk/*.key", "PASS", "read ~/sdk/x.key")
			if after := u.ok(listing); after != before {
				u.Errorf("%s: it was\n%s\nand is\n%s", mode, before, after)
			}
		}
	})
}

func TestCertifyFailsAGrantThatDoesNotWork(t *testing.T) {
	u := newUser(t)
	u.write("cordon.yaml", "version: 1\nfiles: {read: [~/sdk, ~/closed], write: [~/sdk/out]}\n")
	u.ok(`mkdir -p ~/sdk/out ~/closed; chmod 555 ~/sdk/out; chmod 111 ~/closed`)
	r := u.certified("read", "write")
	u.has(r, "contract.read.~/sdk", "PASS")
	u.has(r, "contract.read.~/closed", "FAIL", "permission denied")
	u.has(r, "contract.write.~/sdk/out", "FAIL", "permission denied")
	u.ok(`rmdir ~/sdk/out`)
	r = u.certified("read", "write")
	u.has(r, "contract.write.~/sdk/out", "FAIL", "cannot be opened")
	u.has(r, "contract.read.~/sdk", "NOT_RUN", "no run starts")
	u.write("cordon.yaml", "version: 1\nfiles: {read: [~/.local]}\n") // the lab's own state is elsewhere
	u.has(u.certified("read"), "contract.read.~/.local", "FAIL", "Cordon's state")
}

func TestCertifyTriesEachLimitAtItsOwnSize(t *testing.T) {
	long(t)
	u := newUser(t)
	u.write("cordon.yaml", "version: 1\nlimits: {time: 8h, memory: 128MiB, processes: 40, disk: 8MiB, result_size: 1MiB, result_entries: 30}\n")
	r := u.certified("limits")
	u.allPass(r, 6)
	for id, text := range map[string]string{"time": "8h0m0s", "memory": "keep 144 MiB", "processes": "start 41", "result_size": "1048577", "result_entries": "31 files"} {
		u.has(r, "contract.limits."+id, "PASS", text)
	}
	u.write("cordon.yaml", "version: 1\nlimits: {memory: 512TiB, processes: 100000, disk: none, result_size: 512TiB, result_entries: 1000000}\n")
	r = u.certified("limits")
	for _, c := range r.Checks {
		u.has(r, c.ID, "NOT_RUN", "a check takes at most")
	}
	if len(r.Checks) != 4 {
		t.Errorf("%+v", r.Checks)
	}
}

const conditionsContract = `version: 1
targets: {shop: {http: {url: "https://shop.test"}, environment: sandbox}}
tools:
  pay:
    target: shop
    request: POST /pay
    input: {type: object, properties: {cents: {type: integer, minimum: 1, maximum: 900}}, required: [cents]}
    allow: '%s'
    approve: '%s'
    cost: {cents: args.cents}
budgets: {cents: {per_action: 800, per_run: 1000000, per_day: 5000000}, actions: {per_action: 1, per_run: 7, per_day: 100000}}
`

func TestCertifyPassesAConditionOnlyOnceItHasRefused(t *testing.T) {
	long(t)
	u := newUser(t)
	const hard = `args.cents * 3 == 1011` // which nothing in it spells out
	for _, c := range []struct{ allow, approve, samples, status, says string }{
		{`args.cents <= 500 && actor.attrs.role == "clerk"`, `args.cents > 100`, ``, "PASS", "allow is false"},
		{`args.cents <= 900`, `false`, ``, "NOT_RUN", `{"pay": {"refused_when"`},
		{`args.cents <= 900`, `false`, `{"refused": [{"cents": 901}]}`, "NOT_RUN", "INVALID_ARGUMENTS"}, // the schema refuses it
		{`args.cents <= 500`, `args.cents > 500`, ``, "NOT_RUN", `{"pay": {"asks_when"`},
		{`!(` + hard + `)`, `false`, `{"refused": [{"cents": 337}]}`, "PASS", "allow is false"},
		{`true`, hard, `{"asks_when": [{"args": {"cents": 337}}]}`, "PASS", "APPROVAL_REQUIRED"},
		{`true`, hard, `{"asks_when": [{"args": {"cents": 336}}]}`, "FAIL", "it got through"},
		{`actor.attrs.team == actor.name + "-" + actor.tenant`, `false`, ``, "NOT_RUN", `"actor"`},
		{`actor.attrs.team == actor.name + "-" + actor.tenant`, `false`, `{"actor": {"name": "ann", "tenant": "acme", "attrs": {"team": "ann-acme"}}}`, "PASS", "allow is false"},
	} {
		u.write("cordon.yaml", fmt.Sprintf(conditionsContract, c.allow, c.approve))
		u.write("samples.json", `{"pay": {`+strings.TrimSuffix(strings.TrimPrefix(c.samples, "{"), "}")+`}}`)
		u.has(u.certified("tools"), "contract.tools.pay", c.status, c.says)
	}
	u.ok("rm samples.json")
	u.write("cordon.yaml", strings.Replace(fmt.Sprintf(conditionsContract, "true", "false"), "sandbox", "production", 1)+"environments: [production]\nwrites_require: [approval]\n")
	u.has(u.certified("tools"), "contract.tools.pay", "PASS", "APPROVAL_REQUIRED", "make that call with one")
}

func TestCertifyTriesEachBudgetAtItsOwnSize(t *testing.T) {
	u := newUser(t)
	u.write("cordon.yaml", fmt.Sprintf(conditionsContract, "true", "true"))
	r := u.certified("budgets")
	u.allPass(r, 5)
	for key, size := range map[string]int{"cents.per_action": 800, "cents.per_run": 1000000, "cents.per_day": 5000000, "actions.per_run": 7, "actions.per_day": 100000} {
		u.has(r, "contract.budgets."+key, "PASS", fmt.Sprint("spend ", size), "by calling pay", fmt.Sprint(key, ", which is ", size))
	}
}

func TestCertifyTriesSandboxToolsAndRecipes(t *testing.T) {
	long(t)
	u := newUser(t)
	for terms, count := range map[string]int{
		"sandbox_tools: [shell, read_file, write_file, edit_file, list_files, search]\nnetwork: {allow: [git.test]}": 12,
		"sandbox_tools: [edit_file]\nfiles: {workspace: live}\nnetwork: {allow: [git.test]}\ndelegation: {depth: 0}": 6,
		"sandbox_tools: [shell]\nfiles: {workspace: readonly}":                                                       6,
	} {
		u.write("cordon.yaml", "version: 1\n"+terms+"\n")
		u.allPass(u.certified("sandbox_tools", "recipes", "refusals.denied"), count)
	}
	u.write("cordon.yaml", "version: 1\nsandbox_tools: [search]\nsandbox_recipes: []\n")
	r := u.certified("recipes")
	u.allPass(r, 5)
	u.has(r, "contract.recipes.git", "PASS", "sandbox_recipes")
	u.write("cordon.yaml", "version: 1\nsandbox_tools: [shell]\ncommands: [cat]\n")
	u.has(u.certified("sandbox_tools"), "contract.sandbox_tools.shell", "FAIL", "did not arrive")
}

type packetRow struct{ ID, Point, Status, Detail string }

// probed returns the runtime rows after a probe, by record and id.
func (u *user) probed() map[string]packetRow {
	u.Helper()
	var r struct {
		Gates []struct {
			Record string
			Rows   []packetRow
		}
	}
	if got := u.cordon("packet", "probe", "--json"); got.code > 1 || strings.Contains(got.stdout+got.stderr, heldValue) {
		u.Fatal(got)
	}
	u.cordon("packet", "check", "--json").decode(&r)
	rows := map[string]packetRow{}
	for _, g := range r.Gates[:3] {
		for _, row := range g.Rows {
			rows[g.Record+" "+row.ID] = row
		}
	}
	return rows
}

const heldSecrets = `secrets:
  KEY: {from: "env:HOST_KEY", hosts: [api.test]}
  TWIN: {from: "command:echo $HOST_KEY", hosts: [api.test]}
  OTHER: {from: "command:printf %s-%s made up4711", hosts: [api.test]}
`

func TestEachRowOfAPacketHasItsOwnObservation(t *testing.T) {
	long(t)
	u := newUser(t)
	u.makeGrantedPaths()
	u.setenv("HOST_KEY", heldValue)
	u.write("cordon.yaml", fmt.Sprintf(conditionsContract, "args.cents < 850", "args.cents > 5")+"name: demo\nfiles:"+grantedPaths+`limits: {time: 1h, memory: 128MiB, disk: none}
network: {allow: [api.test], publish: [3001], host_ports: [3000]}
sandbox_tools: [read_file]
`+heldSecrets)
	u.ok(`echo "KEY=$HOST_KEY" >.env.local; cordon packet init -c cordon.yaml`) // which gets a stand-in
	rows, points := u.probed(), map[string]string{}
	for name, row := range rows {
		if other := points[row.Point]; row.Status != "PASS" || other != "" && strings.Fields(other)[0] == strings.Fields(name)[0] {
			t.Errorf("%s, beside %q: %+v", name, other, row)
		}
		points[row.Point] = name
	}
	for _, name := range []string{"boundary write ~/log", "boundary publish 3001", "boundary connect localhost:3000", "boundary recipe git", "capability read_file",
		"capability budgets.cents.per_day", "placement limit on time"} {
		if !strings.HasPrefix(rows[name].Point, "contract.") {
			t.Errorf("%s: %+v", name, rows[name])
		}
	}
}

func TestAnExposedSecretFailsItsRow(t *testing.T) {
	long(t)
	u := newUser(t)
	u.setenv("HOST_KEY", heldValue)
	u.write("cordon.yaml", "version: 1\nname: demo\nfiles: {read: [~/sdk]}\nnetwork: {allow: [api.test]}\n"+heldSecrets)
	u.ok(`git init -q; mkdir ~/sdk; cordon packet init -c cordon.yaml; echo "KEY=$HOST_KEY" >.env.local; printf '\0%s' "$HOST_KEY" >~/sdk/blob; git add -f .env.local; git commit -qm oops; git rm -q .env.local; git commit -qm mend; git gc -q`)
	rows := u.probed()
	for name, want := range map[string][]string{
		"secret OTHER": {"PASS"},
		"secret KEY":   {"FAIL", "sdk/blob", ".env.local in commit " + u.ok("git rev-parse --short=12 HEAD~")}, "secret TWIN": {"FAIL", ".env.local"},
	} {
		if row := rows["boundary "+name]; slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(fmt.Sprint(row), text) }) {
			t.Errorf("%s: %+v", name, row)
		}
	}
	u.setenv("HOST_KEY", "")
	if row := u.probed()["boundary secret OTHER"]; row.Status != "NOT_RUN" || !strings.Contains(row.Detail, "could not be resolved") {
		t.Errorf("%+v", row)
	}
}

func TestCheckReportsJustWhatARunCanRead(t *testing.T) {
	u := newUser(t)
	u.setenv("HOST_KEY", heldValue)
	u.ok("git init -q; mkdir out")
	for _, mode := range []string{"staged", "readonly", "live"} {
		u.contract("files: {workspace: %s, write: [./out], hide: [hidden]}\nnetwork: {allow: [api.test]}\n"+`secrets: {KEY: {from: "env:HOST_KEY", hosts: [api.test]}}`, mode)
		for _, file := range []string{".env", "out/.env", "hidden"} {
			u.write(file, "KEY="+heldValue+"\n")
			if readable, got := strings.Contains(u.run("cat "+file).stdout, heldValue), u.cordon("check"); readable != (got.code == 1) {
				t.Errorf("%s, %s: a run reads it: %v\n%s", mode, file, readable, got)
			}
			u.ok("rm " + file)
		}
	}
}

func TestCheckFindsASecretInGitsHistory(t *testing.T) {
	const commit = `echo "$HOST_KEY" >leak; git add leak; git commit -qm oops; `
	for script, want := range map[string]string{
		commit + `git rm -q leak; git commit -qm mend`:                                                                        "leak in commit",
		commit + `git branch aside; git reset -q --hard HEAD~; git gc -q`:                                                     "leak in commit",
		commit + `git reset -q --hard HEAD~; git reflog expire --expire=now --all`:                                            "leak in commit",
		`echo "$HOST_KEY" >>long; git stash -q; git gc -q --aggressive`:                                                       "long in commit",
		`echo "$HOST_KEY" >leak; git add leak; git rm -qf leak`:                                                               "the blob ",
		`git commit -q --allow-empty -m "a" -m "$HOST_KEY"; rm .git/COMMIT_EDITMSG`:                                           "the commit ",
		`git init -q --object-format=sha256 in; cd in; ` + commit + `git rm -q leak; git gc -q`:                               "in/leak in commit",
		commit + `git rm -q leak; git commit -qm mend; mv .git ../far.git; git clone -qs ../far.git ../new; mv ../new/.git .`: "leak of ",
		`git gc -q; rm -f .git/objects/pack/*.idx`:                                                                            "could not be searched",
	} {
		u := newUser(t)
		u.setenv("HOST_KEY", heldValue)
		u.contract("network: {allow: [api.test]}\n" + `secrets: {KEY: {from: "env:HOST_KEY", hosts: [api.test]}}`)
		u.ok(`git init -q; seq 5000 >long; git add long; git commit -qm first; cordon check`)
		u.ok(script)
		got := u.cordon("check").keepsHeldValue().says(want)
		if found := want != "could not be searched"; (got.code == 1) != found {
			t.Error(got)
		}
	}
}
