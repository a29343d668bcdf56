package usage

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
)

// A Count is what a request is charged.
type Count struct {
	Input, Output int64
	Estimated     bool // the answer did not say all of it
}

// reported has the fields of all three APIs. Each value is a total so far.
type reported struct {
	Input        int64 `json:"input_tokens"`
	CacheWritten int64 `json:"cache_creation_input_tokens"` // Anthropic's input leaves these two out
	CacheRead    int64 `json:"cache_read_input_tokens"`
	Output       int64 `json:"output_tokens"`

	Prompt     int64 `json:"prompt_tokens"`
	Completion int64 `json:"completion_tokens"`
	Total      int64 `json:"total_tokens"`

	GeminiPrompt     int64 `json:"promptTokenCount"`
	GeminiTools      int64 `json:"toolUsePromptTokenCount"`
	GeminiCandidates int64 `json:"candidatesTokenCount"`
	GeminiThoughts   int64 `json:"thoughtsTokenCount"`
	GeminiTotal      int64 `json:"totalTokenCount"`
}

type holder struct {
	Usage  *reported `json:"usage"`
	Gemini *reported `json:"usageMetadata"`
}

// A message is an answer or one event of it. Usage counts only at these places, and not in what a model or a client wrote.
type message struct {
	holder
	Type        string `json:"type"`
	Message     holder `json:"message"`
	Response    holder `json:"response"`
	Interaction holder `json:"interaction"`
}

// A Meter passes an answer's body on as it comes, and notes the usage in it.
type Meter struct {
	from     io.Reader
	isStream bool
	pending  []byte // the last line of a stream, or all of any other answer
	size     int64
	events   int64

	count        Count
	final, ended bool
}

// NewMeter takes a body that is not compressed.
func NewMeter(body io.Reader, contentType string) *Meter {
	return &Meter{from: body, isStream: strings.HasPrefix(strings.ToLower(contentType), "text/event-stream")}
}

func (m *Meter) Read(b []byte) (int, error) {
	n, err := m.from.Read(b)
	if m.size == 0 && (bytes.HasPrefix(b[:n], []byte("data:")) || bytes.HasPrefix(b[:n], []byte("event:"))) { // ChatGPT's has no type
		m.isStream = true
	}
	m.size += int64(n)
	for rest := b[:n]; len(rest) > 0; {
		line, after, whole := rest, []byte(nil), false
		if m.isStream {
			line, after, whole = bytes.Cut(rest, []byte("\n"))
		}
		rest = after
		if len(m.pending) < MaxBody { // beyond that it does not parse, and so is estimated
			m.pending = append(m.pending, line...)
		}
		if whole {
			m.take()
		}
	}
	if errors.Is(err, io.EOF) && !m.ended {
		m.ended = true
		m.take()
	}
	return n, err
}

// take reads what is pending.
func (m *Meter) take() {
	text, isEvent := bytes.CutPrefix(m.pending, []byte("data:"))
	text, m.pending = bytes.TrimSpace(text), m.pending[:0]
	if isEvent {
		m.events++
	}
	if !bytes.Contains(text, []byte(`"usage`)) {
		return
	}
	messages := make([]message, 1)
	if text[0] == '[' { // Gemini's stream, where it is not asked for as events
		_ = json.Unmarshal(text, &messages) // a field of another type leaves the rest as it should be
	} else {
		_ = json.Unmarshal(text, &messages[0])
	}
	for _, got := range messages {
		for _, h := range []holder{got.holder, got.Message, got.Response, got.Interaction} {
			m.note(h.Usage, got.Type)
			m.note(h.Gemini, "")
		}
	}
}

func (m *Meter) note(r *reported, event string) {
	if r == nil {
		return
	}
	sum := func(parts ...int64) (total int64) {
		for _, part := range parts {
			total += min(max(part, 0), 1<<40)
		}
		return total
	}
	input := max(sum(r.Input, r.CacheWritten, r.CacheRead), sum(r.Prompt), sum(r.GeminiPrompt, r.GeminiTools))
	output := max(sum(r.Output), sum(r.Completion), sum(r.GeminiCandidates, r.GeminiThoughts), max(sum(r.Total), sum(r.GeminiTotal))-input)
	m.count.Input, m.count.Output = max(m.count.Input, input), max(m.count.Output, output)
	// A client may hang up at these events. With any other, only the answer's end shows that no more was used.
	m.final = m.final || input+output > 0 && (event == "message_delta" || strings.HasPrefix(event, "response."))
	m.count.Estimated = event == "message_start"
}

// Count returns the charge for what has been read.
func (m *Meter) Count(e Estimate) Count {
	c := m.count
	if m.final || m.ended && !c.Estimated && c.Input+c.Output > 0 {
		return Count{Input: c.Input, Output: c.Output}
	}
	if c.Input == 0 {
		c.Input = e.Input
	}
	output := e.Output // the model may have thought for that long unseen
	if m.ended {
		output = min(output, m.size)
	}
	// The server may have ignored the request's bound, and an event has at least one token.
	return Count{Input: c.Input, Output: max(c.Output, output, m.events), Estimated: true}
}
