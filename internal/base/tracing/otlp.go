package tracing

import (
	"encoding/hex"
	"encoding/json"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// A message is one of OTLP's, which can be written in either of its encodings.
type message []field

// A field's value is a string, an id as []byte, an enum as int, an int64, a time, a message, or a []message.
type field struct {
	number protowire.Number
	name   string
	value  any
}

const statusError = 2

// request returns an ExportTraceServiceRequest.
func request(resource []attribute, batch []*Span) message {
	spans := make([]message, len(batch))
	for i, s := range batch {
		spans[i] = message{
			{1, "traceId", s.trace[:]}, {2, "spanId", s.span[:]}, {5, "name", s.name}, {6, "kind", int(s.kind)},
			{7, "startTimeUnixNano", s.start}, {8, "endTimeUnixNano", s.start.Add(s.end.Sub(s.start))}, {9, "attributes", keyValues(s.attributes)},
		}
		if s.parent != [8]byte{} {
			spans[i] = append(spans[i], field{4, "parentSpanId", s.parent[:]})
		}
		if s.failed {
			spans[i] = append(spans[i], field{15, "status", message{{3, "code", statusError}}})
		}
	}
	scope := message{{1, "scope", message{{1, "name", "cordon"}}}, {2, "spans", spans}}
	return message{{1, "resourceSpans", []message{{{1, "resource", message{{1, "attributes", keyValues(resource)}}}, {2, "scopeSpans", []message{scope}}}}}}
}

func keyValues(attributes []attribute) []message {
	all := make([]message, len(attributes))
	for i, a := range attributes {
		value := field{1, "stringValue", a.text}
		if a.text == "" {
			value = field{3, "intValue", int64(a.number)}
		}
		all[i] = message{{1, "key", a.key}, {2, "value", message{value}}}
	}
	return all
}

func (m message) protobuf() (b []byte) {
	for _, f := range m {
		delimited := func(content []byte) {
			b = protowire.AppendBytes(protowire.AppendTag(b, f.number, protowire.BytesType), content)
		}
		switch v := f.value.(type) {
		case string:
			delimited([]byte(v))
		case []byte:
			delimited(v)
		case int:
			b = protowire.AppendVarint(protowire.AppendTag(b, f.number, protowire.VarintType), uint64(v))
		case int64:
			b = protowire.AppendVarint(protowire.AppendTag(b, f.number, protowire.VarintType), uint64(v))
		case time.Time:
			b = protowire.AppendFixed64(protowire.AppendTag(b, f.number, protowire.Fixed64Type), uint64(v.UnixNano()))
		case message:
			delimited(v.protobuf())
		case []message:
			for _, item := range v {
				delimited(item.protobuf())
			}
		}
	}
	return b
}

func (m message) json() []byte {
	text, _ := json.Marshal(m.object()) // it holds only text, numbers, lists and maps
	return text
}

func (m message) object() map[string]any {
	object := make(map[string]any, len(m))
	for _, f := range m {
		switch v := f.value.(type) {
		case []byte:
			object[f.name] = hex.EncodeToString(v)
		case int64:
			object[f.name] = strconv.FormatInt(v, 10)
		case time.Time:
			object[f.name] = strconv.FormatInt(v.UnixNano(), 10)
		case message:
			object[f.name] = v.object()
		case []message:
			items := make([]any, len(v))
			for i, item := range v {
				items[i] = item.object()
			}
			object[f.name] = items
		default:
			object[f.name] = v
		}
	}
	return object
}
