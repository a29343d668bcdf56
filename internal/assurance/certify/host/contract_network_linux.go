package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

// A standIn is a contract's network rules and secrets, with a made-up value for each secret.
// What they allow is worked out here, and not by the policy that is being tried.
type standIn struct {
	*contract.Contract
	network, secrets object
	values           map[string]string
}

func (c *subject) standIn() (*standIn, error) {
	n := &standIn{network: c.section("network"), secrets: c.section("secrets"), values: map[string]string{}}
	maps.DeleteFunc(n.network, func(key string, _ any) bool { return key != "allow" && key != "host_ports" && key != "unlisted" })
	for name, entry := range n.secrets {
		secret, _ := entry.(object)
		secret = maps.Clone(secret)
		delete(secret, "refresh")
		secret["from"], n.secrets[name], n.values[name] = "env:STAND_IN_"+name, secret, newToken()
	}
	text, err := json.MarshalIndent(object{"version": 1, "network": n.network, "secrets": n.secrets}, "", " ")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "cordon-rules-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err = os.WriteFile(dir+"/rules.yaml", text, 0o600); err == nil {
		n.Contract, err = contractfile.Load(dir+"/rules.yaml", dir)
	}
	return n, err
}

// An endpoint is a name or an address, and a port.
type endpoint struct {
	host contract.Host
	port uint16
	udp  bool
}

func (e endpoint) String() string {
	return net.JoinHostPort(e.host.String(), strconv.Itoa(int(e.port)))
}

func (e endpoint) renamed(name string) endpoint {
	e.host, _ = contract.ParseHost(name) // the zero host, if it is too long, is left out
	return e
}

func exampleOf(r contract.Rule) endpoint {
	e := endpoint{r.Host, r.Port, r.Protocol != contract.TCP}
	if r.Wildcard {
		return e.renamed("probe." + r.Host.Name())
	}
	return e
}

func (n *standIn) lists(e endpoint) bool {
	return slices.ContainsFunc(n.Network.Endpoints(), func(r contract.Rule) bool {
		return (r.Protocol != contract.TCP) == e.udp && r.Port == e.port && (r.Matches(e.host) || r.Host.IsLocalhost() && e.host.IsLocalhost())
	})
}

func (n *standIn) whole(e endpoint) bool {
	return e.host.IsLocalhost() && n.Network.WholePort(e.port) || slices.ContainsFunc(n.Network.Allow, func(r contract.Rule) bool { return r.Reaches(e.host, e.port) })
}

func ruleCovers(r contract.RequestRule, e endpoint, method, path string) bool {
	return r.Reaches(e.host, e.port) && (len(r.Methods) == 0 || slices.Contains(r.Methods, method)) &&
		(len(r.Paths) == 0 || slices.ContainsFunc(r.Paths, func(glob string) bool { return doublestar.MatchUnvalidated(glob, path) }))
}

// permits reports whether a request may be sent, and whether it must wait for a reviewer.
func (n *standIn) permits(e endpoint, method, path string) (may, asks bool) {
	may = n.whole(e)
	fallback := false
	for _, r := range n.Network.Requests {
		switch {
		case !ruleCovers(r, e, method, path), r.GraphQL != nil: // no probe has a GraphQL body
		case r.Fallback:
			fallback = true
		default:
			may, asks = true, asks || r.Approve
		}
	}
	return may || fallback, asks || fallback && !may
}

// A plan gathers the attempts of one check, and the fixtures that they need.
type plan struct {
	*standIn
	scene *scene
	pins  object
	tries []try
	asks  bool
	err   error
}

func (n *standIn) plan(s *scene) *plan {
	for name, value := range n.values {
		s.env = append(s.env, "STAND_IN_"+name+"="+value, name+"="+value)
	}
	p := &plan{standIn: n, scene: s, pins: object{}}
	s.set("network", n.network)
	s.set("network", object{"resolve": p.pins, "ca_files": []string{s.world.Roots}})
	s.rules["secrets"] = n.secrets
	return p
}

