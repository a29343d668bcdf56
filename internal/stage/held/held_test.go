package held

import "testing"

func TestReason(t *testing.T) {
	rules, err := New([]string{"deploy/**/*.yaml", "**/*.key", "{ops/prod,infra}/x", "./vault/"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	rules.Add("conf/base.yaml", "the contract")
	for _, c := range []struct {
		path       string
		link, held bool
	}{
		{"a/b/.ENVRC", false, true},
		{".vſcode/tasks.json", false, true},
		{"a.envrc", false, false},
		{".github/workflows/ci.yml", false, true},
		{".github/README.md", false, false},
		{".github", false, false},
		{".github", true, true},
		{"deploy/a/b.yaml", false, true},
		{"deploy/a", false, false},
		{"deploy/a", true, true},
		{"ops", true, true},
		{"vault/a", false, true},
		{"a/b.key", false, true},
		{"conf", true, true},
		{"conf/other.yaml", false, false},
		{".venv/bin/python", true, false},
	} {
		if why := rules.Reason(c.path, c.link); (why != "") != c.held {
			t.Errorf("%+v: reason %q", c, why)
		}
	}
	if _, err := New(nil, []string{"["}); err == nil {
		t.Error("a malformed glob was accepted")
	}
}

func TestBuiltinRowsAreFolded(t *testing.T) {
	for _, row := range builtin {
		if row.name != Fold(row.name) || row.why == "" {
			t.Errorf("%+v could never match, or has no reason", row)
		}
	}
}
