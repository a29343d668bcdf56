package contract

import (
	"strconv"
	"strings"
)

// A Protocol is a transport protocol.
type Protocol string

// The protocols that a rule can allow.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// DefaultPort is the port of a rule that names none.
const DefaultPort = 443

// A Rule allows one port of one host or, with Wildcard, of its subdomains.
type Rule struct {
	Host     Host
	Wildcard bool
	Port     uint16
	Protocol Protocol
}

// ParseRule reads [udp://][*.]HOST[:PORT]. An IPv6 address needs brackets
// before a port. The error is an *Error.
func ParseRule(spec string) (Rule, error) {
	rest, udp := strings.CutPrefix(spec, "udp://")
	if !udp {
		rest = strings.TrimPrefix(spec, "tcp://")
	}
	if strings.Contains(rest, "/") {
		return Rule{}, Problem(Quote(spec)+" is not HOST or HOST:PORT", HintForURL(rest))
	}
	host, port, hasPort := SplitPort(rest)
	rule, err := ParsePattern(host)
	if err != nil {
		return Rule{}, err
	}
	if udp {
		rule.Protocol = UDP
	}
	if hasPort {
		if rule.Port, err = ParsePort(port); err != nil {
			return Rule{}, err
		}
	} else if rule.Host.IsLocalhost() {
		return Rule{}, LocalhostNeedsPort()
	}
	return rule, nil
}

// Matches reports whether the rule names h, whatever the port.
func (r Rule) Matches(h Host) bool {
	if !r.Wildcard {
		return h == r.Host && h != Host{}
	}
	sub, ok := strings.CutSuffix(h.name, r.Host.name)
	return ok && strings.HasSuffix(sub, ".")
}

// Reaches reports whether the rule names a TCP port of h. The forms of localhost are one host.
func (r Rule) Reaches(h Host, port uint16) bool {
	return r.Port == port && r.Protocol == TCP && (r.Matches(h) || r.Host.IsLocalhost() && h.IsLocalhost())
}

// String returns the rule in the form that ParseRule reads, always with a port.
func (r Rule) String() string {
	s := r.Host.String()
	if r.Host.addr.Is6() {
		s = "[" + s + "]"
	}
	if r.Wildcard {
		s = "*." + s
	}
	if r.Protocol == UDP {
		s = "udp://" + s
	}
	return s + ":" + strconv.Itoa(int(r.Port))
}

// Pattern returns what parsePattern reads.
func (r Rule) Pattern() string {
	if r.Wildcard {
		return "*." + r.Host.String()
	}
	return r.Host.String()
}

// ParsePattern reads [*.]HOST into a rule for the default port and protocol.
func ParsePattern(pattern string) (Rule, error) {
	const wildcardForm = `a wildcard stands for the subdomains of one name, as in "*.example.test"`
	name, wildcard := strings.CutPrefix(pattern, "*.")
	if strings.Contains(name, "*") {
		return Rule{}, Problem(Quote(pattern)+" has a wildcard that is not a leading *.", wildcardForm)
	}
	host, err := ParseHost(name)
	switch {
	case err != nil:
		return Rule{}, err
	case wildcard && (host.name == "" || host.IsLocalhost()):
		return Rule{}, Problem(Quote(name)+" cannot take a wildcard", wildcardForm)
	case host.addr.IsUnspecified():
		return Rule{}, Problem(Quote(name)+" is not the address of a host", "name each host; for a port on this machine, write localhost:PORT")
	}
	return Rule{Host: host, Wildcard: wildcard, Port: DefaultPort, Protocol: TCP}, nil
}

// SplitPort cuts HOST:PORT in two. ok reports whether there was a port.
func SplitPort(s string) (host, port string, ok bool) {
	i := strings.LastIndexByte(s, ':')
	if i < 0 || strings.Contains(s[:i], ":") && !strings.HasSuffix(s[:i], "]") {
		return s, "", false
	}
	return s[:i], s[i+1:], true
}

// ParsePort reads a port number. The error is an *Error.
func ParsePort(s string) (uint16, error) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || s[0] == '0' {
		return 0, Problem(Quote(s)+" is not a port", "write one number from 1 to 65535")
	}
	return uint16(port), nil
}

// LocalhostNeedsPort is the error for a rule that names localhost alone.
func LocalhostNeedsPort() *Error {
	return Problem("localhost needs a port", "write localhost:PORT, as in localhost:5432")
}

// HintForURL turns a pasted URL into the rule that was probably meant.
func HintForURL(s string) string {
	scheme, rest, ok := strings.Cut(s, "://")
	if !ok {
		return "name one host, with no path or address range"
	}
	authority, _, _ := strings.Cut(rest, "/")
	authority = authority[strings.LastIndexByte(authority, '@')+1:]
	if _, _, hasPort := SplitPort(authority); !hasPort && scheme == "http" {
		authority += ":80"
	}
	return "write " + Quote(authority) + ", with no scheme or path"
}

// A QuietRule names a host, on any port, or with a glob of paths only those requests to it.
type QuietRule struct {
	Rule
	Path string
}

func (q QuietRule) String() string { return q.Pattern() + q.Path }
