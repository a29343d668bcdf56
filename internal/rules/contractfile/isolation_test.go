package contractfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func loadWithKeys(t *testing.T, keys string) (*contract.Contract, error) {
	path := filepath.Join(t.TempDir(), contract.FileName)
	if err := os.WriteFile(path, []byte("version: 1\n"+keys), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, t.TempDir())
}

func TestAChildIsNeverLessConfined(t *testing.T) {
	for _, c := range []struct {
		parent, child string
		want          contract.Isolation // or "" if it is refused
	}{
		{"isolation: gvisor", "", contract.GVisor},
		{"isolation: gvisor", "limits: {time: 1m}", contract.GVisor},
		{"isolation: gvisor", "isolation: namespaces", ""},
		{"isolation: namespaces", "isolation: auto", ""},
		{"", "isolation: landlock", ""},
		{"", "isolation: gvisor", contract.GVisor},
		{"isolation: landlock", "isolation: auto", contract.Auto},
		{"", "nested: true", ""},
		{"nested: true", "nested: true", contract.Auto},
	} {
		parent, err := loadWithKeys(t, c.parent)
		if err != nil {
			t.Fatal(err)
		}
		text := c.child
		if text != "" {
			text = "version: 1\n" + text
		}
		child, err := Delegate(parent, text)
		if (err != nil) != (c.want == "") || err == nil && child.Isolation.OrAuto() != c.want {
			t.Errorf("%q under %q: %+v, %v", c.child, c.parent, child, err)
		}
	}
}

func TestProcessorShares(t *testing.T) {
	for text, want := range map[string]contract.CPU{"2": 2000, "0.5": 500, "0.07": 70, "0": 0, "-1": 0, "1e3": 0, "5000": 0, "two": 0, ".inf": 0} {
		c, err := loadWithKeys(t, "limits: {cpu: "+text+"}")
		if (err != nil) != (want == 0) || err == nil && c.Limits.CPU != want {
			t.Errorf("%s: %+v, %v", text, c, err)
		}
	}
}
