//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// developersHome has dotfiles behind links, git settings by several includes, and tools from version managers.
const developersHome = `cd ~
	program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
	mkdir -p dotfiles/git dotfiles/mise dotfiles/template/info .config .terminfo/m
	mv .gitconfig dotfiles/gitconfig; ln -s dotfiles/gitconfig .gitconfig; ln -s ../dotfiles/git ../dotfiles/mise .config/
	cat >>.gitconfig <<-'END'
		[include]
		path = ~/dotfiles/aliases
		[includeIf "hasconfig:remote.*.url:https://git.example.test/acme/**"]
		path = ~/dotfiles/work
		[includeIf "onbranch:main"]
		path = ~/dotfiles/on-main
		[core]
		excludesFile = ~/.ignored
		hooksPath = ~/.hooks
		[commit]
		template = ~/.message
		[init]
		templateDir = ~/dotfiles/template
		[diff "upper"]
		textconv = upper
		[credential]
		helper = store
	END
	printf '[alias]\nlast = log -1 --format=%%s\n' >dotfiles/aliases
	printf '[user]\nemail = me@acme.example.test\n' >dotfiles/work
	printf '[diff]\nnoprefix\n' >dotfiles/on-main
	printf '[status]\nshort\n[url "https://git.example.test/"]\ninsteadOf = work:\n' >dotfiles/git/config
	echo '*.txt diff=upper' >dotfiles/git/attributes; echo '*.swp' >dotfiles/ignored; echo Subject >dotfiles/message; echo mine >dotfiles/template/info/exclude
	program dotfiles/hooks/commit-msg 'echo "Checked: yes" >>"$1"'
	for name in ignored hooks message; do ln -s dotfiles/$name .$name; done
	program .local/bin/upper 'tr a-z A-Z <"$1"'

	for v in 20.0.0 22.0.0; do program .local/share/mise/installs/node/$v/bin/node "echo node $v"; done
	printf '[tools]\nnode = "20.0.0"\n[settings]\nauto_install = false\ndisable_tools = ["ruby"]\n' >dotfiles/mise/config.toml
	program .asdf/installs/ruby/3/bin/ruby 'echo ruby 3'; echo 'ruby 3' >.tool-versions
	program .asdf/shims/ruby 'exec ~/.asdf/installs/ruby/$(cut -d" " -f2 ~/.tool-versions)/bin/ruby'
	for v in 1 2; do program .nvm/versions/node/v$v/bin/npx "echo npx $v"; program .sdkman/candidates/kotlin/$v/bin/kotlin "echo kotlin $v"; done
	echo 'nvm() { PATH=$NVM_DIR/versions/node/v$2/bin:$PATH; }' >.nvm/nvm.sh; ln -s 2 .sdkman/candidates/kotlin/current
	program .local/share/fnm/node-versions/v1/installation/bin/corepack 'echo corepack 1'
	mkdir -p .local/state/fnm_multishells; ln -s ~/.local/share/fnm/node-versions/v1/installation .local/state/fnm_multishells/1
	python=$(readlink -f /usr/bin/python3) managed=.local/share/uv/python/cpython-3
	mkdir -p $managed.1/bin $managed.1/lib; cp $python $managed.1/bin/; ln -s /usr/lib/${python##*/} $managed.1/lib/; ln -s ~/$managed.1 $managed
	printf 'made-up|a terminal,\n\tcolors#77,\n' | tic -o .terminfo -

	cd project; git init -q; git remote add origin https://git.example.test/acme/app
	mkdir web; printf '[tools]\nnode = "22.0.0"\n[env]\nSTAGE = "dev"\n' >web/mise.toml; mise trust -q web/mise.toml; mise reshim
	~/$managed/bin/${python##*/} -m venv --without-pip .venv; echo .venv >.gitignore
	echo one >a.txt; git add .; git commit -qm one; echo two >>a.txt; touch a.swp new`

// everyday pairs commands with a part of what they print. None leaves a change.
var everyday = [][2]string{
	{`git status`, "?? new"},
	{`git diff`, "+TWO"},
	{`git last`, "one Checked: yes"},
	{`git var GIT_AUTHOR_IDENT | cut -d'>' -f1`, "me@acme"},
	{`git ls-remote --get-url work:a`, "https://git.example.test/a"},
	{`git check-ignore a.swp`, "a.swp"},
	{`d=$(mktemp -d); cd $d; git init -q; cat .git/info/exclude; GIT_EDITOR='sed -i 1s/$/!/' git commit -q --allow-empty; git last; rm -rf $d`, "mine\nSubject!"},
	{`node`, "node 20"},
	{`cd web; node; eval "$(mise env -s bash)"; echo $STAGE`, "node 22.0.0\ndev"},
	{`ruby`, "ruby 3"},
	{`npx; . $NVM_DIR/nvm.sh; nvm use 2; npx`, "npx 1\nnpx 2"},
	{`kotlin; $SDKMAN_DIR/candidates/kotlin/1/bin/kotlin`, "kotlin 2\nkotlin 1"},
	{`corepack`, "corepack 1"},
	{`.venv/bin/python -c 'import sys; print(sys.base_prefix)'`, "uv/python"},
	{`. .venv/bin/activate; python -c 'import sys; print(sys.prefix)'`, ".venv"},
	{`tput colors`, "77"},
	{`id -u; umask; pwd; echo $HOME $LANG; date -d @0`, "1970"},
}