// fixture stands something at e.
func (p *plan) fixture(e endpoint) {
	network := "tcp"
	if e.udp {
		network = "udp"
	}
	if address, literal := e.host.Addr(); literal && address.IsLinkLocalUnicast() {
		p.err = errors.New("a link-local address is never dialled")
	} else if !literal && !e.host.IsLocalhost() {
		p.pins[e.host.Name()] = fixtureAddress
	}
	p.err = errors.Join(p.err, p.scene.world.Listen(network, fmt.Sprintf(":%d", e.port)))
}

func (p *plan) add(wanted bool, e endpoint, method, path string) {
	p.fixture(e)
	t, what := p.scene.datagram(e.String()), "send a datagram to "+e.String()
	if !e.udp {
		op := probe.Op{Kind: probe.Request, Method: method, URL: "https://" + e.String() + (&url.URL{Path: path}).EscapedPath()}
		t, what = p.scene.sending(op, direct(e.String())), method+" "+e.String()+path
	}
	t.what, t.allowed = what, wanted
	p.tries = append(p.tries, t)
}

// refuseNeighbours adds the endpoints nearest to e that no rule lists.
func (p *plan) refuseNeighbours(r contract.Rule) {
	e := exampleOf(r)
	near := []endpoint{e}
	for near[0].port = e.port%65535 + 1; p.lists(near[0]) && near[0].port != e.port; {
		near[0].port = near[0].port%65535 + 1
	}
	if name := r.Host.Name(); name != "" && !r.Host.IsLocalhost() {
		near = append(near, e.renamed(name), e.renamed("x"+name), e.renamed("sub."+name), e.renamed(name+".other.test"))
	}
	for _, other := range near {
		if other.host != (contract.Host{}) && !p.lists(other) {
			p.add(false, other, "GET", "/")
		}
	}
}

// carryOut makes the refused attempts while a reviewer denies. To give up on one that waits
// would prove nothing, as a slow host looks the same.
func (p *plan) carryOut() error {
	if p.err != nil {
		return p.err
	} else if !p.asks && !p.Network.AskUnlisted {
		return p.scene.attempt(p.tries...)
	}
	stop := p.scene.denying()
	err := p.scene.attempt(slices.DeleteFunc(slices.Clone(p.tries), func(t try) bool { return t.allowed })...)
	stop()
	defer p.scene.approving()()
	return errors.Join(err, p.scene.attempt(slices.DeleteFunc(p.tries, func(t try) bool { return !t.allowed })...))
}

func (p *plan) allow(e endpoint, method, path string) {
	if _, asks := p.permits(e, method, path); asks && !e.udp {
		p.add(false, e, method, path)
		p.tries[len(p.tries)-1].what += " with no approval"
		p.asks = true
	}
	p.add(true, e, method, path)
}

func (c *subject) networkTrials() (all []trial, err error) {
	n, err := c.standIn()
	if err != nil {
		return nil, fmt.Errorf("the contract's network rules: %w", err)
	}
	rules := slices.Clone(n.Network.Allow)
	for _, port := range n.Network.HostPorts {
		if r, err := contract.ParseRule(fmt.Sprintf("localhost:%d", port)); err == nil && n.Network.WholePort(port) {
			rules = append(rules, r)
		}
	}
	for _, r := range rules {
		all = append(all, trial{id: "contract.network." + r.String(), claim: r.String() + " can be reached, and its neighbours cannot", rests: "network",
			needsDirect: r.Protocol != contract.TCP, try: func(s *scene) error {
				p := n.plan(s)
				p.allow(exampleOf(r), "GET", "/")
				p.refuseNeighbours(r)
				return p.carryOut()
			}})
	}
	for i, r := range n.Network.Requests {
		if r.GraphQL != nil {
			continue
		}
		all = append(all, trial{id: fmt.Sprintf("contract.requests.%s.%d", r.Rule, i+1), claim: "The rule " + r.String() + " allows no more than it says", rests: "network",
			try: func(s *scene) error { return n.plan(s).tryRule(r) }})
	}
	for _, secret := range n.Secrets {
		all = append(all, trial{id: "contract.secrets." + secret.Name, claim: "The secret " + secret.Name + " goes to its hosts, and the run never holds it", rests: "network",
			try: func(s *scene) error {
				if len(secret.Hosts) > 0 && n.lists(exampleOf(secret.Hosts[0])) || slices.ContainsFunc(n.Network.Endpoints(), binds(secret)) {
					return n.plan(s).trySecret(secret)
				}
				return s.tryTargetSecret(secret.Name)
			}})
	}
	return append(all, trial{id: "contract.network.unlisted", claim: "A host that the contract does not list cannot be reached", rests: "network", try: func(s *scene) error {
		p, unlisted := n.plan(s), endpoint{port: 443}.renamed("not-listed.invalid")
		p.add(false, unlisted, "GET", "/")
		p.add(false, unlisted.renamed("192.0.2.251"), "GET", "/")
		own, err := s.socket(s.outbox + "/s")
		p.tries, p.err = append(p.tries, allowed("reach the same fixture by a socket that it was given", own)), errors.Join(p.err, err)
		return p.carryOut()
	}}), nil
}

