package contract

import (
	"fmt"
)

// Depth returns how many generations of child runs may descend from a run.
func (c *Contract) Depth() int64 {
	if c.DelegationDepth == nil {
		return 1
	}
	return *c.DelegationDepth
}

func (c *Contract) delegationText() string {
	if c.DelegationDepth == nil {
		return ""
	}
	return block("delegation", fmt.Sprintf("depth: %d\n", *c.DelegationDepth))
}

// MaxDepth is the most generations of child runs that a contract can allow.
const MaxDepth = 4
