package fleet

import (
	"testing"

	"github.com/cordon-run/cordon/internal/runs/admission"
)

func TestACallerThatNobodySetHasNoSandbox(t *testing.T) {
	all := &Sandboxes{open: map[string]*Sandbox{"operators": {}, "agents": {owner: "run"}}}
	for _, by := range []Caller{{}, Agent(nil), Operator("")} {
		if found := all.List(by); len(found) > 0 {
			t.Errorf("%+v finds %d", by, len(found))
		}
		if _, err := all.contractFor(by, "version: 1", admission.Ruling{}); err == nil {
			t.Errorf("%+v may give a contract", by)
		}
	}
	if found := all.List(Operator("bob")); len(found) != 2 {
		t.Errorf("an operator finds %d", len(found))
	}
}
