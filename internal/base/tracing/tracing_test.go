package tracing

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	otlptrace "go.opentelemetry.io/proto/slim/otlp/collector/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const caller = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"

// with sets these variables, each without its OTEL_, and no others.
func with(t *testing.T, variables ...string) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, entry := range variables {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

func TestSettings(t *testing.T) {
	const at = "EXPORTER_OTLP_ENDPOINT=https://c.test/hush/"
	for variables, want := range map[string]string{
		"SERVICE_NAME=x":             "off",
		at + " SDK_DISABLED=TRUE":    "off",
		at + " TRACES_EXPORTER=none": "off",
		at:                           "https://c.test/hush/v1/traces",
		"TRACES_EXPORTER=otlp":       "http://localhost:4318/v1/traces",
		at + " EXPORTER_OTLP_TRACES_ENDPOINT=https://t.test/x":                      "https://t.test/x",
		at + " EXPORTER_OTLP_PROTOCOL=grpc":                                         "over HTTP only",
		at + " EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_TRACES_PROTOCOL=http/json": "/v1/traces",
		at + " TRACES_EXPORTER=zipkin":                                              "otlp or none",
		at + " EXPORTER_OTLP_HEADERS=hush":                                          "KEY=VALUE",
		at + " EXPORTER_OTLP_HEADERS=a=hush%0Ab":                                    "a header cannot hold",
		at + " TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=NaN":                  "from 0 to 1",
		"EXPORTER_OTLP_ENDPOINT=hush:4318":                                          "not an http",
	} {
		with(t, strings.Fields(variables)...)
		got := "off"
		if s, err := readSettings(); err != nil {
			got = err.Error()
			if strings.Contains(got, "hush") {
				t.Errorf("%s: the error quotes a value: %s", variables, got)
			}
		} else if s != nil {
			got = s.url
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", variables, got, want)
		}
	}
}

func TestOnlyAValidTraceparentIsJoined(t *testing.T) {
	for text, valid := range map[string]bool{
		caller: true, "01" + caller[2:] + "-more": true, caller + "-more": false, "ff" + caller[2:]: false, strings.ToUpper(caller): false, "": false,
		caller[:3] + strings.Repeat("0", 32) + caller[35:]: false, caller[:36] + strings.Repeat("0", 16) + "-01": false, caller[:53] + "\r\n": false,
	} {
		if (parse(text) != position{}) != valid {
			t.Errorf("%q: want valid to be %t", text, valid)
		}
	}
}

func TestSamplers(t *testing.T) {
	low, high, unsampled := [16]byte{8: 0x10}, [16]byte{8: 0xf0}, parse(caller[:54]+"0")
	for name, want := range map[string]string{
		"": "true true true false", "always_on": "true true true true", "always_off": "false false false false",
		"traceidratio": "true false false true", "parentbased_traceidratio": "true false true false", "parentbased_always_off": "false false true false",
	} {
		with(t, "TRACES_SAMPLER="+name, "TRACES_SAMPLER_ARG=0.5")
		var s sampler
		err := s.read()
		if got := fmt.Sprint(s.takes(position{}, low), s.takes(position{}, high), s.takes(parse(caller), high), s.takes(unsampled, low)); err != nil || got != want {
			t.Errorf("%q: got %s (%v), want %s", name, got, err, want)
		}
	}
}

func TestSpansDecodeWithTheOfficialTypes(t *testing.T) {
	for protocol, decode := range map[string]func([]byte, proto.Message) error{"http/protobuf": proto.Unmarshal, "http/json": protojson.Unmarshal} {
		bodies, busy := make(chan []byte, 1), true
		far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			unpacked, err := gzip.NewReader(r.Body)
			if err != nil || r.URL.Path != "/v1/traces" || r.Header.Get("Authorization") != "Bearer a,b" {
				t.Errorf("the collector got %s %v (%v)", r.URL, r.Header, err)
				close(bodies)
			} else if busy {
				busy = false
				w.WriteHeader(http.StatusServiceUnavailable)
			} else {
				body, _ := io.ReadAll(unpacked)
				bodies <- body
			}
		}))
		with(t, "EXPORTER_OTLP_ENDPOINT="+far.URL, "EXPORTER_OTLP_PROTOCOL="+protocol, "EXPORTER_OTLP_COMPRESSION=gzip",
			"EXPORTER_OTLP_HEADERS=authorization=Bearer%20a%2Cb", "SERVICE_NAME=gate", "RESOURCE_ATTRIBUTES=service.name=other,a.team=red")
		stop, err := Export(func(string) {})
		if err != nil {
			t.Fatal(err)
		}
		_, span := Start(Join(t.Context(), caller), Server)
		span.Set("text", "bad \xff")
		span.SetNumber("number", -3)
		span.End("work", true)
		var got otlptrace.ExportTraceServiceRequest
		body := <-bodies
		stop()
		far.Close()
		if err := decode(body, &got); err != nil {
			t.Fatal(err)
		}
		resource, s := got.ResourceSpans[0].Resource.Attributes, got.ResourceSpans[0].ScopeSpans[0].Spans[0]
		facts := fmt.Sprintln(resource[0].Value.GetStringValue(), resource[1].Value.GetStringValue(), s.Name, s.Kind, s.Status.Code,
			s.Attributes[0].Value.GetStringValue(), s.Attributes[1].Value.GetIntValue(), s.StartTimeUnixNano == uint64(span.start.UnixNano()), s.EndTimeUnixNano >= s.StartTimeUnixNano)
		if facts != "red gate work SPAN_KIND_SERVER STATUS_CODE_ERROR bad ? -3 true true\n" {
			t.Errorf("%s: got %s", protocol, facts)
		}
		// OTLP's JSON has ids in hexadecimal, which protojson takes for base64.
		if ids := fmt.Sprintf("%x %x %s", s.TraceId, s.ParentSpanId, body); !strings.Contains(ids, caller[3:35]) || !strings.Contains(ids, caller[36:52]) {
			t.Errorf("%s: the span is not under its caller's", protocol)
		}
	}
}

func TestACollectorThatHangsHoldsNothingUp(t *testing.T) {
	released := make(chan struct{})
	far := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-released }))
	defer far.Close()
	defer close(released)
	with(t, "EXPORTER_OTLP_ENDPOINT="+far.URL+"/hush", "EXPORTER_OTLP_TIMEOUT=0")
	var told []string
	stop, err := Export(func(text string) { told = append(told, text) })
	if err != nil {
		t.Fatal(err)
	}
	for range 2 * maxQueued {
		_, span := Start(context.Background(), Internal)
		span.End("work", false)
	}
	stop()
	lost := 0
	for _, text := range told {
		var n int
		_, _ = fmt.Sscan(text, &n) // the sum shows a failure
		lost += n
	}
	if lost != 2*maxQueued || strings.Contains(fmt.Sprint(told), "hush") {
		t.Errorf("it told %q", told)
	}
}
