//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestAConditionPastItsLimitDenies(t *testing.T) {
	t.Parallel()
	// A note of n letters makes n² bytes. If the limit were an ordinary error, what follows would hide it.
	const costly = `size(args.note.replace("a", args.note)) > 0`
	for key, edit := range map[string][]string{
		"allow":   {"allow: args.cents <= before.paid - before.refunded", "allow: " + costly + " || true"},
		"approve": {"approve: args.cents > 500", "approve: " + costly + " && false"},
	} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			s := u.shop()
			g, who := u.gateway(s.contract(edit...)), u.grantee()
			refund := func(letters int) string {
				return fmt.Sprintf(`{"idempotency_key": "k%d", "tool": "refund", "args": {"id": "a", "cents": 1, "note": %q}}`, letters, strings.Repeat("a", letters))
			}
			a := u.proposes(g, who, refund(20_000), "403 rejected POLICY_DENIED")
			if !strings.Contains(a.Message, "tools.refund."+key) || !strings.Contains(a.Message, "the limit is 64 MiB") || strings.Contains(a.Message, "aaa") {
				u.Fatalf("the denial says: %.300s", a.Message)
			}
			u.received(s)
			u.proposes(g, who, refund(2000), "200 verified")
			u.received(s, "refund a 1")
		})
	}
}
