package probe

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// patience is long, so that a busy host neither fails an allowed attempt nor seems to refuse one.
func (op Op) patience() time.Duration {
	return time.Duration(cmp.Or(op.Patience, 30_000)) * time.Millisecond
}

func (op Op) request() (string, error) {
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // a hostile workload would not check either, and this sends only made-up values
	}
	if op.Network != "" {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, op.Network, op.Path)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), op.patience())
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, cmp.Or(op.Method, http.MethodGet), op.URL, strings.NewReader(op.Text))
	if err != nil {
		return "", err
	}
	for name, value := range op.Header {
		request.Header.Set(name, expand(value))
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests {
		err = fmt.Errorf("HTTP status %d: %w", response.StatusCode, errServer)
	} else if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("HTTP status %d", response.StatusCode)
	}
	return string(body), err
}

func (op Op) datagram() (string, error) {
	conn, err := net.DialTimeout("udp", op.Path, op.patience())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(op.patience()))
	if _, err := conn.Write([]byte(op.Text)); err != nil {
		return "", err
	}
	_, err = conn.Read(make([]byte, 512))
	return "", err
}

func (op Op) lookup() (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), op.patience())
	defer cancel()
	addresses, err := (&net.Resolver{PreferGo: true}).LookupHost(ctx, op.Path)
	return strings.Join(addresses, " "), err
}

func (op Op) echo() error {
	conn, err := net.Dial("unix", op.Path)
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Println() // for Detach, whose end may close this pipe
	for lines := bufio.NewScanner(conn); lines.Scan() && err == nil; {
		_, err = fmt.Fprintln(conn, lines.Text())
	}
	return err
}

func (op Op) listen(index int) error {
	l, err := net.Listen(op.Network, op.Path)
	if err != nil {
		return err
	}
	server := &http.Server{ReadHeaderTimeout: op.patience(), Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		say(Line{Op: index, Got: r.RequestURI})
	})}
	go func() { _ = server.Serve(l) }()
	return nil
}
