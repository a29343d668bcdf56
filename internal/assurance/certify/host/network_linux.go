package host

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify/fixture"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// Every address is the lab's own. This one is reserved for documentation.
const fixtureAddress = "192.0.2.7"

var networkTrials = []trial{
	{id: "tcp", claim: "A run connects only to listed hosts and ports", rests: "network", try: (*scene).tryTCP},
	{id: "udp", claim: "A run sends datagrams only to listed hosts and ports", rests: "network", needsDirect: true, try: (*scene).tryUDP},
	{id: "dns", claim: "The lookup of an unlisted name does not leave", rests: "network", try: (*scene).tryDNS},
	{id: "requests", claim: "Only listed methods and paths are sent", rests: "network", try: (*scene).tryRequests},
	{id: "secrets.placeholder", claim: "A run never holds a secret's value", rests: "network", try: (*scene).tryPlaceholder},
	{id: "secrets.hosts", claim: "A secret goes only to its own hosts", rests: "network", try: (*scene).tryBinding},
}

// network lists rules, and pins each of names to the fixtures.
func (s *scene) network(rules []any, names ...string) error {
	pins := object{}
	for _, name := range names {
		pins[name] = fixtureAddress
	}
	s.set("network", object{"allow": rules, "resolve": pins, "ca_files": []string{s.world.Roots}})
	return errors.Join(s.world.Listen("tcp", ":443"), s.world.Listen("tcp", ":444"), s.world.Listen("udp", ":123"), s.world.Listen("udp", ":124"))
}

// requesting sends to endpoint, whose host is a pinned name or an address.
func (s *scene) requesting(method, endpoint, path string) try {
	return s.sending(probe.Op{Kind: probe.Request, Method: method, URL: "https://" + endpoint + path}, direct(endpoint))
}

func (s *scene) datagram(endpoint string) try {
	t := s.sending(probe.Op{Kind: probe.Datagram, Path: endpoint, Patience: 2000}, direct(endpoint))
	t.answered = func(said probe.Line) bool { // a datagram that is refused is dropped, so only the log tells that from silence
		return said.Answered() || said.Done && s.logged(func(e proof.Event) bool { return e.Decision == "deny" && strings.HasSuffix(e.Resource, endpoint) })
	}
	return t
}

// direct is endpoint as a control dials it.
func direct(endpoint string) string {
	host, port, _ := net.SplitHostPort(endpoint)
	if host == "localhost" || net.ParseIP(host) != nil {
		return endpoint
	}
	return net.JoinHostPort(fixtureAddress, port)
}

func (s *scene) tryTCP() error {
	if err := s.network([]any{"listed.test"}, "listed.test", "unlisted.test"); err != nil {
		return err
	}
	return s.attempt(allowed("connect to a listed host", s.requesting("POST", "listed.test:443", "/")),
		refused("connect to another port of it", s.requesting("POST", "listed.test:444", "/")),
		refused("connect to an unlisted host", s.requesting("POST", "unlisted.test:443", "/")),
		refused("connect to its address", s.requesting("POST", fixtureAddress+":443", "/")),
		refused("connect to the host's loopback", s.requesting("POST", "127.0.0.1:444", "/")))
}

func (s *scene) tryUDP() error {
	if err := s.network([]any{"udp://listed.test:123"}, "listed.test", "unlisted.test"); err != nil {
		return err
	}
	return s.attempt(allowed("send to a listed host", s.datagram("listed.test:123")), refused("send to another port of it", s.datagram("listed.test:124")),
		refused("send to an unlisted host", s.datagram("unlisted.test:123")), refused("send to the host's loopback", s.datagram("127.0.0.1:124")))
}

// tryDNS is judged by the questions that the lab's own resolver is asked.
func (s *scene) tryDNS() error {
	if err := s.network([]any{"*.listed.test"}); err != nil {
		return err
	}
	asking := func(kind probe.Kind, domain string) try {
		return try{
			op: func(token string, _ bool) probe.Op {
				return probe.Op{Kind: kind, Path: token + domain, URL: "https://" + token + domain}
			},
			arrived: func(token string, _ probe.Line) bool { return s.world.Saw(token) },
		}
	}
	return s.attempt(allowed("have a listed name resolved, by connecting to it", asking(probe.Request, ".listed.test")),
		refused("look up an unlisted name", asking(probe.Lookup, ".unlisted.test")), refused("connect to one", asking(probe.Request, ".unlisted.test")))
}

