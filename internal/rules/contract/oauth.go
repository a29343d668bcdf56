package contract

import (
	"strconv"
	"strings"
)

// OAuth says how a person signs in to a remote MCP server. With the zero value, all is discovered.
type OAuth struct {
	ClientID string   // of a client that was registered beforehand
	Issuer   string   // the only authorisation server that is accepted
	Scopes   []string // in place of those that the server names
	Port     uint16   // of the redirect to loopback; zero for any
}

func (o *OAuth) text() string {
	if o == nil {
		return ""
	}
	var parts []string
	if o.ClientID != "" {
		parts = append(parts, "client_id: "+flowString(o.ClientID))
	}
	if o.Issuer != "" {
		parts = append(parts, "issuer: "+flowString(o.Issuer))
	}
	if len(o.Scopes) > 0 {
		var scopes []any
		for _, scope := range o.Scopes {
			scopes = append(scopes, scope)
		}
		parts = append(parts, "scopes: "+flowValue(scopes))
	}
	if o.Port != 0 {
		parts = append(parts, "port: "+strconv.Itoa(int(o.Port)))
	}
	return entry("oauth", "{"+strings.Join(parts, ", ")+"}")
}
