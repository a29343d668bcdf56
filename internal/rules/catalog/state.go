package catalog

import "time"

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
	Key      string   `json:"key"`
	Current  Revision `json:"current"`
	Previous Revision `json:"previous,omitzero"`
	// Highest is the newest revision that was ever installed.
	Highest Revision `json:"highest"`
}

// Install returns the state with c installed. The caller has opened c with the pinned key, if there is one.
func (s State) Install(c *Catalog, key string, now time.Time) (State, error) {
	if err := c.CheckTime(now); err != nil {
		return s, err
	}
	switch r := c.Revision(); {
	case s.Key != "" && (s.Key != key || s.Organisation != c.Organisation):
		return s, refuse(Untrusted, "this installation is pinned to the organisation %s and its key", s.Organisation)
	case r == s.Current: // a repair
	case r.Version < s.Highest.Version:
		return s, refuse(Older, "version %d is older than version %d, which has been installed", r.Version, s.Highest.Version)
	case r.Version == s.Highest.Version && r != s.Highest:
		return s, refuse(Older, "another catalog has been installed as version %d", r.Version)
	default:
		s.Previous, s.Current, s.Highest = s.Current, r, r
	}
	s.Organisation, s.Key = c.Organisation, key
	s.Serial++
	return s, nil
}

// Rollback returns the state with the previous revision in force. Highest stays.
func (s State) Rollback() State {
	s.Current, s.Previous = s.Previous, Revision{}
	s.Serial++
	return s
}
