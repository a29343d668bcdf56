package target

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

const maxAnswer = 8 << 20

var errTooLarge = errors.New("the answer is over 8 MiB")

func readAnswer(body io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(body, maxAnswer+1))
	if len(data) > maxAnswer {
		return nil, errTooLarge
	}
	return data, err
}

// valueOf returns text itself if it is JSON, and otherwise as a string.
func valueOf(text []byte) json.RawMessage {
	switch trimmed := bytes.TrimSpace(text); {
	case len(text) == 0:
		return json.RawMessage("null")
	case json.Valid(trimmed) && utf8.Valid(trimmed):
		return trimmed
	}
	return quote(string(text))
}

func quote(s string) []byte {
	quoted, _ := json.Marshal(s)
	return quoted
}

func absent(raw json.RawMessage) bool { return len(raw) == 0 || string(raw) == "null" }

// refuses reports whether an HTTP status says that the request was not carried out.
func refuses(status int) bool {
	const clientClosed = 499 // from a proxy, whose upstream may have gone on
	switch status {
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect: // these ask for it to be sent again; any other redirect can confirm it
		return true
	case http.StatusNotAcceptable, // many frameworks find this out as they render the answer
		http.StatusRequestTimeout, http.StatusFailedDependency, clientClosed:
		return false
	}
	return status/100 == 4
}

// redirectOf returns the address to which a response points, or "". It leaves out the parts that may hold a credential.
func redirectOf(response *http.Response, asked *url.URL, redactor *redact.Redactor) string {
	location := redactor.String(response.Header.Get("Location"))
	to, err := asked.Parse(location)
	if err != nil || location == "" || response.StatusCode/100 != 3 {
		return ""
	}
	return fmt.Sprintf("%.300s", &url.URL{Scheme: to.Scheme, Host: to.Host, Path: to.Path, RawPath: to.RawPath})
}

// statusAnswer puts a redirect's address in the value and not the message, since it may repeat an argument.
func statusAnswer(status int, body []byte, redirect string) Answer {
	a := Answer{Value: valueOf(body), Status: status}
	if status/100 != 2 {
		a.Doubtful = !refuses(status)
		a.Refused = !a.Doubtful
		a.Message = fmt.Sprintf("the target answered with status %d", status)
	}
	if redirect != "" {
		a.Message += ", a redirect, which Cordon does not follow"
		a.Value = canon.Encode(map[string]any{"redirect": redirect, "body": string(body)})
	}
	return a
}

func (b base) redactor() *redact.Redactor {
	if b.Secrets == nil {
		return nil
	}
	return b.Secrets.Redactor()
}

// A concealed error has a text without secrets, and the cause that it had.
type concealed struct {
	text  string
	cause error
}

func (e *concealed) Error() string { return e.text }
func (e *concealed) Unwrap() error { return e.cause }

// conceal prepares an error to leave the package.
func (b base) conceal(err error) error {
	if err == nil {
		return nil
	}
	text := b.redactor().String("target " + b.spec.Name + ": " + err.Error())
	if unsent := (*NotSent)(nil); errors.As(err, &unsent) {
		return &NotSent{&concealed{text, unsent.Err}}
	}
	return &concealed{text, err}
}
