package cordon

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

// maxRefusal is the most bytes that are read of an answer that is no success.
const maxRefusal = 8 << 20

// A Refusal is the server's answer to a request that it did not carry out.
type Refusal struct {
	HTTPStatus int    `json:"-"`
	Code       string `json:"code"` // such as "POLICY_DENIED"
	Message    string `json:"message"`
	Fix        string `json:"fix,omitempty"` // what would allow it, if that is known

	body  []byte
	cause error
}

// Unwrap returns fs.ErrNotExist or fs.ErrExist for a refusal that is about a file or a process in a sandbox.
func (r *Refusal) Unwrap() error { return r.cause }

func (r *Refusal) Error() string {
	if r.Fix == "" {
		return r.Code + ": " + r.Message
	}
	return r.Code + ": " + r.Message + "; " + r.Fix
}

func httpClient(given *http.Client) *http.Client {
	// Idle connections are dropped well before the server drops them, as a call that met the closing would be in doubt.
	c := http.Client{Transport: &http.Transport{IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 64}}
	if given != nil {
		c = *given
	}
	c.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &c
}

// open sends one request, and returns the body of a success.
func (c *Client) open(ctx context.Context, method, path string, in any) (io.ReadCloser, error) {
	request, err := c.newRequest(ctx, method, path, in)
	if err != nil {
		return nil, err
	} else if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	body, _, err := c.send(request, func(r *Refusal) bool { return json.Unmarshal(r.body, r) == nil && r.Code != "" })
	return body, err
}

// newRequest takes a body as it is from an io.Reader, and makes JSON of any other.
func (c *Client) newRequest(ctx context.Context, method, path string, in any) (*http.Request, error) {
	body, isRaw := in.(io.Reader)
	if !isRaw && in != nil {
		text := new(bytes.Buffer)
		encoder := json.NewEncoder(text)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(in); err != nil {
			return nil, err
		}
		body = text
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	return request, nil
}

// send returns a success. Of any other answer, parse fills in a Refusal from its body, or reports that it is none.
func (c *Client) send(request *http.Request, parse func(*Refusal) bool) (io.ReadCloser, http.Header, error) {
	response, err := c.http.Do(request)
	if err != nil {
		return nil, nil, err
	} else if response.StatusCode/100 == 2 {
		return response.Body, response.Header, nil
	}
	defer response.Body.Close()
	r := &Refusal{HTTPStatus: response.StatusCode}
	if r.body, err = io.ReadAll(io.LimitReader(response.Body, maxRefusal)); err != nil || !parse(r) {
		return nil, nil, fmt.Errorf("%s %s: the answer, HTTP %d, is not Cordon's", request.Method, request.URL.Path, response.StatusCode)
	}
	return nil, nil, r
}

func (c *Client) call(ctx context.Context, method, path string, in, out any) error {
	body, err := c.open(ctx, method, path, in)
	if err != nil {
		return err
	}
	return readAnswer(body, method+" "+path, out)
}

// readAnswer decodes a body into out, unless that is nil, and closes it.
func readAnswer(body io.ReadCloser, request string, out any) error {
	defer body.Close()
	text, err := io.ReadAll(body)
	if err == nil && out != nil {
		err = json.Unmarshal(text, out)
	}
	if err != nil {
		return fmt.Errorf("%s: read the answer: %w", request, err)
	}
	return nil
}

// lease spells a duration as the API does, where none means the default.
func lease(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return d.String()
}
