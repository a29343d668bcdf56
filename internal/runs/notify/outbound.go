package notify

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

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
