package contract

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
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

// GraphQLQuery stands for a GraphQL request that changes nothing.
const GraphQLQuery = "query"

const pullRequests = "pull-requests:"

// PullRequestsOf stands for the GraphQL requests that open or edit a pull request of OWNER/NAME on GitHub.
func PullRequestsOf(repository string) string { return pullRequests + strings.ToLower(repository) }

// IsRepository reports whether s can be OWNER/NAME on GitHub.
func IsRepository(s string) bool {
	owner, name, _ := strings.Cut(s, "/")
	return !slices.ContainsFunc([]string{owner, name}, func(part string) bool {
		return strings.Trim(part, ".") == "" || slices.ContainsFunc([]byte(part), func(b byte) bool { return !isWordByte(b) && b != '-' && b != '.' })
	})
}

func (f *file) addGraphQL(s string) error {
	if repository, ok := strings.CutPrefix(s, pullRequests); s != GraphQLQuery && (!ok || !IsRepository(repository)) {
		return problem(quote(s)+" is not a kind of GraphQL request", `write query, or "pull-requests:OWNER/NAME"`)
	}
	f.rule.GraphQL = addNew(f.rule.GraphQL, strings.ToLower(s))
	return nil
}

// String returns the rule as an entry of network.allow, on one line.
func (r RequestRule) String() string {
	s := "{host: " + flowString(r.pattern())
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
	return yamlString(s)
}

// IsMethod reports whether a rule can name s. Methods are case-sensitive.
func IsMethod(s string) bool {
	return s != "" && len(s) <= 32 && s != "CONNECT" && strings.Trim(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") == ""
}

func (f *file) addMethod(s string) error {
	method := strings.ToUpper(s)
	if !IsMethod(method) {
		return problem(quote(s)+" is not a method that a rule can allow", "list each method, as in [GET, POST]; CONNECT is always refused")
	}
	f.rule.Methods = addNew(f.rule.Methods, method)
	return nil
}

// addRequestPath refuses the globs that would silently match nothing.
func (f *file) addRequestPath(s string) error {
	if !strings.HasPrefix(s, "/") {
		return problem("a request's path starts with a slash", `write it like this: "/v1/**"`)
	}
	if err := checkPath(s); err != nil {
		return err
	}
	switch {
	case strings.Count(s, "?") > strings.Count(s, `\?`):
		return problem(quote(s[:strings.IndexByte(s, '?')+1])+" has a query, which rules do not see", "end the path before the ?, or write * for any text in a segment")
	case hasEscape(s):
		return problem(quote(s)+" has a % escape", "write the character itself; rules match the decoded path")
	case strings.Contains(s, "//"), strings.Contains(s, ";"), strings.Contains(s+"/", "/./"), strings.Contains(s+"/", "/../"):
		return problem(quote(s)+" could be read in two ways, so no request would match it", "write it without //, ; and dot segments")
	case strings.Count(s, "{")-strings.Count(s, `\{`) > maxBraces:
		return problem(fmt.Sprintf("the glob is over the limit of %d {a,b} groups", maxBraces), "split it into several")
	case !doublestar.ValidatePattern(s):
		return problem(quote(s)+" is not a valid glob", "close each [ and {, or put a backslash before it")
	}
	f.rule.Paths = addNew(f.rule.Paths, s)
	return nil
}

func hasEscape(s string) bool {
	return slices.ContainsFunc(strings.Split(s, "%")[1:], func(rest string) bool {
		return len(rest) >= 2 && strings.Trim(rest[:2], "0123456789abcdefABCDEF") == ""
	})
}

func (n *Network) addRequests(rule RequestRule) error {
	if rule.Protocol != TCP {
		return problem("methods, paths, websocket and approve apply to TCP only", "remove them, or the protocol")
	}
	if rule.Fallback && !rule.Approve {
		return problem("fallback applies to a rule that asks", "add approve: true, or remove it")
	}
	if rule.GraphQL != nil && (rule.Approve || rule.WebSocket) {
		return problem("graphql cannot go with approve or websocket", "ask about the other requests in a rule of its own, with fallback: true")
	}
	if err := n.open(rule.Rule); err != nil {
		return err
	}
	n.Requests = append(n.Requests, rule)
	return n.checkProxy()
}
