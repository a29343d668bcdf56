package obeyed

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// project makes a home with a repository in "ws", and an environment that knows nothing else.
// The names of the files start at the workspace, and "$WS" in their text stands for it.
func project(t testing.TB, files map[string]string, env ...string) (workspace string, settings []string) {
	home := hostfs.Resolved(t.TempDir())
	workspace = home + "/ws"
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if name != "" && name != "TMPDIR" {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	for _, entry := range append([]string{"HOME=" + home, "GIT_CONFIG_NOSYSTEM=1"}, env...) {
		name, value, _ := strings.Cut(strings.ReplaceAll(entry, "$WS", workspace), "=")
		t.Setenv(name, value)
	}
	write := func(name, text string) {
		path := filepath.Join(workspace, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "$WS", workspace)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write(".git/HEAD", "ref: refs/heads/main\n")
	write("src/main.c", "")
	for name, text := range files {
		write(name, text)
		if filepath.IsLocal(name) && IsSettings(name) {
			settings = append(settings, name)
		}
	}
	return workspace, settings
}

// found returns what Find reports inside the workspace, apart from git's own folder.
func found(t *testing.T, workspace string, settings []string) string {
	var names []string
	for _, p := range Find(workspace, []Repo{{workspace, workspace + "/.git", workspace + "/.git"}}, settings) {
		if !filepath.IsAbs(p.Path) || p.Why == "" {
			t.Errorf("%+v is relative or has no reason", p)
		}
		rel, _ := filepath.Rel(workspace, p.Path)
		if filepath.IsLocal(rel) && !strings.HasPrefix(rel, ".git/") {
			names = append(names, rel)
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " ")
}

type files = map[string]string

func TestFind(t *testing.T) {
	for _, c := range []struct {
		name  string
		files files
		env   []string
		want  string
	}{
		{name: "nothing"},
		{"hooks by a tilde", files{".git/config": "[core]\nhooksPath = ~/ws/../ws/hooks"}, nil, "hooks"},
		{"hooks in the user's settings", files{"../.gitconfig": "[core]hooksPath=hooks"}, nil, "hooks"},
		{"hooks on another branch", files{".git/config": "[includeIf \"onbranch:x\"]\npath=../shared", "shared": "[core]\nhookspath=h\n[include]\npath=absent"}, nil, "absent h shared"},
		{"hooks in the environment", nil, []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=core.hooksPath", "GIT_CONFIG_VALUE_0=h", "GIT_CONFIG_GLOBAL=$WS/mine"}, "h mine"},
		{"git's commands", files{"ssh.conf": "", ".git/config": `[core]
			fsmonitor = true
			sshCommand = ssh -F ssh.conf
			attributesFile = attrs
			[filter "a.b"]
			clean = python3 tools/clean.py %f
			smudge = "sh -c 'cd tools && ./smudge >src/main.c'"
			[merge "m"]
			driver = \"$(git rev-parse --show-toplevel)/merge it\" %A
			[credential "https://a.test"]
			helper = !X=1 bin/cred
			[diff "d"]
			textconv = python -m conv.text
			[alias]
			x = !./chosen`}, nil, "attrs bin/cred conv/text.py conv/text/__main__.py merge it ssh.conf tools/clean.py tools/smudge"},
		{"no folders from commands", files{".git/config": "[hook \"l\"]\ncommand = lint . ./ src ./src/ .. $PWD $UNSET/src\n[core]\npager=./src\n[init]\ntemplateDir=."}, nil, ""},
		{"a program on PATH", files{".git/config": "[gpg]\nprogram=sign"}, []string{"PATH=/bin:$WS/bin"}, "bin/sign"},
		{"npm", files{"web/pre.js": "", "web/more": "git=./g", "web/.npmrc": "; git=./no\nscript-shell = ./sh # note\nnode-options=\"--require ./pre.js --title x\"\nuserconfig=more\npnpmfile[]=${NONE:-p.cjs}"}, nil, "web/g web/more web/p.cjs web/pre.js web/sh"},
		{"npm for the user", files{"../.npmrc": "global-pnpmfile=~/ws/g.cjs\nscript-shell=./sh"}, []string{"npm_config_git=$WS/git"}, "g.cjs git sh"},
		{"pnpm", files{"pnpm-workspace.yaml": "packages: [src]\nx: &x b.mjs\npnpmfile:\n  - a.cjs\n  - *x\n\"scriptShell\": ./sh"}, nil, "a.cjs b.mjs sh"},
		{"yarn", files{"a/.yarnrc.yml": "yarnPath: y.cjs\nplugins:\n- p.js\n- path: q.js\n  spec: src\ninjectEnvironmentFiles: ['vars?']", ".yarnrc": "# note\nyarn-path \"./old.js\""}, nil, "a/p.js a/q.js a/vars a/y.cjs old.js"},
		{"yarn above the workspace", files{"../.yarnrc.yml": "yarnPath: ws/y.cjs"}, nil, "y.cjs"},
		{"cargo", files{".cargo/more.toml": "build.rustc = 'bin/rustc'", ".cargo/config.toml": `include = [{ path = "more.toml", optional = true }]
			[build] # note
			jobs = 4
			rustc-wrapper = "tools/wrap"
			[target.'cfg(all(unix, a = "b.c"))']
			runner = [
				"sh", # note
				"run.sh",
			]
			linker = "clang"`}, []string{"CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=./ld", "RUSTC_WRAPPER=./w"}, ".cargo/more.toml bin/rustc ld run.sh tools/wrap w"},
		{"mise", files{"e.sh": ". ./deeper.sh", ".config/mise/config.ci.toml": "[env]\n_.source = '{{ config_root }}/e.sh'\n_.file = ['a.json', {path = \"b\"}]\n_.path = ['src']\n[hooks]\nenter = \"\"\"\n./enter\n\"\"\"\n[tasks.a]\nrun = './chosen'"}, nil, "a.json b deeper.sh e.sh enter"},
		{"direnv", files{"sub/.envrc": "dotenv vars", ".envrc": "# source no\nif true; then source_env_if_exists .envrc.local; fi\nsource_env sub\nPATH_add src\nuse flake\nexport A=\"$(./token src/main.c)\"\nwatch_file src/main.c\n. \"$PWD/x y\""}, nil, ".envrc.local flake.lock flake.nix sub/vars token x y"},
		{"a script that sources itself", files{".envrc": "source ./.envrc"}, nil, ".envrc"},
		{"lefthook", files{"lefthook.toml": "source_dir = 'hooks'\nextends = ['more.yml']", "more.yml": "rc: ./rc\npre-commit:\n  jobs:\n  - run: ./lint", "a/.lefthook.jsonc": "// note\n{\"source_dir_local\": \"mine\"}"}, nil, "a/mine hooks more.yml rc"},
		{"an agent's hook", files{".claude/settings.json": `{"hooks": {"Stop": [{"hooks": [{"command": "\"$CLAUDE_PROJECT_DIR\"/stop.sh ."}]}]}}`}, nil, "stop.sh"},
		{"a package's own settings", files{"node_modules/a/.npmrc": "git=./g"}, nil, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			workspace, settings := project(t, c.files, c.env...)
			if got := found(t, workspace, settings); got != c.want {
				t.Errorf("found %q, want %q", got, c.want)
			}
		})
	}
}

func TestHooksAtTheTopAreNamedOneByOne(t *testing.T) {
	workspace, _ := project(t, files{".git/config": "[core]\nhooksPath = ."})
	names := strings.Fields(found(t, workspace, nil))
	if !slices.Contains(names, "pre-commit") || slices.Contains(names, ".") {
		t.Errorf("found %q", names)
	}
}

func TestRulesAreFolded(t *testing.T) {
	for _, tool := range tools {
		for _, r := range tool.rules {
			if r.keys != foldKey(r.keys) || r.why == "" {
				t.Errorf("%+v could never match, or has no reason", r)
			}
		}
	}
}

func FuzzParsers(f *testing.F) {
	f.Add("[a.'b']\nc = [{d = \"\\u00e9\"}, '''e''']\n")
	f.Add("a: &a [*a, *a]\n<<: *a\n? b\n: !!str |\n  c\n")
	f.Add("source \"$(a 'b' >c)\" # d\nuse flake .#x\n")
	f.Fuzz(func(_ *testing.T, text string) {
		for _, t := range tools {
			for _, s := range t.parse([]byte(text)) {
				splitCommands(expand(s.value, "/"))
			}
		}
	})
}

func BenchmarkFind(b *testing.B) {
	workspace, settings := project(b, files{
		"../.gitconfig":       "[user]\nname = A\n[core]\neditor = vim\n[filter \"lfs\"]\nclean = git-lfs clean -- %f\n",
		".git/config":         "[core]\nhooksPath = .husky/_\n[remote \"origin\"]\nurl = ../a\n",
		".npmrc":              "engine-strict=true\n",
		"pnpm-workspace.yaml": "packages:\n  - apps/*\n  - libs/*\n",
	})
	for b.Loop() {
		Find(workspace, []Repo{{workspace, workspace + "/.git", workspace + "/.git"}}, settings)
	}
}
