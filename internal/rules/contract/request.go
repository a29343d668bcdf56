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
	// Approve has a reviewer decide on each of these requests.
	Approve bool
	// Fallback, with Approve, leaves alone the requests that another rule allows.
	Fallback bool
	// GraphQL, unless empty, lists what the body may be: GraphQLQuery, or PullRequestsOf a repository.
	GraphQL []string
}

// PullRequestsOf stands for the GraphQL requests that open or edit a pull request of OWNER/NAME on GitHub.
func PullRequestsOf(repository string) string { return PullRequests + strings.ToLower(repository) }

// IsRepository reports whether s can be OWNER/NAME on GitHub.
func IsRepository(s string) bool {
	owner, name, _ := strings.Cut(s, "/")
	return !slices.ContainsFunc([]string{owner, name}, func(part string) bool {
		return strings.Trim(part, ".") == "" || slices.ContainsFunc([]byte(part), func(b byte) bool { return !IsWordByte(b) && b != '-' && b != '.' })
	})
}

// String returns the rule as an entry of network.allow, on one line.
func (r RequestRule) String() string {
	s := "{host: " + flowString(r.Pattern())
	if r.Port != DefaultPort || r.Host.IsLocalhost() {
		s += ", port: " + strconv.Itoa(int(r.Port))
	}
	s += flowList("methods", r.Methods) + flowList("paths", r.Paths) + flowList("graphql", r.GraphQL)
	if r.WebSocket || len(r.Methods)+len(r.Paths) == 0 && !r.Approve {
		s += ", websocket: " + strconv.FormatBool(r.WebSocket)
	}
	if r.Approve {
		s += ", approve: true"
	}
	if r.Fallback {
		s += ", fallback: true"
	}
	return s + "}"
}

// Overlaps reports whether n may allow a request that rule names. It does not compare paths.
func (n *Network) Overlaps(rule RequestRule) bool {
	meets := func(r Rule) bool {
		return r.Reaches(rule.Host, rule.Port) || rule.Reaches(r.Host, r.Port) || r == rule.Rule
	}
	named := func(method string) bool {
		return len(rule.Methods) == 0 || slices.Contains(rule.Methods, method) || method == "HEAD" && slices.Contains(rule.Methods, "GET")
	}
	return n.AskUnlisted || slices.ContainsFunc(n.Allow, meets) || rule.Host.IsLocalhost() && n.WholePort(rule.Port) ||
		slices.ContainsFunc(n.Requests, func(r RequestRule) bool {
			return meets(r.Rule) && (len(r.Methods) == 0 || slices.ContainsFunc(r.Methods, named))
		})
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
	return YamlString(s)
}

// IsMethod reports whether a rule can name s. Methods are case-sensitive.
func IsMethod(s string) bool {
	return s != "" && len(s) <= 32 && s != "CONNECT" && strings.Trim(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") == ""
}

// AddRequests allows some HTTP requests to an endpoint.
func (n *Network) AddRequests(rule RequestRule) error {
	if rule.Protocol != TCP {
		return Problem("methods, paths, websocket and approve apply to TCP only", "remove them, or the protocol")
	}
	if rule.Fallback && !rule.Approve {
		return Problem("fallback applies to a rule that asks", "add approve: true, or remove it")
	}
	if rule.GraphQL != nil && (rule.Approve || rule.WebSocket) {
		return Problem("graphql cannot go with approve or websocket", "ask about the other requests in a rule of its own, with fallback: true")
	}
	if err := n.open(rule.Rule); err != nil {
		return err
	}
	n.Requests = append(n.Requests, rule)
	return n.CheckProxy()
}

// PullRequests starts the name of the GraphQL grant that PullRequestsOf returns.
const PullRequests = "pull-requests:"

// GraphQLQuery stands for a GraphQL request that changes nothing.
const GraphQLQuery = "query"
