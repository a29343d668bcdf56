package egress

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"mime"
	"net/http"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const maxGraphQL = 1 << 20

// graphQLKind says what the body is, in the words of a rule's graphql, or returns "".
// The body can still be sent afterwards.
func (x *exchange) graphQLKind() string {
	in := x.in
	// A server could find another document in the query, or in a body that it takes for a form.
	media, _, _ := mime.ParseMediaType(in.Header.Get("Content-Type"))
	if x.query != "" || media != "application/json" || len(in.Header["Content-Type"]) != 1 || in.Header["Content-Encoding"] != nil {
		return ""
	}
	body, err := io.ReadAll(io.LimitReader(x.requestBody, maxGraphQL+1))
	x.requestBody = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), x.requestBody), x.requestBody}
	if err != nil || len(body) > maxGraphQL {
		return ""
	}
	switch request := policy.ReadGraphQL(body); {
	case request.Query:
		return contract.GraphQLQuery
	case request.Node != "":
		if repository := x.repositoryOf(request.Node, request.NodeType); repository != "" {
			return contract.PullRequestsOf(repository)
		}
	}
	return ""
}

const repositoryQuery = `query CordonRepository($id: ID!) { node(id: $id) { __typename ` +
	`... on Repository { nameWithOwner } ... on PullRequest { repository { nameWithOwner } } } }`

// repositoryOf asks GitHub which repository an opaque id belongs to, or returns "". The question
// passes the gate as a request of the workload's, so the rules must allow queries.
func (x *exchange) repositoryOf(node, nodeType string) string {
	body := canon.Encode(map[string]any{"query": repositoryQuery, "variables": map[string]any{"id": node}})
	in := x.in.Clone(x.in.Context())
	in.Body, in.ContentLength, in.TransferEncoding, in.Trailer = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil, nil
	in.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"cordon"}, "Accept-Encoding": {"identity"}}
	if authorization := x.in.Header["Authorization"]; authorization != nil {
		in.Header["Authorization"] = []string{authorization[0]}
	}
	lookup := newExchange(x.stream, in)
	ctx, release := lookup.context()
	defer release()
	defer func() { lookup.spool.close() }()
	if decision, err := lookup.ask(ctx); !decision.Allowed() || err != nil {
		return ""
	}
	defer lookup.response.Body.Close()
	var answer struct {
		Data struct {
			Node struct {
				Type          string `json:"__typename"`
				NameWithOwner string
				Repository    struct{ NameWithOwner string }
			}
		}
	}
	if json.NewDecoder(io.LimitReader(lookup.response.Body, maxGraphQL)).Decode(&answer) != nil || answer.Data.Node.Type != nodeType {
		return ""
	}
	return cmp.Or(answer.Data.Node.NameWithOwner, answer.Data.Node.Repository.NameWithOwner)
}
