package fleet

import (
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/store"
)

func TestWhoMayUseASandbox(t *testing.T) {
	operators := &entry{}
	agents := &entry{Sandbox: store.Sandbox{Tenant: "acme", Owner: runOwner("run")}}
	public := &entry{Sandbox: agents.Sandbox, record: record{Recipe: Recipe{Settings: Settings{Network: Network{Public: true}}}}}
	for _, c := range []struct {
		by   Caller
		want [3]bool
	}{
		{Caller{}, [3]bool{}},
		{Agent(nil), [3]bool{}},
		{Operator("", nil), [3]bool{}},
		{Operator("bob", nil), [3]bool{true, true, true}},
		{Operator("bob", store.TenantLimit{"acme"}), [3]bool{false, true, true}},
		{Operator("bob", store.TenantLimit{"other"}), [3]bool{}},
		{Visitor(), [3]bool{false, false, true}},
	} {
		if got := [3]bool{c.by.mayUse(operators), c.by.mayUse(agents), c.by.mayUse(public)}; got != c.want {
			t.Errorf("%+v: %v", c.by, got)
		}
	}
	if _, err := new(Sandboxes).offeredTo(Visitor()); err == nil {
		t.Error("a visitor has a contract")
	}
}

func TestQuotasAreReadFromFlags(t *testing.T) {
	var q Quotas
	for _, text := range []string{"sandboxes=4, memory=1GiB", "a:b:cpu=2h", "a:b:sandboxes=9"} {
		if err := q.Set(text); err != nil {
			t.Fatal(err)
		}
	}
	if got := q.of("a:b"); got != (Quota{Sandboxes: 9, Stored: defaultStored, Memory: 1 << 30, CPU: 2 * time.Hour}) || q.of("") != (Quota{}) {
		t.Errorf("%+v", got)
	}
	if none := (Quotas{}); none.share("acme", 5) != 3 || none.share("default", 5) != 5 || q.share("acme", 5) != 5 {
		t.Error("a tenant's share is wrong")
	}
	for _, text := range []string{"", "sandboxes=0", "cpu=2", "memory=lots", ":cpu=1h", "disk=1GiB"} {
		if q.Set(text) == nil {
			t.Errorf("%q is taken", text)
		}
	}
}
