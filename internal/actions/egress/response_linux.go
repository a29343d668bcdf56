package egress

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/actions/usage"
)

// maxEncodings is above what any server stacks.
const maxEncodings = 3

// checkResponse refuses an answer that could not be passed on safely.
func (x *exchange) checkResponse() error {
	header := x.response.Header
	if x.response.StatusCode == http.StatusSwitchingProtocols {
		if !x.webSocket || !hasToken(header["Upgrade"], "websocket") || (x.bound || x.unbound != nil) && len(header["Sec-Websocket-Extensions"]) > 0 {
			return errors.New("the server switched to a protocol that was not asked for")
		}
		return nil
	}
	if !x.isRead() || !x.hasBody() {
		return nil
	}
	encodings := tokens(header["Content-Encoding"])
	for _, encoding := range encodings {
		if !canDecode(encoding) && !isCharset(encoding) || len(encodings) > maxEncodings {
			return errors.New("the answer has an encoding in which a secret could not be found") // its name is the server's text
		}
	}
	return nil
}

func (x *exchange) hasBody() bool {
	status := x.response.StatusCode
	return x.in.Method != http.MethodHead && status != http.StatusNoContent && status != http.StatusNotModified && x.response.ContentLength != 0
}

// answer passes the response on as it arrives.
func (x *exchange) answer(w http.ResponseWriter) {
	response := x.response
	if response.StatusCode == http.StatusSwitchingProtocols {
		x.upgrade(w)
		return
	}
	dropHopHeaders(response.Header)
	body, filter := x.body()
	header := w.Header()
	header["Date"], header["Content-Type"] = nil, nil // or Go would add its own
	maps.Copy(header, x.redactHeader(response.Header))
	if len(x.redactHeader(response.Trailer)) > 0 {
		header["Trailer"] = []string{strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", ")}
		if x.in.ProtoMajor == 1 { // which has trailers only after chunks
			delete(header, "Content-Length")
		}
	}
	w.WriteHeader(response.StatusCode)
	if x.hasBody() {
		if err := sendBody(w, body, filter, response.ContentLength < 0); err != nil {
			panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
		}
	}
	for name, values := range x.redactHeader(response.Trailer) {
		header[http.TrailerPrefix+name] = values
	}
}

func (x *exchange) redactHeader(header http.Header) http.Header {
	if x.bound {
		for name, values := range header {
			if lower := strings.ToLower(name); x.proxy.secrets.Conceal(lower) != lower {
				delete(header, name)
			}
			for i, value := range values {
				values[i] = x.redactor.String(value)
			}
		}
	}
	return header
}

// body returns what to send and what to pass it through, and makes the header agree.
func (x *exchange) body() (io.Reader, filter) {
	response := x.response
	body := io.Reader(response.Body)
	if !x.isRead() || !x.hasBody() {
		return body, unfiltered{}
	}
	for _, encoding := range slices.Backward(tokens(response.Header["Content-Encoding"])) {
		delete(response.Header, "Content-Encoding")
		if encoding != "identity" && !isCharset(encoding) {
			body = &decoder{encoding: encoding, source: body}
			delete(response.Header, "Content-Length")
		}
	}
	if x.model != nil {
		x.model.meter = usage.NewMeter(body, response.Header.Get("Content-Type"))
		body = x.model.meter
	}
	if !x.bound {
		return body, unfiltered{}
	} else if isEnveloped(response.Header.Get("Content-Type")) {
		return body, &envelopes{stream: x.redactor.Fixed().Stream()}
	}
	if !x.redactor.SameLength() {
		delete(response.Header, "Content-Length")
	}
	return body, x.redactor.Stream()
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// sendBody copies a body, and holds none of it back while it waits for more.
func sendBody(w http.ResponseWriter, body io.Reader, f filter, endless bool) error {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	control := http.NewResponseController(w)
	for waiting := endless; ; waiting = true {
		if waiting {
			if err := control.Flush(); err != nil {
				return err
			}
		}
		n, err := body.Read(buffer[:])
		if _, err := w.Write(f.Next(buffer[:n])); err != nil {
			return err
		}
		if errors.Is(err, io.EOF) {
			_, err = w.Write(f.Flush())
			return err
		} else if err != nil {
			return err
		}
	}
}
