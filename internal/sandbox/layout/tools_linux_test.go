package layout

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func (l *Layout) madeFiles() (text string) {
	for _, file := range l.Root.Files {
		if Within(file.Path, l.Home) {
			text += string(file.Data)
		}
	}
	return text
}

func wantParts(t *testing.T, what, text, kept, lost string) {
	t.Helper()
	for want, parts := range map[bool]string{true: kept, false: lost} {
		for part := range strings.FieldsSeq(parts) {
			if strings.Contains(text, part) != want {
				t.Errorf("%s: %q: want %v in\n%s", what, part, want, text)
			}
		}
	}
}

func TestToolFilesKeepWhatCanWorkInside(t *testing.T) {
	for name, c := range map[string]struct{ text, kept, lost, told string }{
		".npmrc": {"\ufeffignore-scripts = true\r\n; _auth=hush\nomit[]=dev\nomit[]=peer\ninit-author-name=Me\n//a.test/:_password=hush\n_auth=hush\ncache=~/own\ncafile=~/own\n" +
			"@a:registry=https://me:hush@a.test/\n@b:registry=https://b.test/\nproxy=http://a.test:443\ntag=${ABSENT}\n",
			"ignore-scripts=true omit[]=dev omit[]=peer Me @a:registry=https://a.test/", "own b.test proxy ABSENT", `"b.test" /own"]} [ABSENT] credentials`},
		".yarnrc":                  {"ignore-scripts true\n\"//a.test/:_authToken\" hush\nregistry \"https://b.test\"\n", "ignore-scripts", "b.test", "b.test"},
		".yarnrc.yml":              {"enableScripts: false\nnpmScopes:\n  a: {npmRegistryServer: 'https://a.test', npmAuthIdent: 'me:hush', npmAlwaysAuth: true}\n", "enableScripts a.test", "Auth", "credentials"},
		".config/pnpm/config.yaml": {"minimumReleaseAge: 1440\n", "1440", "", ""},
		".config/pip/pip.conf":     {"[global]\nrequire-virtualenv = true\nextra-index-url =\n  https://a.test/x?k=hush\n[install]\nindex-url: https://b.test\n", "[global] require-virtualenv=true a.test/x", "b.test", "b.test"},
		".config/uv/uv.toml":       {"exclude-newer = '7 days'\n[[index]]\nname = 'lost'\nurl = 'https://b.test'\n[[index]]\nurl = 'https://a.test'\n", "exclude-newer a.test", "lost", "b.test"},
		".cargo/config.toml": {"[build]\njobs = 3\n[env]\nDB_PASSWORD = {value = 'hush'}\n[registry]\ntoken = 'hush'\n[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+https://b.test/'\n",
			"jobs", "replace-with", "b.test"},
		".bunfig.toml": {"token = hush", "", "", "valid"},
	} {
		h := newTestHome(t)
		rule, _ := contract.ParseRule("a.test")
		h.contract.Network.Allow = []contract.Rule{rule}
		h.write("own", "")
		h.write(name, c.text)
		l := h.layout()
		l.AddToolSettings()
		if err := l.AddHome(t.TempDir(), ""); err != nil {
			t.Fatal(err)
		}
		wantParts(t, name, l.madeFiles(), c.kept, c.lost+" hush")
		wantParts(t, name, fmt.Sprint(l.Gaps), c.told, "hush")
	}
}

func TestToolVariablesPassOrAreNamed(t *testing.T) {
	h := newTestHome(t)
	h.write("own/hook.js", "")
	h.contract.Env.Set = map[string]string{"CFLAGS": "-O0"}
	h.env = append(h.env, "CFLAGS=-O3", "MAKEFLAGS=-j3", "PYTHONPATH=src:"+h.path+"/own", "NODE_OPTIONS=--require "+h.path+"/own/hook.js",
		`MAVEN_OPTS=-Xmx1g -Drepo.password=hush -Dkey.secret="a hush"`, "GRADLE_OPTS=-Dhttps.proxyHost=p.test", "npm_config_ignore_scripts=true",
		"CARGO_REGISTRY_TOKEN=hush", "UV_INDEX_A_PASSWORD=hush", "CARGO_HOME=/usr", "PIP_INDEX_URL=https://me:hush@b.test", "OTHER=hush")
	l := h.layout()
	l.AddToolSettings()
	wantParts(t, "variables", fmt.Sprint(l.Env), "CFLAGS=-O0 MAKEFLAGS=-j3 PYTHONPATH=src -Xmx1g npm_config_ignore_scripts=true", "hush NODE_OPTIONS GRADLE CARGO PIP_")
	wantParts(t, "gaps", fmt.Sprint(l.Gaps), `$PYTHONPATH hook.js"]} [GRADLE_OPTS] $PIP_INDEX_URL`, "hush")
}

func TestVoltaShowsItsToolsAndNotItsLogs(t *testing.T) {
	for _, root := range []string{".volta", "moved"} {
		h := newTestHome(t)
		shown := map[string]bool{"bin/node": true, "tools/image/node/22/bin/node": true, "tools/user/platform.json": true, "layout.v4": true, "log/error.log": false}
		for name := range shown {
			h.write(root+"/"+name, "")
		}
		h.write(root+"/tools/image/node/22/etc/npmrc", "//a.test/:_authToken=Z3k9Qw7Lm2Xv8Rt5YpB4nC6d\n")
		h.env = []string{"PATH=" + h.path + "/" + root + "/bin", "VOLTA_HOME=" + h.path + "/" + root}
		l := h.layout()
		for name, want := range shown {
			if l.shows(h.path+"/"+root+"/"+name) != want {
				t.Errorf("%s/%s: want shown to be %v", root, name, want)
			}
		}
		wantParts(t, root, l.madeFiles()+fmt.Sprint(l.Env), withheld+" VOLTA_HOME=", "Z3k9")
	}
}
