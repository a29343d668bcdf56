package egress

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"io"
	"strings"
)

// A filter rewrites a stream. What it returns is valid until its next call.
type filter interface {
	Next(chunk []byte) []byte
	Flush() []byte
}

type unfiltered struct{}

func (unfiltered) Next(chunk []byte) []byte { return chunk }
func (unfiltered) Flush() []byte            { return nil }

func canDecode(encoding string) bool {
	return encoding == "gzip" || encoding == "x-gzip" || encoding == "deflate" || encoding == "identity"
}

// isCharset is true of the labels that careless servers give as an encoding of plain bytes.
func isCharset(encoding string) bool {
	return encoding == "utf-8" || encoding == "utf8" || encoding == "none" || encoding == "binary"
}

// A decoder reads nothing until it is read, so that the header need not wait for the body.
type decoder struct {
	encoding string
	source   io.Reader
	plain    io.Reader
}

func (d *decoder) Read(b []byte) (int, error) {
	if d.plain == nil {
		plain, err := d.open()
		if err != nil {
			return 0, err
		}
		d.plain = plain
	}
	return d.plain.Read(b)
}

func (d *decoder) open() (io.Reader, error) {
	source := bufio.NewReaderSize(d.source, 32<<10)
	if d.encoding != "deflate" {
		return gzip.NewReader(source)
	}
	// Servers disagree on whether deflate has zlib's wrapper.
	if head, _ := source.Peek(2); len(head) == 2 && head[0]&0x0f == 8 && binary.BigEndian.Uint16(head)%31 == 0 {
		return zlib.NewReader(source)
	}
	return flate.NewReader(source), nil
}

// isEnveloped is true of gRPC and its kin, whose messages each follow a flag byte and a length.
func isEnveloped(contentType string) bool {
	return strings.HasPrefix(contentType, "application/connect+") ||
		strings.HasPrefix(contentType, "application/grpc") && !strings.HasPrefix(contentType, "application/grpc-web-text")
}

// envelopes releases each message whole. If its last byte were held back as
// the possible start of a secret, both sides would wait for ever.
type envelopes struct {
	stream filter
	head   []byte
	left   int64
	out    []byte
}

func (e *envelopes) Next(chunk []byte) []byte {
	const headSize = 5
	for e.out = e.out[:0]; len(chunk) > 0; {
		n := int(min(e.left, int64(len(chunk))))
		e.left -= int64(n)
		if n == 0 {
			n = min(headSize-len(e.head), len(chunk))
			e.head = append(e.head, chunk[:n]...)
			if len(e.head) == headSize {
				e.left, e.head = int64(binary.BigEndian.Uint32(e.head[1:])), e.head[:0]
			}
		}
		e.out, chunk = append(e.out, e.stream.Next(chunk[:n])...), chunk[n:]
		if e.left == 0 && len(e.head) == 0 {
			e.out = append(e.out, e.stream.Flush()...)
		}
	}
	return e.out
}

func (e *envelopes) Flush() []byte { return e.stream.Flush() }
