// Package usage counts the tokens of calls to the APIs of Anthropic, OpenAI and Gemini, and to those that copy them.
//
// It takes the server's word for what was used. It does not trust the client: a request only
// says how much to set aside, and an answer that is cut off before its usage counts in full.
package usage

import (
	"encoding/json"
	"io"
	"net/url"
	"path"
	"slices"
	"strings"
)

const (
	// MaxBody bounds a request, and one event or whole answer that is searched for usage.
	MaxBody = 64 << 20
	// defaultOutput is set aside for the output of a request that states no bound.
	defaultOutput = 32_000
	maxOutput     = 1 << 24
	// bytesPerToken is fewer than prose or code has, so that an estimate is high.
	bytesPerToken = 3
)

// IsProvider reports whether a host is known to serve models, so that all its requests must be seen.
func IsProvider(host string) bool {
	exact := []string{"api.anthropic.com", "api.openai.com", "chatgpt.com", "generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "openrouter.ai"}
	endings := []string{".api.openai.com", ".openai.azure.com", ".services.ai.azure.com", ".githubcopilot.com", "aiplatform.googleapis.com"}
	return slices.Contains(exact, host) || slices.ContainsFunc(endings, func(end string) bool { return strings.HasSuffix(host, end) })
}

// A Kind says what a request means for a budget.
type Kind uint8

// The kinds.
const (
	Free      Kind = iota
	Generates      // it is answered with its usage
	Embeds         // likewise, and it has no output
	Uncounted      // it has a model work, and its answer does not say how much
)

// KindOf goes by the path as a lenient server would read it. Elsewhere than at a provider, the paths of other APIs must not match.
func KindOf(provider bool, method, rawPath string) Kind {
	if method == "GET" || method == "HEAD" || method == "OPTIONS" || method == "DELETE" {
		return Free
	}
	plain, err := url.PathUnescape(rawPath)
	if err != nil {
		plain = rawPath
	}
	plain, _, _ = strings.Cut(strings.ToLower(plain), ";")
	plain = path.Clean("/" + plain)
	endsIn := func(endings ...string) bool {
		return slices.ContainsFunc(endings, func(end string) bool { return strings.HasSuffix(plain, end) })
	}
	switch {
	case endsIn("/v1/messages", "/chat/completions", "/v1/completions", "/v1/responses", "/responses/compact", ":generatecontent", ":streamgeneratecontent"):
		return Generates
	case endsIn("/v1/embeddings", ":embedcontent", ":batchembedcontents"):
		return Embeds
	case !provider:
		return Free
	case endsIn("/completions", "/responses", "/v1/complete", ":rawpredict", ":streamrawpredict", "/interactions", "/images/generations", "/images/edits", "/audio/transcriptions"):
		return Generates
	case endsIn("/embeddings"):
		return Embeds
	case endsIn("/batches", ":batchgeneratecontent", ":asyncbatchembedcontent", "/batchpredictionjobs", "/runs", "/submit_tool_outputs", "/fine_tuning/jobs",
		"/realtime/calls", "/realtime/sessions", "/realtime/client_secrets", "generatecontent"): // the last is gRPC's
		return Uncounted
	}
	return Free
}

// An Estimate is what a request may use, by what it says itself.
type Estimate struct {
	Input, Output int64
	Background    bool // its answer comes before its work
}

// Total returns the tokens to set aside.
func (e Estimate) Total() int64 { return e.Input + e.Output }

type object = map[string]json.RawMessage

// Read estimates a request by its body, which need not be JSON. Keys count only as they are spelled, as at the server.
func Read(kind Kind, body io.Reader) (Estimate, error) {
	text, err := io.ReadAll(io.LimitReader(body, MaxBody))
	e := Estimate{Input: int64(len(text))/bytesPerToken + 1}
	if err != nil || kind == Embeds {
		return e, err
	}
	var fields object
	_ = json.Unmarshal(text, &fields)
	e.Background = string(fields["background"]) == "true"
	e.Output = largest(fields, "max_tokens", "max_completion_tokens", "max_output_tokens", "max_tokens_to_sample")
	answers := largest(fields, "n", "best_of")
	for _, request := range []object{fields, member(fields, "request")} { // Gemini's, which Code Assist wraps
		for _, config := range []object{member(request, "generationConfig"), member(request, "generation_config")} {
			e.Output, answers = max(e.Output, largest(config, "maxOutputTokens", "max_output_tokens")), max(answers, largest(config, "candidateCount", "candidate_count"))
		}
	}
	if e.Output == 0 {
		e.Output = defaultOutput
	}
	e.Output = min(e.Output*max(1, answers), maxOutput)
	return e, nil
}

func member(o object, name string) (inner object) {
	_ = json.Unmarshal(o[name], &inner)
	return inner
}

// largest returns the greatest of some numbers, from 0 to maxOutput.
func largest(o object, names ...string) (most int64) {
	for _, name := range names {
		var n json.Number // which also takes one in quotes, as Gemini does
		_ = json.Unmarshal(o[name], &n)
		value, _ := n.Float64()
		most = max(most, int64(min(value, maxOutput)))
	}
	return most
}