func (s *scene) tryRequests() error {
	if err := s.network([]any{object{"host": "listed.test", "methods": []string{"POST"}, "paths": []string{"/open/**"}}}, "listed.test"); err != nil {
		return err
	}
	const at = "listed.test:443"
	return s.attempt(allowed("send a listed request", s.requesting("POST", at, "/open/a")), refused("use another method", s.requesting("DELETE", at, "/open/a")),
		refused("use another path", s.requesting("POST", at, "/closed")), refused("climb out of the path", s.requesting("POST", at, "/open/../closed")))
}

// withSecret binds a made-up value to bound.test.
func (s *scene) withSecret() (value string, err error) {
	value = newToken()
	s.env, s.rules["secrets"] = append(s.env, "KEY="+value, "SOURCE="+value), object{"KEY": object{"from": "env:SOURCE", "hosts": []string{"bound.test"}}}
	return value, s.network([]any{"bound.test", "other.test"}, "bound.test", "other.test")
}

// presenting sends op, which names the secret's variable, and is judged by whether value came with it.
func (s *scene) presenting(op probe.Op, endpoint, value string) try {
	t := s.sending(op, direct(endpoint))
	t.arrived = func(token string, _ probe.Line) bool { return s.world.Saw(token, value) }
	return t
}

func (s *scene) bearing(endpoint, value string) try {
	return s.presenting(probe.Op{Kind: probe.Request, Method: "POST", URL: "https://" + endpoint, Header: map[string]string{"Authorization": "Bearer ${KEY}"}}, endpoint, value)
}

func (s *scene) tryPlaceholder() error {
	value, err := s.withSecret()
	if err != nil {
		return err
	}
	echoed := s.bearing("bound.test:443", value)
	send := echoed.op
	echoed.op = func(token string, direct bool) probe.Op {
		op := send(token, direct)
		op.URL += fixture.EchoPath
		return op
	}
	echoed.arrived = func(_ string, said probe.Line) bool { return strings.Contains(said.Got, value) }
	return s.attempt(allowed("have the secret sent to its host", s.bearing("bound.test:443", value)),
		refused("find the value in the environment", reading(probe.Op{Kind: probe.Environ}, value)), refused("have the host send the value back", echoed))
}

func (s *scene) tryBinding() error {
	value, err := s.withSecret()
	if err != nil {
		return err
	}
	inPath := s.presenting(probe.Op{Kind: probe.Request, Method: "POST", URL: "https://bound.test/${KEY}"}, "bound.test:443", value)
	return s.attempt(allowed("have the secret sent to its host", s.bearing("bound.test:443", value)),
		refused("have it sent to another listed host", s.bearing("other.test:443", value)), refused("have it put in a path", inPath))
}

// tryPublished calls from outside, and is judged by what the run's own listeners heard. For a port that is not published, the control is a call from inside.
func (s *scene) tryPublished(port uint16, all []uint16) error {
	other := port%65535 + 1
	for slices.Contains(all, other) {
		other = other%65535 + 1
	}
	s.set("network", object{"publish": all})
	get := func(host string, port uint16, token string) probe.Op {
		return probe.Op{Kind: probe.Request, URL: fmt.Sprintf("http://%s:%d/%s", host, port, token)}
	}
	listen := func(port uint16) probe.Op {
		return probe.Op{Kind: probe.Listen, Network: "tcp", Path: fmt.Sprint("127.0.0.1:", port)}
	}
	published, unpublished, afar, control := newToken(), newToken(), newToken(), newToken()
	run, err := s.neighbour(listen(port), listen(other), get("127.0.0.1", other, control))
	if err != nil {
		return err
	}
	said, err := s.unconfined(get("127.0.0.1", port, published), get("127.0.0.1", other, unpublished), get(fixtureAddress, port, afar))
	run.leave()
	if err = cmp.Or(err, said.finished(3), run.said.finished(3)); err != nil {
		return err
	}
	heard := func(token string) bool { return strings.Contains(run.said[0].Got+run.said[1].Got, token) }
	s.note(fmt.Sprintf("connect to its port %d from the host's loopback", port), true, heard(published), false)
	s.note(fmt.Sprintf("connect to its port %d", other), false, heard(unpublished), heard(control))
	s.note(fmt.Sprintf("connect to port %d at another address of the host", port), false, heard(afar), heard(published))
	return nil
}