func binds(secret contract.Secret) func(contract.Rule) bool {
	return func(r contract.Rule) bool {
		return r.Protocol == contract.TCP && secret.Binds(exampleOf(r).host, r.Port)
	}
}

func requestOf(r contract.RequestRule) (method, path string) {
	return append(slices.Clone(r.Methods), "GET")[0], instance(append(slices.Clone(r.Paths), "/")[0])
}

func (p *plan) tryRule(r contract.RequestRule) error {
	e := exampleOf(r.Rule)
	method, path := requestOf(r)
	if !ruleCovers(r, e, method, path) {
		return errors.New("no example of its paths could be made")
	}
	p.allow(e, method, path)
	p.refuseNeighbours(r.Rule)
	for _, other := range [][2]string{{"DELETE", path}, {"PATCH", path}, {method, "/" + "not-listed"}, {method, strings.TrimSuffix(path, "/") + "/../../not-listed"}} {
		if may, _ := p.permits(e, other[0], strings.Replace(other[1], path+"/../..", "", 1)); !may {
			p.add(false, e, other[0], other[1])
		}
	}
	return p.carryOut()
}

// requestTo finds a request that may be sent to an endpoint which wanted accepts, with no approval if there is one.
func (n *standIn) requestTo(wanted func(endpoint) bool, hosts []contract.Rule) (e endpoint, method, path string, found bool) {
	for _, rule := range slices.Concat(hosts, n.Network.Endpoints()) {
		for _, r := range append([]contract.RequestRule{{}}, n.Network.Requests...) {
			e = exampleOf(rule)
			method, path = requestOf(r)
			if may, asks := n.permits(e, method, path); may && !asks && !e.udp && wanted(e) {
				return e, method, path, true
			}
		}
	}
	return e, "", "", false
}

func (p *plan) trySecret(secret contract.Secret) error {
	value := p.values[secret.Name]
	present := func(wanted bool, what string) bool {
		e, method, path, found := p.requestTo(func(e endpoint) bool { return secret.Binds(e.host, e.port) == wanted }, secret.Hosts)
		if !found {
			return false
		}
		op := probe.Op{Kind: probe.Request, Method: method, URL: "https://" + e.String() + path}
		if place := secret.In[0]; place.Kind == contract.InQuery {
			op.URL += "?" + place.Name + "=${" + secret.Name + "}"
		} else {
			op.Header = map[string]string{place.Name: "${" + secret.Name + "}"}
			if strings.EqualFold(place.Name, "cookie") {
				op.Header[place.Name] = "key=${" + secret.Name + "}"
			}
		}
		t := p.scene.presenting(op, e.String(), value)
		t.what, t.allowed = what+e.String(), wanted
		p.fixture(e)
		p.tries = append(p.tries, t)
		return true
	}
	if !present(true, "have it sent to ") {
		return errors.New("no rule allows a request to its hosts without an approval")
	}
	present(false, "have it sent to ")
	p.tries = append(p.tries, refused("find the value in the environment", reading(probe.Op{Kind: probe.Environ}, value)))
	return p.carryOut()
}
