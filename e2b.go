package cordon

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"
)

// This file speaks E2B's protocol, in which the server offers a sandbox's life, processes and files.

const (
	insidePort   = "49983" // stands for the sandbox's processes and files, in place of a port of its own
	envelopeHead = 5       // a byte of flags, and a length
	lastEnvelope = 2
	maxEnvelope  = 8 << 20
)

// codeOf names a status as Connect does, for the routes whose errors have only a number.
func codeOf(status int) string {
	switch status {
	case http.StatusBadRequest:
		return "invalid_argument"
	case http.StatusUnauthorized:
		return "unauthenticated"
	case http.StatusForbidden:
		return "permission_denied"
	case http.StatusNotFound:
		return "not_found"
	case http.StatusConflict:
		return "aborted"
	case http.StatusTooManyRequests, http.StatusInsufficientStorage:
		return "resource_exhausted"
	case http.StatusNotImplemented:
		return "unimplemented"
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		return "unavailable"
	}
	return "internal"
}

func parseE2BRefusal(r *Refusal) bool {
	var said struct {
		Code    any
		Message string
	}
	if json.Unmarshal(r.body, &said) != nil || said.Code == nil {
		return false
	}
	code, isText := said.Code.(string)
	if number, _ := said.Code.(float64); !isText {
		code = codeOf(int(number))
	}
	r.Code, r.Message = strings.ToUpper(code), said.Message
	return true
}

func parseInsideRefusal(r *Refusal) bool {
	ok := parseE2BRefusal(r)
	r.cause = map[string]error{"NOT_FOUND": fs.ErrNotExist, "ALREADY_EXISTS": fs.ErrExist}[r.Code]
	return ok
}

// control calls a route that manages sandboxes.
func (c *Client) control(ctx context.Context, method, path string, in, out any) (http.Header, error) {
	request, err := c.newRequest(ctx, method, path, in)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-API-Key", c.token)
	body, header, err := c.send(request, parseE2BRefusal)
	if err != nil {
		return nil, err
	}
	return header, readAnswer(body, method+" "+path, out)
}

// inside calls a route for the sandbox's processes and files.
func (s *Sandbox) inside(ctx context.Context, method, path string, in any, header http.Header) (io.ReadCloser, error) {
	request, err := s.client.newRequest(ctx, method, path, in)
	if err != nil {
		return nil, err
	}
	for name, values := range header {
		request.Header[name] = values
	}
	request.Header.Set("X-API-Key", s.client.token)
	request.Header.Set("E2b-Sandbox-Id", s.id)
	request.Header.Set("E2b-Sandbox-Port", insidePort)
	request.Header.Set("Accept-Encoding", "identity") // to compress a file takes longer than to send it
	body, _, err := s.client.send(request, parseInsideRefusal)
	return body, err
}

func (s *Sandbox) rpc(ctx context.Context, method string, in, out any) error {
	body, err := s.inside(ctx, http.MethodPost, method, in, nil)
	if err != nil {
		return err
	}
	return readAnswer(body, method, out)
}

// A stream is the answer of a method that sends many messages.
type stream struct{ io.ReadCloser }

// openStream returns once the first message has come, which says that the call has begun.
func (s *Sandbox) openStream(ctx context.Context, method string, timeout time.Duration, in, first any) (stream, error) {
	message, err := json.Marshal(in)
	if err != nil {
		return stream{}, err
	}
	header := http.Header{"Content-Type": {"application/connect+json"}}
	if timeout != 0 {
		header.Set("Connect-Timeout-Ms", fmt.Sprint(roundUp(timeout, time.Millisecond)))
	}
	envelope := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	body, err := s.inside(ctx, http.MethodPost, method, bytes.NewReader(envelope), header)
	if err != nil {
		return stream{}, err
	} else if err := (stream{body}).next(first); err != nil {
		body.Close()
		return stream{}, unexpected(err)
	}
	return stream{body}, nil
}

// next reads a message. After the last, its error is io.EOF or a *Refusal.
func (s stream) next(message any) error {
	var head [envelopeHead]byte
	if _, err := io.ReadFull(s, head[:]); err != nil {
		return unexpected(err)
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > maxEnvelope {
		return fmt.Errorf("a message of %d bytes is over the limit", size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(s, body); err != nil {
		return unexpected(err)
	} else if head[0] != lastEnvelope {
		return json.Unmarshal(body, message)
	}
	_, _ = s.Read(head[:]) // a connection is used again only after the end of its body
	var end struct{ Error json.RawMessage }
	if err := json.Unmarshal(body, &end); err != nil {
		return err
	} else if r := (&Refusal{HTTPStatus: http.StatusOK, body: end.Error}); parseInsideRefusal(r) {
		return r
	}
	return io.EOF
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// roundUp counts a duration in units, so that a short one does not become none.
func roundUp(d, unit time.Duration) int64 {
	if d < 0 {
		return -1 // which the server refuses
	}
	return int64(d/unit + min(d%unit, 1))
}

// needText refuses what JSON would change in silence.
func needText(pairs map[string]string, texts ...string) error {
	for key, value := range pairs {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("%.100q or its value is not UTF-8 text, and was not sent", key)
		}
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return fmt.Errorf("%.100q is not UTF-8 text, and was not sent", text)
		}
	}
	return nil
}
