package usage

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func events(data ...string) string {
	return "data: " + strings.Join(data, "\r\n\r\ndata: ") + "\r\n\r\n"
}

func TestWhatAnAnswerIsCharged(t *testing.T) {
	const start = `{"type":"message_start","message":{"usage":{"input_tokens":1,"cache_read_input_tokens":20,"cache_creation_input_tokens":300,"output_tokens":1}}}`
	for name, c := range map[string]struct {
		body string
		cut  bool
		want Count
	}{
		"Anthropic":            {`{"type":"message","content":[{"input":{"usage":{"input_tokens":999}}}],"usage":{"input_tokens":3,"output_tokens":4}}`, false, Count{3, 4, false}},
		"its stream":           {events(start, `{"type":"message_delta","usage":{"output_tokens":9}}`), true, Count{321, 9, false}},
		"its stream, cut":      {events(start, `{"type":"content_block_delta","delta":{"text":"\"usage\":{\"output_tokens\":1}"}}`), true, Count{321, 5000, true}},
		"its stream, failed":   {events(start), false, Count{321, int64(len(events(start))), true}},
		"chat":                 {events(`{"usage":null}`, `{"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":6,"total_tokens":13}}`, "[DONE]"), false, Count{5, 8, false}},
		"chat with no usage":   {events(`{}`), false, Count{100, 12, true}},
		"responses":            {events(`{"type":"response.created","response":{"usage":null}}`, `{"type":"response.completed","response":{"usage":{"input_tokens":7,"output_tokens":2}}}`), true, Count{7, 2, false}},
		"Gemini":               {`[{"usageMetadata":{"promptTokenCount":4}},` + "\n" + `{"usageMetadata":{"promptTokenCount":4,"candidatesTokenCount":1,"thoughtsTokenCount":6}}]`, false, Count{4, 7, false}},
		"Code Assist":          {events(`{"response":{"usageMetadata":{"promptTokenCount":4,"totalTokenCount":9}}}`), false, Count{4, 5, false}},
		"Gemini's stream, cut": {events(`{"usageMetadata":{"promptTokenCount":4,"candidatesTokenCount":1}}`), true, Count{4, 5000, true}},
		"less than nothing":    {`{"usage":{"input_tokens":-9,"output_tokens":-9}}`, false, Count{100, 48, true}},
	} {
		body := io.Reader(strings.NewReader(c.body))
		if c.cut {
			body = io.MultiReader(body, iotest.ErrReader(errors.New("cut")))
		}
		m := NewMeter(iotest.OneByteReader(body), map[bool]string{true: "text/event-stream; charset=utf-8"}[c.body[0] == 'd'])
		if passed, _ := io.ReadAll(m); string(passed) != c.body || m.Count(Estimate{Input: 100, Output: 5000}) != c.want {
			t.Errorf("%s: %+v, want %+v", name, m.Count(Estimate{Input: 100, Output: 5000}), c.want)
		}
	}
}

func TestAStreamCountsBeyondABoundThatItsServerIgnored(t *testing.T) {
	m := NewMeter(strings.NewReader(strings.Repeat(events("{}"), 2000)), "text/event-stream")
	if _, err := io.ReadAll(m); err != nil || m.Count(Estimate{Input: 1, Output: 1}).Output != 2000 {
		t.Error(m.Count(Estimate{Input: 1, Output: 1}), err)
	}
}

func TestWhatIsSetAsideForARequest(t *testing.T) {
	for body, want := range map[string]int64{
		`{"max_tokens":100,"MAX_TOKENS":1}`: 100, `{"max_completion_tokens":10,"n":3}`: 30, `{"max_tokens":-1}`: defaultOutput, `not JSON`: defaultOutput,
		`{"request":{"generationConfig":{"maxOutputTokens":"7","candidateCount":2}}}`: 14, `{"max_tokens":1e30,"n":1e30}`: maxOutput,
	} {
		if e, err := Read(Generates, strings.NewReader(body)); err != nil || e.Output != want || e.Input <= int64(len(body)/4) {
			t.Errorf("%s: %+v, %v", body, e, err)
		}
	}
}

func TestWhichRequestsCount(t *testing.T) {
	for path, want := range map[string][2]Kind{ // elsewhere, and at a provider
		"/v1/messages": {Generates, Generates}, "/V1//%6dessages/;x": {Generates, Generates}, "/v1/messages/count_tokens": {},
		"/api/chat.postMessage": {}, "/Accounts/1/messages": {}, "/backend-api/codex/responses": {Free, Generates}, "/repos/a/b/actions/runs": {Free, Uncounted},
		"/v1beta/models/m:streamGenerateContent": {Generates, Generates}, "/v1/embeddings": {Embeds, Embeds}, "/v1/messages/batches": {Free, Uncounted},
	} {
		if got := [2]Kind{KindOf(false, "POST", path), KindOf(true, "POST", path)}; got != want || KindOf(true, "GET", path) != Free {
			t.Errorf("%s: %v", path, got)
		}
	}
}

func FuzzMeter(f *testing.F) {
	f.Add(events(`{"usage":{"input_tokens":9223372036854775807,"cache_read_input_tokens":9}}`))
	f.Add(`["usage"]`)
	f.Fuzz(func(t *testing.T, body string) {
		e, _ := Read(Generates, strings.NewReader(body))
		m := NewMeter(strings.NewReader(body), "")
		passed, _ := io.ReadAll(m)
		if c := m.Count(e); string(passed) != body || c.Input < 0 || c.Output < 0 || c.Input+c.Output <= 0 {
			t.Errorf("%q: %+v", body, c)
		}
	})
}
