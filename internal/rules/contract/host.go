package contract

import (
	"net/netip"
	"strings"
	"unicode/utf8"
)

// A Host is a normalised DNS name or an IP address. Two spellings of one host
// are equal under ==. The zero Host matches nothing.
type Host struct {
	name string
	addr netip.Addr
}

// ParseHost reads a name or an address; IPv6 may be in brackets. It refuses
// names that some resolvers read as addresses, such as 0x7f.1, and addresses
// with a zone. The error is an *Error.
func ParseHost(s string) (Host, error) {
	literal := s
	if len(s) > 2 && s[0] == '[' && s[len(s)-1] == ']' && strings.Contains(s, ":") {
		literal = s[1 : len(s)-1]
	}
	if addr, err := netip.ParseAddr(literal); err == nil {
		if addr.Zone() != "" {
			return Host{}, Problem("address "+Quote(s)+" has a zone", "remove the part from % on")
		}
		return HostOf(addr), nil
	}
	name := strings.TrimSuffix(s, ".")
	if fault, hint := nameFault(name); fault != "" {
		return Host{}, Problem(Quote(s)+" is not a host: "+fault, hint)
	}
	return Host{name: strings.ToLower(name)}, nil
}

// Localhost returns the host of that name.
func Localhost() Host { return Host{name: "localhost"} }

// HostOf returns the host for addr, without IPv4 mapping or zone.
func HostOf(addr netip.Addr) Host {
	return Host{addr: addr.Unmap().WithZone("")}
}

// Name returns the name in lower case with no trailing dot, or "" for an address.
func (h Host) Name() string { return h.name }

// Addr returns the address, if the host is one.
func (h Host) Addr() (netip.Addr, bool) { return h.addr, h.addr.IsValid() }

// String returns the name, or the address without brackets.
func (h Host) String() string {
	if h.addr.IsValid() {
		return h.addr.String()
	}
	return h.name
}

// IsLocalhost reports whether h is localhost, 127.0.0.1 or ::1.
func (h Host) IsLocalhost() bool {
	return h.name == "localhost" || h.addr == netip.IPv6Loopback() || h.addr == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

const hostForm = "write a name such as api.example.test, or an address such as 192.0.2.10"

func nameFault(name string) (fault, hint string) {
	if name == "" {
		return "it is empty", hostForm
	}
	if len(name) > 253 {
		return "it is longer than 253 characters", hostForm
	}
	for _, r := range name {
		if r >= utf8.RuneSelf {
			return "it is not ASCII", "write an international name in its xn-- form"
		}
		if !IsWordByte(byte(r)) && r != '-' && r != '.' {
			return "it contains " + Quote(string(r)), hostForm
		}
	}
	var last string
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 {
			return "each part between dots needs 1 to 63 characters", hostForm
		}
		if label[0] == '-' || label[len(label)-1] == '-' {
			return "a part starts or ends with a hyphen", hostForm
		}
		last = label
	}
	if isNumber(strings.ToLower(last)) {
		return "it ends in a number but is not a plain address", "write an IPv4 address as four decimal numbers with no leading zeros"
	}
	return "", ""
}

// isNumber reports whether inet_aton would take label for a number.
func isNumber(label string) bool {
	if digits, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return IsDigits(label)
}

// IsDigits reports whether s is one or more ASCII digits.
func IsDigits(s string) bool {
	return s != "" && strings.Trim(s, "0123456789") == ""
}

// IsWordByte reports whether b is an ASCII letter, a digit or an underscore.
func IsWordByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_'
}