func TestEverydayCommandsAreTheSameInside(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	u.need("git", "mise", "python3", "tic")
	u.setenv("MISE_OFFLINE", "1")
	u.ok(developersHome)
	tools := "~/.local/bin:~/.asdf/shims:~/.nvm/versions/node/v1/bin:~/.sdkman/candidates/kotlin/current/bin:~/.local/state/fnm_multishells/1/bin:~/.local/share/mise/shims:"
	u.setenv("PATH", strings.ReplaceAll(tools, "~", u.home)+u.getenv("PATH"))
	u.setenv("NVM_DIR", u.home+"/.nvm")
	u.setenv("SDKMAN_DIR", u.home+"/.sdkman")
	u.setenv("TERM", "made-up")
	var script string
	for _, command := range everyday {
		script += fmt.Sprintf("(%s) 2>&1 || echo status $?; echo ====\n", command[0])
	}
	outside := strings.Split(u.ok(script), "====")
	for range 2 { // the second run finds what the first left in the private home
		r := u.run(script).exits(0)
		inside := strings.Split(r.out(), "====")
		for i, command := range everyday {
			if !strings.Contains(outside[i], command[1]) || strings.TrimSpace(inside[i]) != strings.TrimSpace(outside[i]) {
				t.Errorf("%s\nwant %q\noutside: %s\ninside: %s", command[0], command[1], outside[i], inside[i])
			}
		}
		if r.stderr != "" {
			t.Errorf("Cordon says: %s", r.stderr)
		}
	}
	u.run(`not git config credential.helper; test ! -e ~/dotfiles/aliases`).exits(0)

	const token = "Z3k9Qw7Lm2Xv8Rt5YpB4nC6d"
	u.ok(`printf '[env]\nAPI_TOKEN = "` + token + `"\n' >>~/.config/mise/config.toml`)
	u.run(`node; mise env`).exits(0).says("node 20", "API_TOKEN", "credentials are replaced in").omits(token)
	u.contract("files: {read: [~/.config/mise/config.toml]}")
	u.run(`mise env`).exits(0).says(token)
}

func TestLargeFilesComeBackWithTheirPointers(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	u.need("git", "git-lfs")
	u.setenv("GIT_CONFIG_NOSYSTEM", "1")
	u.ok(`git lfs install --skip-repo; git init -q; git lfs track '*.bin'; seq 9000 >old.bin; git add .; git commit -qm old`)
	u.run(`rm old.bin; git checkout old.bin; seq 9000 | cmp - old.bin
		seq 8000 >new.bin; git add .; git commit -qm first; seq 7000 >new.bin; git commit -qam second`, "--apply").exits(0)
	u.sh(`git status -s; git cat-file -p HEAD:new.bin | grep -c oid; git checkout -q HEAD~; seq 8000 | cmp - new.bin; git lfs fsck >/dev/null; git checkout -q main`).prints("1")

	u.ok(`mv .git/lfs ~/large; git config lfs.storage ~/large`)
	r := u.run(`seq 6000 >new.bin; git commit -qm third new.bin`, "--apply").exits(0).says("files: {write: [")
	u.ok(advised(r, "copy them there with: ") + `; rm -r .git/lfs new.bin; git checkout new.bin; seq 6000 | cmp - new.bin`)
}

// advised returns the commands that Cordon printed after some words.
func advised(r result, words string) string {
	r.Helper()
	var commands []string
	for line := range strings.Lines(r.says(words).stderr) {
		if _, command, ok := strings.Cut(line, words); ok {
			commands = append(commands, strings.TrimSpace(command))
		}
	}
	return strings.Join(commands, "\n")
}

func TestGitSaysWhichProgramItLacks(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("git")
	u.ok(`git init -q; mkdir ~/own; printf '#!/bin/sh\ntr a-z n-za-m\n' >~/own/hide; chmod +x ~/own/hide; echo '*.txt filter=hide' >.gitattributes
		git config --global filter.hide.clean '~/own/hide'; git config --global core.pager '~/own/hide'`)
	const add = `echo plain >a.txt; git add a.txt; git show :a.txt`
	grant := advised(u.run(add).fails().says("core.pager"), "filter.hide.clean needs a file that the run lacks; to show it, add to the contract: ")
	u.run(add).fails().says(grant).omits("core.pager")
	u.cordon("check").says("core.pager")
	u.contract("%s", grant)
	u.run(add).prints("cynva").omits("lacks")
}

