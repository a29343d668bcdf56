//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// notScript is the program "not", by which a script asserts that a command fails. The shell's own negation cannot
// do that, as sh -e ignores it. A command that could not be run, or a grep that met an error, proves nothing.
const notScript = `#!/bin/sh
"$@"
case $?:$1:$2 in
0:* | 126:* | 127:*) ;;
1:* | 2:grep:-*s*) exit 0 ;;
*:grep:* | *:test:*) ;;
*) exit 0 ;;
esac
echo "not: $1 should have failed in the usual way" >&2
exit 1
`

func TestNotFailsUnlessItsCommandDoes(t *testing.T) {
	u := newUser(t)
	u.run("not false; not grep x /dev/null; not grep -s x missing; not ls missing; echo on").prints("on")
	for _, command := range []string{"true", "grep x missing", "no-such-program"} {
		u.run("not " + command + "; echo on").exits(1)
	}
}

func TestNoScriptNegatesACommand(t *testing.T) {
	files, err := filepath.Glob("*_test.go")
	must(t, err)
	negation := regexp.MustCompile("(?m)(^|[;&|`\"(])\\s*! +(\\{|(grep|cat|git|curl|test|ls|cordon|env|ps) ).*")
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		for _, found := range negation.FindAll(text, -1) {
			t.Errorf("%s has %s, which sh -e would ignore; use not", file, found)
		}
	}
}
