package notify

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// A Webhook is a receiver of messages, signed as Standard Webhooks says.
type Webhook struct {
	URL *url.URL
	Key []byte
	// Slack is for an incoming webhook of a chat. It is told only of approvals that wait, in Slack's format and unsigned.
	Slack  bool
	Client *http.Client
	// Console is the console's address, for links, or empty.
	Console string
	// Tried is told of each attempt: delivered, failed or dropped.
	Tried func(result string)
}

// WebhookTimeout bounds one attempt.
const WebhookTimeout = 10 * time.Second

// errUnwanted reports an answer that says that the same message will never be taken.
var errUnwanted = errors.New("the receiver will not take it")

// ParseWebhookSecret reads a secret as the receivers' libraries do.
func ParseWebhookSecret(text string) ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(text, "whsec_"))
	if err != nil || len(key) < 24 {
		return nil, &statedir.InputError{Msg: "the webhook's secret must be at least 24 bytes in base64, with or without whsec_ before it", Hint: "make one with: openssl rand -base64 32"}
	}
	return key, nil
}

func (w Webhook) post(ctx context.Context, id string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL.String(), bytes.NewReader(body))
	if err != nil {
		return WithoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	if !w.Slack {
		w.sign(request.Header, id, body)
	}
	response, err := w.Client.Do(request)
	if err != nil {
		return WithoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection is kept
	switch status := response.StatusCode; {
	case status/100 == 2:
		return nil
	case slices.Contains([]int{http.StatusGone, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}, status),
		w.Slack && slices.Contains([]int{http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound}, status): // Slack's lasting errors
		return fmt.Errorf("%w: HTTP status %d", errUnwanted, status)
	default:
		return &busyError{status, retryAt(response.Header.Get("Retry-After"))}
	}
}

func (w Webhook) sign(h http.Header, id string, body []byte) {
	now := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, w.Key)
	mac.Write([]byte(id + "." + now + "."))
	mac.Write(body)
	h.Set("Webhook-Id", id)
	h.Set("Webhook-Timestamp", now)
	h.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
}

// A busyError is an answer after which the message is tried again, no sooner than the receiver asked.
type busyError struct {
	status int
	until  time.Time
}

func (e *busyError) Error() string { return fmt.Sprintf("HTTP status %d", e.status) }

// retryAt reads a Retry-After header, and heeds it for up to an hour.
func retryAt(header string) time.Time {
	seconds, _ := strconv.ParseUint(header, 10, 16)
	rest := time.Duration(seconds) * time.Second
	if at, err := http.ParseTime(header); err == nil {
		rest = time.Until(at)
	}
	return time.Now().Add(min(rest, time.Hour))
}

func (w Webhook) title() string {
	if w.Slack {
		return "the Slack webhook"
	}
	return "the webhook"
}

// ParseOutbound reads the URL of a server to which an operator has Cordon send something.
// An error does not repeat it, as a URL may hold a secret.
func ParseOutbound(text string, insecure bool) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("it is not an http or https URL")
	}
	address, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && !insecure && !address.IsLoopback() && !strings.EqualFold(u.Hostname(), "localhost") {
		return nil, errors.New("plain HTTP is taken only on loopback; use https")
	}
	return u, nil
}

// OutboundClient follows no redirect. With roots it trusts those alone.
func OutboundClient(roots *x509.CertPool, timeout time.Duration) *http.Client {
	return &http.Client{
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots},
			TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 30 * time.Second,
		},
	}
}

func WithoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
