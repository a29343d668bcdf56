package stage

import (
	"fmt"
	"testing"
)

func TestProgressCountsPathsAndBytes(t *testing.T) {
	f := newFixture(t, Copy)
	var ends []string
	f.options.Progress = func(p Progress) {
		if p.Over {
			ends = append(ends, fmt.Sprint(p.Step, " ", p.Done, "/", p.Total, " ", p.Bytes))
		}
	}
	f.host("mkdir d; printf 123 >d/a; printf 45 >b")
	f.run("printf 1234567 >c; rm b")
	f.OnProgress(f.options.Progress)
	f.apply(Selection{})
	if got, want := fmt.Sprint(ends), "[copying the workspace 3/0 5 writing the changes 2/2 7]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
