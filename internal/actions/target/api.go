package target

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/base/tracing"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// An api is a plain HTTP target.
type api struct {
	base
	web *web
}

func (*api) Tools(context.Context, time.Time) (map[string]Definition, error) { return nil, nil }

func (a *api) Close() { a.web.close() }

func (a *api) Call(ctx context.Context, c Call) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, a.spec.Timeout)
	defer cancel()
	request, err := a.request(ctx, c)
	if err != nil {
		return Answer{}, a.conceal(&NotSent{err})
	}
	response, redactor, err := a.web.send(request, c.Tool.Read, c.Proceed)
	if err != nil {
		return Answer{}, a.conceal(err)
	}
	defer response.Body.Close()
	body, err := readAnswer(response.Body)
	if err != nil {
		return Answer{}, a.conceal(err)
	}
	return statusAnswer(response.StatusCode, redactor.Bytes(body), redirectOf(response, request.URL, redactor)), nil
}

func (a *api) request(ctx context.Context, c Call) (*http.Request, error) {
	if a.web.err != nil {
		return nil, a.web.err
	}
	template, fixed, _ := strings.Cut(c.Tool.Path, "?")
	path, rest, err := fillPath(template, c.Values)
	if err != nil {
		return nil, err
	}
	query, err := url.ParseQuery(a.web.url.RawQuery + "&" + fixed)
	if err != nil {
		return nil, errors.New("the query in the contract cannot be read")
	}
	var body []byte
	switch method := c.Tool.Method; {
	case method != http.MethodPost && method != http.MethodPut && method != http.MethodPatch:
		err = addQuery(query, rest)
	case len(rest) == len(c.Values):
		body = c.args()
	default:
		body = canon.Encode(rest)
	}
	if err != nil {
		return nil, err
	}
	at := a.web.url.Scheme + "://" + a.web.url.Host + strings.TrimSuffix(a.web.url.EscapedPath(), "/") + path
	request, err := http.NewRequestWithContext(ctx, c.Tool.Method, at, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the tool's request does not give a URL")
	}
	request.URL.RawQuery = query.Encode()
	request.Header.Set("Accept", "application/json, */*;q=0.5")
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if a.spec.IdempotencyHeader != "" && c.key() != "" {
		request.Header.Set(a.spec.IdempotencyHeader, c.key())
	}
	tracing.Pass(ctx, request.Header)
	a.introduce(request.Header, c.Actor, c.Tenant)
	return request, nil
}

// Address names what a request is about, the same way however the contract spells the target's URL and
// whatever it calls the arguments. It is not for sending. template is a path, or else any name with no braces.
func Address(t *contract.Target, template string, values map[string]any) string {
	template, fixed, _ := strings.Cut(template, "?")
	path, rest, _ := fillPath(template, values) // a call for which these fail is refused
	base, endpoint, err := parseURL(t.URL)
	if err != nil || t.URL == "" {
		base = &url.URL{}
	}
	query, _ := url.ParseQuery(base.RawQuery + "&" + fixed)
	_ = addQuery(query, rest)
	return fmt.Sprintf("%q %s:%d%s?%s", t.Command, endpoint.Host, endpoint.Port, strings.TrimSuffix(strings.TrimSuffix(base.EscapedPath(), "/")+path, "/"), query.Encode())
}

// fillPath returns the escaped path, and the arguments that it did not use.
func fillPath(template string, values map[string]any) (string, map[string]any, error) {
	var path strings.Builder
	rest := maps.Clone(values)
	for {
		before, after, found := strings.Cut(template, "{")
		path.WriteString(before)
		if !found {
			return path.String(), rest, nil
		}
		var name string
		name, template, _ = strings.Cut(after, "}")
		segment := word(values[name])
		switch values[name].(type) {
		case nil, []any, map[string]any:
			segment = ""
		}
		if segment == "" || segment == "." || segment == ".." {
			return "", nil, fmt.Errorf("the argument %s cannot be a segment of a path", name)
		}
		path.WriteString(url.PathEscape(segment))
		delete(rest, name)
	}
}

// addQuery repeats the name for each item of a list, and leaves out a null.
func addQuery(query url.Values, values map[string]any) error {
	for name, value := range values {
		if query.Has(name) {
			return fmt.Errorf("the argument %s is fixed by the contract", name)
		}
		items, isList := value.([]any)
		if !isList && value != nil {
			items = []any{value}
		}
		for _, item := range items {
			query.Add(name, word(item))
		}
	}
	return nil
}

func word(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	return string(canon.Encode(value))
}
