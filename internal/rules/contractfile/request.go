package contractfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func (f *file) addGraphQL(s string) error {
	if repository, ok := strings.CutPrefix(s, contract.PullRequests); s != contract.GraphQLQuery && (!ok || !contract.IsRepository(repository)) {
		return problem(quote(s)+" is not a kind of GraphQL request", `write query, or "pull-requests:OWNER/NAME"`)
	}
	f.rule.GraphQL = contract.AddNew(f.rule.GraphQL, strings.ToLower(s))
	return nil
}

func (f *file) addMethod(s string) error {
	method := strings.ToUpper(s)
	if !contract.IsMethod(method) {
		return problem(quote(s)+" is not a method that a rule can allow", "list each method, as in [GET, POST]; CONNECT is always refused")
	}
	f.rule.Methods = contract.AddNew(f.rule.Methods, method)
	return nil
}

func (f *file) addRequestPath(s string) error {
	err := checkRequestPath(s)
	if err == nil {
		f.rule.Paths = contract.AddNew(f.rule.Paths, s)
	}
	return err
}

func (f *file) addQuiet(s string) (err error) {
	var q contract.QuietRule
	host, path, hasPath := strings.Cut(s, "/")
	if _, _, hasPort := contract.SplitPort(host); hasPort {
		return problem(quote(s)+" includes a port or a scheme", "name the host alone, or with a path, as in api.example.test/events/**")
	} else if q.Rule, err = contract.ParsePattern(host); err == nil && hasPath {
		q.Path = "/" + path
		err = checkRequestPath(q.Path)
	}
	if err == nil {
		f.Network.Quiet = contract.AddNew(f.Network.Quiet, q)
	}
	return err
}

// checkRequestPath refuses the globs that would silently match nothing.
func checkRequestPath(s string) error {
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
	return nil
}

func hasEscape(s string) bool {
	return slices.ContainsFunc(strings.Split(s, "%")[1:], func(rest string) bool {
		return len(rest) >= 2 && strings.Trim(rest[:2], "0123456789abcdefABCDEF") == ""
	})
}
