package contract

import (
	"slices"
	"strings"
	"time"
)

// A Secret is a credential that stays outside the sandbox, and where it may be sent.
type Secret struct {
	// Name is the variable that holds the placeholder.
	Name  string
	From  SecretSource
	Hosts []Rule
	In    []Place
	// PlainHTTP lets it be sent without TLS, to loopback only.
	PlainHTTP bool
	// Refresh is how long a command's output is kept. Zero means the default.
	Refresh time.Duration
}

// Binds reports whether the secret may be sent to a port of h.
func (s Secret) Binds(h Host, port uint16) bool {
	return slices.ContainsFunc(s.Hosts, func(r Rule) bool { return r.Reaches(h, port) })
}

// A SourceKind says how a secret's value is found.
type SourceKind string

// A SecretSource says where a secret's value is found. It holds no secret.
type SecretSource struct {
	Kind SourceKind
	// Value is a variable, an absolute path, PATH#KEY, a command line, or "claude", "codex" or "gemini".
	Value string
	// Dir is the folder of the file that named the source, or "" for a preset.
	Dir string
	// Variable makes a file one of variables, such as .env, and names the one that has the value.
	Variable string
}

// String returns the source as a contract names it.
func (s SecretSource) String() string {
	if s.Variable != "" {
		return Dotenv + ":" + s.Value + "#" + s.Variable
	}
	return string(s.Kind) + ":" + s.Value
}

// Setting splits the value of a setting: source. The path may start with ~/.
func (s SecretSource) Setting() (path, key string) {
	i := strings.LastIndexByte(s.Value, '#')
	if i < 0 {
		return s.Value, ""
	}
	return s.Value[:i], s.Value[i+1:]
}

// A PlaceKind is a part of a request.
type PlaceKind string

// A Place is where a request may carry a secret. A header's name is in lower case.
type Place struct {
	Kind PlaceKind
	Name string
}

// String returns the place as a contract names it.
func (p Place) String() string { return string(p.Kind) + ":" + p.Name }

// FindSecret returns where a secret is in Secrets, or would be, and whether it is there.
func (c *Contract) FindSecret(name string) (int, bool) {
	return slices.BinarySearchFunc(c.Secrets, name, func(s Secret, name string) int { return strings.Compare(s.Name, name) })
}

// The kinds of source, as they are written before the colon.
const (
	FromEnv     SourceKind = "env"
	FromFile    SourceKind = "file"
	FromSetting SourceKind = "setting"
	FromCommand SourceKind = "command"
	FromLogin   SourceKind = "login"
)

// Dotenv is how a contract writes the kind of a file that has a Variable.
const Dotenv = "dotenv"

// The parts of a request that can carry a secret.
const (
	InHeader PlaceKind = "header"
	InQuery  PlaceKind = "query"
)
