package policy

import (
	"regexp"
	"sync"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

// A GraphQLRequest is what a body is known to do. The zero value may do anything.
type GraphQLRequest struct {
	Query bool // it changes nothing
	// Node is GitHub's id of the repository in which it opens a pull request,
	// or of the pull request that it edits, as NodeType says.
	Node, NodeType string
}

// pullRequestMutations are those behind gh pr create, edit, ready, comment, close and reopen,
// with the member of the input that says what they act on. Merging and reviewing are not among them.
var pullRequestMutations = [...]struct{ name, member, nodeType string }{
	{"createPullRequest", "repositoryId", "Repository"},
	{"updatePullRequest", "pullRequestId", "PullRequest"},
	{"requestReviews", "pullRequestId", "PullRequest"},
	{"requestReviewsByLogin", "pullRequestId", "PullRequest"},
	{"markPullRequestReadyForReview", "pullRequestId", "PullRequest"},
	{"convertPullRequestToDraft", "pullRequestId", "PullRequest"},
	{"closePullRequest", "pullRequestId", "PullRequest"},
	{"reopenPullRequest", "pullRequestId", "PullRequest"},
	{"addComment", "subjectId", "PullRequest"},
	{"addLabelsToLabelable", "labelableId", "PullRequest"},
	{"removeLabelsFromLabelable", "labelableId", "PullRequest"},
	{"replaceActorsForAssignable", "assignableId", "PullRequest"},
}

// Cordon and the server must not be able to read a document in two ways, so nothing is parsed in
// full. A query is a document without the keywords of other operations, even in a string or a
// comment. A mutation must have the one form that gh sends, with no strings, comments or fragments.
var graphQLForms = sync.OnceValues(func() (keyword, mutation *regexp.Regexp) {
	return regexp.MustCompile(`(?:mutation|subscription)(?:[^A-Za-z]|$)|(?:^|[^A-Za-z])(?:mutation|subscription)`),
		regexp.MustCompile(`^\s*mutation(?:\s+\w+)?\s*\(\s*\$input\s*:\s*\w+!?\s*\)\s*\{\s*(\w+)\s*\(\s*input\s*:\s*\$input\s*\)\s*\{([\w\s,{}]*)\}\s*\}\s*$`)
})

// ReadGraphQL judges the JSON body of a GraphQL request.
func ReadGraphQL(body []byte) GraphQLRequest {
	parsed, _ := canon.Parse(body) // which refuses a key that is given twice
	request, _ := parsed.(map[string]any)
	for key := range request {
		if key != "query" && key != "variables" && key != "operationName" {
			return GraphQLRequest{}
		}
	}
	keyword, mutation := graphQLForms()
	document, _ := request["query"].(string)
	if document != "" && !keyword.MatchString(document) {
		return GraphQLRequest{Query: true}
	}
	parts := mutation.FindStringSubmatch(document)
	if parts == nil || !isBalanced(parts[2]) {
		return GraphQLRequest{}
	}
	variables, _ := request["variables"].(map[string]any)
	input, _ := variables["input"].(map[string]any)
	for _, m := range pullRequestMutations {
		if node, ok := input[m.member].(string); ok && m.name == parts[1] {
			return GraphQLRequest{Node: node, NodeType: m.nodeType}
		}
	}
	return GraphQLRequest{}
}

// isBalanced reports whether a selection stays within the braces around it.
func isBalanced(selection string) bool {
	depth := 0
	for _, c := range selection {
		switch c {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth < 0 {
			return false
		}
	}
	return depth == 0
}
