package actioncmd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// draftContent drafts the entry of a resource or a prompt.
func draftContent(c *contract.Contract, target string, o toolcall.Offer, taken map[string]bool) string {
	_, upstream := contract.SplitName(o.Name)
	prefix := strings.TrimSuffix(o.Name, upstream)
	var about struct{ Name string }
	_ = json.Unmarshal(o.Annotations, &about) // a prompt has none there
	key := freeKey(c, prefix, cmp.Or(about.Name, upstream), taken)
	text := draftHead(key, target, o.Description)
	if prefix == contract.ResourcePrefix {
		text += fmt.Sprintf("    uri: %s\n", quoteYAML(upstream))
	} else if key != upstream {
		text += fmt.Sprintf("    name: %s\n", quoteYAML(upstream))
	}
	return text + "    pin: " + o.Digest + "\n"
}
