package store

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// masked stands where a credential was.
const masked = "[masked]"

// A Draft is an event as it is stored: the part that the log holds, and the
// private text that lies beside it. Only a Draft can be appended, so no caller
// can put private text in a log.
type Draft struct {
	leaf    proof.Draft
	private []byte
}

func newDraft(e proof.Event) (Draft, error) {
	public, text, err := e.Split(maskText)
	if err != nil {
		return Draft{}, err
	}
	leaf, err := public.Draft()
	d := Draft{leaf, text}
	// The margin is for the position, which a reader puts before the two parts.
	if err == nil && d.size()+32 > proof.MaxEventSize {
		err = proof.ErrTooLarge
	}
	return d, err
}

func (d Draft) size() int { return d.leaf.Len() + len(d.private) }

func mask(text string, found []credential.Finding) string {
	return credential.Replace(text, found, func(f credential.Finding, value string) string { return value[:f.Prefix] + masked })
}

func maskText(text string) string { return mask(text, credential.InText(text)) }

func maskCommand(command []string) []string {
	command = slices.Clone(command)
	for i, found := range credential.InArguments(command) {
		command[i] = mask(command[i], found)
	}
	return command
}

func maskValues(named map[string]string) map[string]string {
	named = maps.Clone(named)
	for name, value := range named {
		named[name] = mask(value, credential.InValue(name, value))
	}
	return named
}

// CommandDigest returns the digest by which the log of a run with this salt binds its command.
func CommandDigest(salt string, command []string) string {
	return proof.SaltedCommandDigest(salt, maskCommand(command))
}

// Masked returns r as it is stored, without the credentials in its command and labels.
func (r Run) Masked() Run {
	r.Command, r.Labels = maskCommand(r.Command), maskValues(r.Labels)
	return r
}

// ConcealWith has the free text of every event pass through f. Call it before the Log is shared.
func (l *Log) ConcealWith(f func(string) string) { l.conceal = f }

// Conceal returns text as the Log would store it.
func (l *Log) Conceal(text string) string {
	if l.conceal == nil {
		return text
	}
	return l.conceal(text)
}

type concealer func(string) string

func (f concealer) event(e proof.Event) proof.Event {
	e.Resource, e.Outcome, e.Message, e.Fix = f(e.Resource), f(e.Outcome), f(e.Message), f(e.Fix)
	if f.touches(e.Detail) {
		e.Detail, _ = f.value(e.Detail).(map[string]any)
	}
	return e
}

// touches reports whether v may need a concealed copy. For usual details it allocates nothing.
func (f concealer) touches(v any) bool {
	switch v := v.(type) {
	case nil, bool, int, int64, uint16, uint64, float64:
		return false
	case string:
		return f(v) != v
	case []string:
		return slices.ContainsFunc(v, func(text string) bool { return f(text) != text })
	case map[string]any:
		for key, inner := range v {
			if f(key) != key || f.touches(inner) {
				return true
			}
		}
		return false
	}
	text, _ := json.Marshal(v) // Draft reports a failure
	return f(string(text)) != string(text)
}

func (f concealer) value(v any) any {
	if !f.touches(v) {
		return v
	}
	switch v := v.(type) {
	case string:
		return f(v)
	case map[string]any:
		copied := make(map[string]any, len(v))
		for key, inner := range v {
			copied[f(key)] = f.value(inner)
		}
		return copied
	}
	text, _ := json.Marshal(v)
	concealed := f(string(text))
	var plain any
	if json.Unmarshal([]byte(concealed), &plain) != nil {
		return concealed
	}
	return plain
}
