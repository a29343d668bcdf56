package catalog

import (
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A Revision identifies one signed catalog. The zero Revision is none.
type Revision struct {
	Version int64  `json:"version"`
	Digest  string `json:"digest"`
}

// Revision identifies the catalog.
func (c *Catalog) Revision() Revision { return Revision{c.Version, c.Digest} }

// A State is what an installation remembers. The zero State has nothing installed.
type State struct {
	// Serial counts the changes, so that an earlier copy of the state can be told.
	Serial       int64  `json:"serial"`
	Organisation string `json:"organisation"`
	// Key is the pinned key, as proof.EncodeKey writes it.
	Key string `json:"key"`
	// Retired lists the keys that were rotated away. They install nothing more.
	Retired  []string `json:"retired,omitempty"`
	Current  Revision `json:"current"`
	Previous Revision `json:"previous,omitzero"`
	// Highest is the newest revision that was ever installed.
	Highest Revision `json:"highest"`
}

// Install returns the state with c installed. The pin moves to c's key if the pinned one has vouched for that.
func (s State) Install(c *Catalog, now time.Time) (State, error) {
	if err := c.CheckTime(now); err != nil {
		return s, err
	}
	key := proof.EncodeKey(c.Key)
	var retired []string
	for _, old := range c.Retired {
		retired = append(retired, proof.EncodeKey(old))
	}
	switch r := c.Revision(); {
	case slices.Contains(s.Retired, key):
		return s, refuse(Untrusted, "the key that signed it has been retired by a rotation")
	case s.Key != "" && (s.Key != key && !slices.Contains(retired, s.Key) || s.Organisation != c.Organisation):
		return s, refuse(Untrusted, "this installation is pinned to the organisation %s and its key", s.Organisation)
	case r == s.Current: // a repair
	case r.Version < s.Highest.Version:
		return s, refuse(Older, "version %d is older than version %d, which has been installed", r.Version, s.Highest.Version)
	case r.Version == s.Highest.Version && r != s.Highest:
		return s, refuse(Older, "another catalog has been installed as version %d", r.Version)
	default:
		s.Previous, s.Current, s.Highest = s.Current, r, r
	}
	s.Organisation, s.Key, s.Retired = c.Organisation, key, slices.Compact(slices.Sorted(slices.Values(append(retired, s.Retired...))))
	s.Serial++
	return s, nil
}

// Rollback returns the state with the previous revision in force. Highest stays, and so does the pinned key.
func (s State) Rollback() State {
	s.Current, s.Previous = s.Previous, Revision{}
	s.Serial++
	return s
}

// Uninstall returns the state with nothing installed or pinned.
func (s State) Uninstall() State { return State{Serial: s.Serial + 1} }

// Installed reports whether a catalog is meant to be in force.
func (s State) Installed() bool { return s.Key != "" }
