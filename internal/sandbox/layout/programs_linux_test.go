package layout

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestWhatAScriptNeedsBesideIt(t *testing.T) {
	for _, c := range []struct {
		line, neighbour string
		shown           bool
	}{
		{`. "$(dirname "$0")/common.sh"`, "common.sh", true},
		{`source ~/bin/.functions`, ".functions", true},
		{`source helpers`, "helpers", true},
		{`exec java -cp "${0%/*}/classes" Main`, "classes/Main.class", true},
		{`exec "$BIN_DIR/internal/shared.sh"`, "internal/shared.sh", true},
		{`from util import run`, "util.py", true},
		{`import tool.main`, "tool/__init__.py", true},
		{`const cli = require('./cli')`, "cli.js", true},
		{`open(os.path.join(os.path.dirname(__file__), "table.json"))`, "table.json", true},
		{`true`, "libtool.so.1", true},
		{`true`, "lib/std.zig", true},
		{`true`, "activate", true},
		{`cd "$(dirname "$0")"; awk -f f.awk`, "f.awk", true},
		{"here=${0%/*}\ncd \"$here\" || exit\nsed -f ./f.sed", "f.sed", true},
		{`cd ~/bin && awk -f f.awk`, "f.awk", true},
		{`exec sh "$0.impl"`, "program.impl", true},
		{`awk -f "${0%.sh}.awk"`, "program.awk", true},
		{`exec sh "$0.impl"`, "other.impl", false},
		{`date >>"$0.log"`, "program.log", false},
		{`cd "$1"; awk -f f.awk`, "f.awk", false},
		{`dir=$(cd "$(dirname "$0")" && pwd); git config`, "config", false},
		{`cd "$(dirname "$0")"; cat notes.txt`, "notes.txt", false},
		{`true`, "lib/x/libx.so", true},
		{`true`, "lib/pkg/__init__.py", true},
		{`true`, "node_modules/a/package.json", true},
		{`jq . "$dir/lib/table.json"`, "lib/table.json", true},
		{`true`, "lib/.env", false},
		{`true`, "lib/diary.txt", false},
		{`true`, "libexec/taxes/2024.csv", false},
		{`true`, "node_modules/.env", false},
		{`. "$dir/lib/common.sh"`, "lib/passwords.csv", false},
		{`ls "$dir/data"`, "data/.env", false},
		{`true`, "secrets.sh", false},
		{`exec /usr/bin/env python`, "env", false},
		{`# see $dir/config`, "config", false},
		{`cat "$HOME/config"`, "config", false},
		{`. "$dir/common.sh.local"`, "local", false},
		{`. /etc/default/config`, "config", false},
		{`vim ~/bin/notes.txt`, "notes.txt", false},
		{`cat "$dir/.env"`, ".env", false},
		{`git --git-dir "$dir/.git" pull`, ".git/config", false},
		{`import json`, "json/dump", false},
	} {
		f := programFolder{dir: t.TempDir() + "/bin"}
		path := filepath.Join(f.dir, c.neighbour)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644),
			os.WriteFile(f.dir+"/program", []byte("#!/bin/sh\n"+c.line+"\n"), 0o755), f.sort()); err != nil {
			t.Fatal(err)
		}
		if shown := len(f.others) == 0; shown != c.shown {
			t.Errorf("%s beside %q: shown is %v", c.neighbour, c.line, shown)
		}
	}
}

func TestWhichSettingsAreSearched(t *testing.T) {
	for text, want := range map[string]bool{
		"# password = example\nretries = 3\n":             false,
		"<a><!-- <password>repopwd</password> --></a>":    false,
		"deb https://mirror.test/debian stable main":      false,
		"<!-- a --><password>summer</password><!-- b -->": true,
		"machine a.test login me password summer":         true,
		"# proxy = http://me:summer@proxy.test":           true,
		"export A=Zk8qT2vLx9Rw4N":                         true,
	} {
		if worthSearching(text) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
