//go:build linux

package e2e

import (
	"slices"
	"strings"
	"testing"
)

func TestCatalogThatIsGoneRefusesUntilUninstalled(t *testing.T) {
	u := newCatalogUser(t)
	u.cordon("catalog", "uninstall").exits(1).says("no catalog is installed")
	u.catalogInstall(2, catalogAnyone)
	u.ok("cp -a ~/state/catalog ~/copy; rm -r ~/state/catalog*")
	u.cordon("catalog", "status").exits(1).says("CATALOG_MISSING")
	u.catalogRefuses("CATALOG_MISSING", u.run("echo ran")).says("cordon catalog uninstall")
	u.cordon("serve", "--listen", "127.0.0.1:0").fails().says("CATALOG_MISSING")
	u.cordon("catalog", "install", u.catalogSign(1, "2099-01-01", catalogAnyone)).exits(1).says("CATALOG_OLDER")
	u.cordon("catalog", "install", "../org/2.json").exits(0)
	u.run("echo $CLASS").prints("work")

	u.cordon("catalog", "uninstall").prints("uninstalled the user's catalog")
	u.cordon("catalog", "status").prints("no catalog is installed")
	u.run("echo ${CLASS:-none}").prints("none")
	want := []string{"install", "run CATALOG_MISSING", "serve CATALOG_MISSING", "install CATALOG_OLDER", "install", "uninstall"}
	if acts := u.catalogActs(); !slices.Equal(acts, want) {
		t.Errorf("the site log has %q", acts)
	}
	u.ok("cp -a ~/copy ~/state/catalog")
	u.catalogRefuses("CATALOG_OLDER", u.run("echo ran"))
	u.ok("rm -r ~/state/catalog ~/org/key; cordon key generate ~/org/key >~/org/key.pub")
	u.catalogInstall(1, catalogAnyone)
	u.ok("rm -r ~/state/catalog; cordon catalog uninstall")
	u.run("true").exits(0)
}

func TestCatalogKeyIsRotated(t *testing.T) {
	u := newCatalogUser(t)
	u.catalogInstall(1, catalogAnyone)
	u.run("true").exits(0)
	byOld := u.catalogSign(9, "2099-01-01", catalogAnyone)
	u.ok(`cordon proof export last -o ~/before; cd ~/org; mv key old; mv key.pub old.pub
		for name in middle key stranger; do cordon key generate $name >$name.pub; done
		cordon catalog rotate catalog.yaml --key old --to middle.pub
		cordon catalog rotate catalog.yaml --key stranger --to key.pub -o forged.json
		echo 'rotations: [middle.rotation.json]' >>catalog.yaml
		not cordon catalog rotate catalog.yaml --key middle --to old.pub
		not cordon catalog rotate catalog.yaml --key old --to key.pub
		not cordon catalog sign catalog.yaml --key old
		cordon catalog rotate catalog.yaml --key middle --to key.pub
		for name in old key; do { cordon key trust; echo "organisation acme $(sed -n 2p $name.pub)"; } >$name.trust; done`)
	for _, unvouched := range []string{"", "\nrotations: [forged.json]", "\nrotations: [key.rotation.json]"} {
		signed := u.catalogSign(2, "2099-01-01", catalogAnyone+unvouched)
		u.cordon("catalog", "install", signed).exits(1).says("CATALOG_UNTRUSTED")
		u.cordon("catalog", "install", signed, "--key", "../org/key.pub").exits(1).says("CATALOG_UNTRUSTED")
	}
	rotated := u.catalogSign(2, "2099-01-01", catalogAnyone+"\nrotations: [middle.rotation.json, key.rotation.json]")
	oldKey, newKey := u.ok("sed -n 2p ~/org/old.pub"), u.ok("sed -n 2p ~/org/key.pub")
	u.cordon("catalog", "install", rotated).exits(0).says("WIDENS  key: " + newKey + " in place of " + oldKey)
	if !slices.ContainsFunc(u.events("site"), func(e event) bool { return e.Detail["retired_key"] == oldKey && e.Detail["organisation_key"] == newKey }) {
		t.Error("the rotation is not on record")
	}
	u.run("true").exits(0)
	u.ok("cordon proof export last -o ~/after")
	u.cordon("proof", "verify", "../before", "--trust", "../org/old.trust").exits(0).says(`"acme" signed that catalog`)
	u.cordon("proof", "verify", "../after", "--trust", "../org/key.trust").exits(0).says(`"acme" signed that catalog`)
	u.cordon("proof", "verify", "../after", "--trust", "../org/old.trust").exits(0).says("was rotated to")
	u.cordon("proof", "verify", "../before", "--trust", "../org/key.trust").exits(1)

	u.cordon("catalog", "rollback").exits(0)
	u.run("echo $CLASS").prints("work")
	u.cordon("catalog", "status").exits(0).says("version 1", "key       "+newKey, "retired   "+oldKey)
	u.cordon("catalog", "install", byOld).exits(1).says("retired")
	u.cordon("catalog", "install", byOld, "--key", "../org/old.pub").exits(1).says("retired")
	u.cordon("catalog", "install", rotated).exits(0)
}

func TestCatalogPlanSaysWhatWouldStop(t *testing.T) {
	u := newCatalogUser(t)
	plan := func(version int, rest string) result {
		return u.cordon("catalog", "plan", u.catalogSign(version, "2099-01-01", rest), "--key", "../org/key.pub").exits(0)
	}
	u.contract("network: {allow: [a.test]}")
	if r := plan(1, catalogAnyone); strings.Contains(r.stdout, "STOPS") {
		t.Errorf("nothing would stop: %s", r)
	}
	u.contract("network: {allow: [c.test]}")
	u.run("touch made").exits(0)
	staged := u.shown("last").ID
	b := newBuilder(u, allHands)
	s := b.provision(nil)
	live := s.do("shell", fields{"command": "true"}, "").Run
	plan(1, catalogAnyone).says("STOPS   runs under the trusted contract "+u.ws+"/cordon.yaml", "adds c.test:443",
		"they go on: "+live, "can be applied: "+staged, "new sandboxes of the gateway of "+u.home+"/till.yaml")
	plan(1, "callers: [{uid: 4242, executable: any, classes: [work]}]").says("STOPS   every run and gateway of this user")
	plan(1, "callers: [{uid: any, executable: any, classes: [work, read]}]").says("pass no --class")

	u.write("../org/work.yaml", "version: 1\n"+allHands)
	u.catalogInstall(1, "callers: [{uid: any, executable: any, classes: [work, other]}]")
	b.ask(403, "POST", "", fields{})
	u.write("../org/read.yaml", "version: 1\nenvironments: [production]\n")
	plan(2, `callers: [{uid: any, executable: "`+u.catalogDigestOf("sh")+`", classes: [work]}]
production: {require: recovery-proven, trust: ["host ci `+u.ok("sed -n 2p ~/org/key.pub")+`"]}`).says(
		"STOPS   the class other for uid any", "STOPS   sandboxes of the class work under serve and mcp", "STOPS   the class read reaches production")
}
