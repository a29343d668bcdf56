package store

import (
	"errors"
	"slices"
)

// gateways has the processes that serve a contract, by their worker's id.
const gateways Table[Gateway] = "gateway"

// A Gateway is a process that serves a contract.
type Gateway struct {
	Worker  string `json:"worker"`
	Host    string `json:"host,omitempty"`
	PID     int    `json:"pid"`
	Service string `json:"service"`
	// Class is set if a catalog gave it its contract, and ClassDigest is then that class's.
	Class       string `json:"class,omitempty"`
	ClassDigest string `json:"class_digest,omitempty"`
}

// NoteGateway says what a process of this state folder serves now, and forgets those that have ended.
func (s *Store) NoteGateway(g Gateway) error {
	all, err := gateways.List(s)
	if err != nil {
		return err
	}
	ended := slices.DeleteFunc(all, func(other Gateway) bool { return s.Peers.Alive(other.Worker) })
	g.Host = s.host
	return s.UpdateNoSync(func(tx *Tx) (err error) {
		for _, other := range ended {
			err = errors.Join(err, gateways.Delete(tx, other.Worker))
		}
		return errors.Join(err, gateways.Put(tx, g.Worker, g))
	})
}

// LiveGateways returns those of this state folder that are still running.
func (s *Store) LiveGateways() ([]Gateway, error) {
	all, err := gateways.List(s)
	return slices.DeleteFunc(all, func(g Gateway) bool { return g.Host != s.host || !s.Peers.Alive(g.Worker) }), err
}
