package catalog

import "testing"

func TestExecNeedsAnEntryForAnyCommand(t *testing.T) {
	for name, c := range map[string]struct {
		caller   Caller
		admitted bool
	}{
		"any command":   {Caller{UID: "7", Executable: Any, Parent: Any, Classes: []string{"dev"}}, true},
		"one command":   {Caller{UID: "7", Executable: "sha256:00", Parent: Any, Classes: []string{"dev"}}, false},
		"another class": {Caller{UID: "7", Executable: Any, Parent: Any, Classes: []string{"ops"}}, false},
		"another user":  {Caller{UID: "8", Executable: Any, Parent: Any, Classes: []string{"dev"}}, false},
		"one launcher":  {Caller{UID: "7", Executable: Any, Parent: "sha256:00", Classes: []string{"dev"}}, false},
		"an analyzer":   {Caller{UID: "7", Executable: Any, Parent: Any, Classes: []string{"dev"}, Analyzer: "judge"}, false},
	} {
		if err := (&Catalog{Callers: []Caller{c.caller}}).AdmitExec(7, "sha256:11", "dev"); (err == nil) != c.admitted {
			t.Errorf("%s: %v", name, err)
		}
	}
}
