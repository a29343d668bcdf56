package ops

import (
	"slices"
	"strings"
	"testing"
)

func TestOnlyWordsThatArePathsAreTranslated(t *testing.T) {
	table := map[string]string{"/tmp": "/real"}
	// Each has @ for a path that is translated, and /tmp for text that is not.
	for _, script := range []string{
		`cat @/a >'@/b';ls "@"&&cd @|tee --to=@/x 2>@/log`,
		`PATH=$PATH:@/bin @/run; if cat @/a; then echo /tmp >@/b; fi`,
		`echo '{"route":"/tmp/list"}' /tmp/x; printf %s "/tmp"; ls $(dirname @/a)`,
		"cat >@/a <<'END'\ncache=/tmp/cache\n/tmp/b\nEND\nls @ # it's /tmp\nls @\ncat <<-X <<< /tmp\n\t/tmp\n\tX\nls @",
		`grep -c "/tmp/x" @/g; sed -n /tmp/d @/g`,
		`python3 -c 'open("/tmp/a")'; git commit -m 'fix /tmp'`,
		`sh -lc 'cd @ && echo '\''/tmp'\'' >@/a'; bash -c "ls @"`,
		`ls /var/tmp /tmpfile ./tmp "$A"/tmp ${A}/tmp $(pwd)/tmp ~/tmp http://host/tmp /tmp.d`,
	} {
		if got := translateScript(strings.ReplaceAll(script, "@", "/tmp"), table); got != strings.ReplaceAll(script, "@", "/real") {
			t.Errorf("%s\nbecame\n%s", script, got)
		}
	}
	got := translateArgv([]string{"/bin/bash", "-l", "-c", "echo /tmp >/tmp/a", "/tmp"}, table)
	if !slices.Equal(got[3:], []string{"echo /tmp >/real/a", "/real"}) {
		t.Error(got)
	}
}

func FuzzTranslateScript(f *testing.F) {
	f.Add("sh -c ' cat <<\n\\")
	f.Add(`bash -c "; a=)/ '`)
	f.Fuzz(func(t *testing.T, script string) {
		if got := translateScript(script, map[string]string{"/tmp": "/tmp"}); got != script && !strings.Contains(script, `'"'"'`) && !strings.Contains(script, "\x00") {
			t.Errorf("%q became %q", script, got)
		}
	})
}
