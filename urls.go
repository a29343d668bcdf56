package cordon

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// access is what the server says of the ways into a sandbox. Its tokens end with the client's.
type access struct{ SandboxID, Domain, EnvdAccessToken, TrafficAccessToken string }

func (c *Client) sandboxWith(a *access) *Sandbox {
	s := c.Sandbox(a.SandboxID)
	s.access.Store(a)
	return s
}

func (s *Sandbox) needAccess(ctx context.Context) (a *access, err error) {
	if s.access.Load() == nil {
		err = s.Resume(ctx, 0)
	}
	return s.access.Load(), err
}

// DownloadURL returns a URL with which anyone can GET that file, for that long.
// Like UploadURL and PortURL, it first calls Resume, unless this handle came from Create or Fork or has done so.
func (s *Sandbox) DownloadURL(ctx context.Context, path string, valid time.Duration) (string, error) {
	return s.signURL(ctx, path, "read", valid)
}

// UploadURL returns a URL with which anyone can POST that file, for that long: as application/octet-stream, or in a form's field "file".
func (s *Sandbox) UploadURL(ctx context.Context, path string, valid time.Duration) (string, error) {
	return s.signURL(ctx, path, "write", valid)
}

func (s *Sandbox) signURL(ctx context.Context, path, operation string, valid time.Duration) (string, error) {
	if path == "" || valid <= 0 { // without a path, a form could name any file
		return "", errors.New("a signed URL needs a path, and a time above zero")
	}
	a, err := s.needAccess(ctx)
	if err != nil {
		return "", err
	}
	expiry := fmt.Sprint(time.Now().Unix() + roundUp(valid, time.Second))
	const user = ""
	sum := sha256.Sum256([]byte(strings.Join([]string{path, operation, user, a.EnvdAccessToken, expiry}, ":")))
	query := url.Values{"path": {path}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}, "signature_expiration": {expiry}}
	return s.client.url + "/files?" + query.Encode(), nil
}

// PortURL returns where a port of the sandbox answers HTTP and WebSockets, and the header that each request needs.
// The header also names the sandbox and the port, so it can be sent to Client.URL where the URL's host does not resolve.
func (s *Sandbox) PortURL(ctx context.Context, port int) (string, http.Header, error) {
	if port < 1 || port > 65535 {
		return "", nil, fmt.Errorf("there is no port %d", port)
	}
	a, err := s.needAccess(ctx)
	if err != nil {
		return "", nil, err
	}
	header := http.Header{"E2b-Sandbox-Id": {s.id}, "E2b-Sandbox-Port": {fmt.Sprint(port)}, "E2b-Traffic-Access-Token": {a.TrafficAccessToken}}
	scheme, _, _ := strings.Cut(s.client.url, ":")
	return fmt.Sprintf("%s://%d-%s.%s", scheme, port, s.id, a.Domain), header, nil
}
