package policy

import (
	"strconv"
	"testing"
)

func TestReadGraphQL(t *testing.T) {
	const open, create = `mutation M($input: I!) { `, `createPullRequest(input: $input) { pullRequest { id, url } }`
	body := func(document string) string {
		return `{"query": ` + strconv.Quote(document) + `, "variables": {"input": {"repositoryId": "R", "pullRequestId": "P", "body": "a mutation"}}}`
	}
	for text, want := range map[string]GraphQLRequest{
		body(`query Q { viewer { login } }`): {Query: true},
		body(open + create + `}`):            {Node: "R", NodeType: "Repository"},
		body(`mutation U($input:I!){updatePullRequest(input: $input){__typename}}`):    {Node: "P", NodeType: "PullRequest"},
		body(open + `mergePullRequest(input: $input) { a } }`):                         {},
		body(open + `createPullRequest: deleteRef(input: $input) { a } }`):             {},
		body(open + create + ` deleteRef(input: $input) { a } }`):                      {},
		body(open + create + ` other { a } }`):                                         {},
		body(open + `createPullRequest(input: {repositoryId: "other"}) { a } }`):       {},
		body("query Q { a } #\r" + `mutation{deleteRef(input: {refId: "r"}) { a } }`):  {},
		`{"query": "{ a }", "query": "mutation { a }"}`:                                {},
		`{"query": "\u006dutation { a }"}`:                                             {},
		`[{"query": "{ a }"}]`:                                                         {},
		`{"query": "{ a }", "extensions": {"persistedQuery": {"sha256Hash": "0123"}}}`: {},
	} {
		if got := ReadGraphQL([]byte(text)); got != want {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}
