package contract

import (
	"slices"
	"strconv"
	"strings"
)

// A RequestRule allows some HTTP requests to a TCP port.
type RequestRule struct {
	Rule
	// Methods are in upper case. Paths are globs that start with a slash, and
	// match a path whose escapes are decoded. Empty allows any.
	Methods, Paths []string
	// WebSocket also allows these requests to upgrade.
	WebSocket bool
}

// String returns the rule as an entry of network.allow, on one line.
func (r RequestRule) String() string {
	host := r.Host.String()
	if r.Wildcard {
		host = "*." + host
	}
	s := "{host: " + flowString(host)
	if r.Port != DefaultPort || r.Host.IsLocalhost() {
		s += ", port: " + strconv.Itoa(int(r.Port))
	}
	s += flowList("methods", r.Methods) + flowList("paths", r.Paths)
	if r.WebSocket {
		s += ", websocket: true"
	}
	return s + "}"
}

func flowList(key string, values []string) string {
	if len(values) == 0 {
		return ""
	}
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = flowString(value)
	}
	slices.Sort(quoted)
	return ", " + key + ": [" + strings.Join(quoted, ", ") + "]"
}

// flowString is yamlString for use between brackets, where readers differ on colons.
func flowString(s string) string {
	if strings.ContainsAny(s, ":/") {
		return strconv.Quote(s)
	}
	return yamlString(s)
}

// IsMethod reports whether a rule can name s. Methods are case-sensitive.
func IsMethod(s string) bool {
	return s != "" && len(s) <= 32 && s != "CONNECT" && strings.Trim(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") == ""
}
