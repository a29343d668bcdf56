package tracing

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/cordon-run/cordon/internal/base/version"
)

// settings are what the OTEL_ variables say. An error about one never quotes a URL or a header, which may be secret.
type settings struct {
	url        string
	header     http.Header
	json, gzip bool
	timeout    time.Duration
	tls        *tls.Config
	resource   []attribute
	sampler    sampler
}

// otlp returns a setting of the exporter and the name of its variable. One for traces overrides one for all signals.
func otlp(name string) (value, variable string) {
	variable = "OTEL_EXPORTER_OTLP_TRACES_" + name
	if env(variable) == "" {
		variable = "OTEL_EXPORTER_OTLP_" + name
	}
	return env(variable), variable
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// readSettings returns nil if no traces are asked for.
func readSettings() (*settings, error) {
	endpoint, variable := otlp("ENDPOINT")
	exporters := strings.ToLower(env("OTEL_TRACES_EXPORTER"))
	if endpoint == "" && exporters == "" || exporters == "none" || strings.EqualFold(env("OTEL_SDK_DISABLED"), "true") {
		return nil, nil
	} else if exporters != "" && !slices.Contains(strings.Split(strings.ReplaceAll(exporters, " ", ""), ","), "otlp") {
		return nil, errors.New("$OTEL_TRACES_EXPORTER must be otlp or none")
	}
	s := &settings{header: http.Header{}, tls: &tls.Config{MinVersion: tls.VersionTLS12}}
	if err := cmp.Or(s.readEncoding(), s.readHeaders(), s.readTimeout(), s.readTLS(), s.readResource(), s.sampler.read()); err != nil {
		return nil, err
	}
	u, err := url.Parse(cmp.Or(endpoint, "http://localhost:4318"))
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("$" + variable + " is not an http or https URL")
	} else if !strings.Contains(variable, "TRACES") {
		u = u.JoinPath("v1", "traces")
	}
	s.url = u.String()
	return s, nil
}

func (s *settings) readEncoding() error {
	protocol, variable := otlp("PROTOCOL")
	switch protocol = strings.ToLower(protocol); protocol {
	case "", "http/protobuf", "http/json":
	default:
		return fmt.Errorf("$%s is %.20q, and Cordon speaks OTLP over HTTP only; set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, with the collector's HTTP port, usually 4318", variable, protocol)
	}
	compression, variable := otlp("COMPRESSION")
	s.json, s.gzip = protocol == "http/json", strings.EqualFold(compression, "gzip")
	if compression != "" && !s.gzip && !strings.EqualFold(compression, "none") {
		return errors.New("$" + variable + " must be gzip or none")
	}
	return nil
}

// pairs reads KEY=VALUE,KEY=VALUE, where values are percent-encoded.
func pairs(text, variable string) (map[string]string, error) {
	all := map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, encoded, found := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if err != nil || !found || strings.TrimSpace(key) == "" {
			return nil, errors.New("$" + variable + " is not a list of KEY=VALUE, with percent-encoded values")
		}
		all[strings.TrimSpace(key)] = value
	}
	return all, nil
}

func (s *settings) readHeaders() error {
	text, variable := otlp("HEADERS")
	headers, err := pairs(text, variable)
	s.header.Set("User-Agent", "cordon")
	for name, value := range headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return errors.New("$" + variable + " has a name or a value that a header cannot hold")
		}
		s.header.Set(name, value)
	}
	return err
}

func (s *settings) readTimeout() error {
	text, variable := otlp("TIMEOUT")
	milliseconds, err := strconv.ParseUint(cmp.Or(text, "10000"), 10, 31)
	if err != nil {
		return errors.New("$" + variable + " must be a number of milliseconds")
	}
	s.timeout = time.Duration(milliseconds) * time.Millisecond
	return nil
}

func (s *settings) readTLS() error {
	if file, variable := otlp("CERTIFICATE"); file != "" {
		roots, err := os.ReadFile(file)
		s.tls.RootCAs = x509.NewCertPool()
		if err != nil || !s.tls.RootCAs.AppendCertsFromPEM(roots) {
			return errors.New("$" + variable + " names no readable file of PEM certificates")
		}
	}
	key, _ := otlp("CLIENT_KEY")
	if file, variable := otlp("CLIENT_CERTIFICATE"); file != "" || key != "" {
		certificate, err := tls.LoadX509KeyPair(file, key)
		if err != nil {
			return fmt.Errorf("$%s and its key cannot be used: %w", variable, err)
		}
		s.tls.Certificates = []tls.Certificate{certificate}
	}
	return nil
}

func (s *settings) readResource() error {
	const variable = "OTEL_RESOURCE_ATTRIBUTES"
	all, err := pairs(env(variable), variable)
	if err != nil {
		return err
	}
	all["service.name"] = cmp.Or(env("OTEL_SERVICE_NAME"), all["service.name"], "cordon")
	all["service.version"] = cmp.Or(all["service.version"], version.Name())
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if all[key] != "" {
			s.resource = append(s.resource, attribute{key: bounded(key), text: bounded(all[key])})
		}
	}
	return nil
}

// A sampler takes a part of all traces, or else what a span's parent took.
type sampler struct {
	followsParent bool
	ratio         float64
}

func (s *sampler) read() (err error) {
	name := strings.ToLower(cmp.Or(env("OTEL_TRACES_SAMPLER"), "parentbased_always_on"))
	name, s.followsParent = strings.CutPrefix(name, "parentbased_")
	switch name {
	case "always_off":
	case "always_on":
		s.ratio = 1
	case "traceidratio":
		s.ratio, err = strconv.ParseFloat(cmp.Or(env("OTEL_TRACES_SAMPLER_ARG"), "1"), 64)
		if inRange := s.ratio >= 0 && s.ratio <= 1; err != nil || !inRange {
			return errors.New("$OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1")
		}
	default:
		return errors.New("$OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or without parentbased_ before it")
	}
	return nil
}

// takes decides by the trace's id as OpenTelemetry's Go SDK does, so that services with one ratio keep the same traces.
func (s sampler) takes(parent position, trace [16]byte) bool {
	if s.followsParent && parent != (position{}) {
		return parent.sampled
	}
	return binary.BigEndian.Uint64(trace[8:])>>1 < uint64(s.ratio*(1<<63))
}