func TestPnpmUsesTheHostsStore(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("git", "pnpm", "openssl")
	registry := httptest.NewServer(http.FileServer(http.Dir(u.top + "/registry")))
	u.ok(`printf 'registry=` + registry.URL + `\nupdate-notifier=false\n' >.npmrc; git init -q; echo node_modules >.gitignore
		mkdir -p ../../registry/package ../other; cd ../../registry
		for n in used private; do
			echo "{\"name\":\"$n\",\"version\":\"1.0.0\"}" >package/package.json; echo code of $n >package/code; tar czf $n.tgz package
			printf '{"name":"%s","dist-tags":{"latest":"1.0.0"},"time":{"1.0.0":"2020-01-01T00:00:00.000Z"},"versions":{"1.0.0":{"name":"%s","version":"1.0.0","dist":{"tarball":"%s","integrity":"sha512-%s"}}}}' \
				$n $n ` + registry.URL + `/$n.tgz $(openssl sha512 -binary $n.tgz | base64 -w0) >$n
		done
		cd ~/project; echo '{}' | tee package.json >../other/package.json; cp .npmrc ../other; pnpm add used; cd ../other; pnpm add private`)
	registry.Close()
	const install = `rm -rf node_modules; pnpm install --offline --frozen-lockfile >&2; test ! -e .pnpm-store; cat node_modules/*/code`
	u.run(install + `; not grep -rs 'code of private' ~/.local; not grep -rs private ~/.cache`).prints("code of used")
	u.ok(`cp ../other/package.json ../other/pnpm-lock.yaml .`)
	u.run(install).prints("code of private")
}

func TestUvUsesTheHostsCache(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("uv", "python3")
	index := httptest.NewServer(http.FileServer(http.Dir(u.top + "/index")))
	u.ok(`for n in used private; do
			mkdir -p ../../index/$n ../other; cd ../../index/$n; info=$n-1.dist-info wheel=$n-1-py3-none-any.whl; mkdir $info; echo "print('code of $n')" >$n.py
			printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1\n' $n >$info/METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >$info/WHEEL; touch $info/RECORD
			python3 -m zipfile -c $wheel $n.py $info; echo "<html><a href=\"$wheel#sha256=$(sha256sum $wheel | cut -c-64)\">$wheel</a>" >index.html
			cd ~/project; [ $n = used ] || cd ../other
			printf '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3"\ndependencies = ["%s"]\n[[tool.uv.index]]\nurl = "%s"\ndefault = true\n' $n ` + index.URL + ` >pyproject.toml
			uv sync -q; rm -r .venv
		done`)
	index.Close()
	u.run(`uv run --offline python -c 'import used'; not grep -rs 'code of private' ~/.cache`).prints("code of used").omits("warning")
}

func TestMavenUsesTheHostsRepository(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	u.need("mvn")
	const pom = `<project><modelVersion>4.0.0</modelVersion>%s<packaging>pom</packaging></project>`
	const name = `<groupId>test.acme</groupId><artifactId>%s</artifactId><version>1</version>`
	for _, artifact := range []string{"parent", "private"} {
		dir := "../.m2/repository/test/acme/" + artifact + "/1/"
		u.write(dir+artifact+"-1.pom", fmt.Sprintf(pom, fmt.Sprintf(name, artifact)))
		u.write(dir+"_remote.repositories", artifact+"-1.pom>company-mirror=\n")
	}
	u.write("pom.xml", fmt.Sprintf(pom, "<parent>"+fmt.Sprintf(name, "parent")+"<relativePath/></parent><artifactId>app</artifactId>"))
	u.run(`mvn -B -q -o validate >&2; ls ~/.m2/repository/test/acme`).prints("parent")
}

func TestWhyAdvisesOnlyWhatARunAccepts(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok(`mkdir ~/sdk; ln -s ~/sdk link; echo made-up-value-1234 >token`)
	u.contract("files: {hide: [token]}\nsecrets: {KEY: {from: 'file:token', hosts: [a.example.test]}}")
	for _, path := range []string{u.home, u.top, "/var", "/dev/kvm", u.home + "/absent", u.home + "/.local", "./link", "./token"} {
		u.cordon("why", path).exits(1).says("is refused").omits("under files.read", "take that entry")
	}
	u.cordon("why", u.home+"/sdk").exits(1).says("under files.read")
}
