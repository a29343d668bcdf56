package egress

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"

	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// upgrade joins the two ends of a WebSocket.
func (x *exchange) upgrade(w http.ResponseWriter) {
	server, ok := x.response.Body.(io.ReadWriteCloser)
	client, buffered, err := http.NewResponseController(w).Hijack()
	if !ok || err != nil {
		panic(http.ErrAbortHandler)
	}
	defer client.Close()
	defer context.AfterFunc(x.proxy.ended, func() { _ = server.Close() })()
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = x.redactHeader(x.response.Header).Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	if buffered.Flush() != nil {
		return
	}
	go func() {
		defer server.Close()
		if x.unbound == nil {
			_, _ = io.Copy(server, buffered.Reader)
		} else if found, ok := errors.AsType[foundError](watchFrames(server, buffered.Reader, x.unbound)); ok {
			x.cutShort(notBound(found.name, x.endpoint))
		}
	}()
	if x.bound {
		_ = redactFrames(buffered.Writer, bufio.NewReader(server), x.redactor)
	} else {
		_, _ = io.Copy(client, server)
	}
}

// From RFC 6455.
const (
	finalFrame   = 0x80
	reservedBits = 0x70
	controlFrame = 0x08
	maskedFrame  = 0x80
	maxControl   = 125
)

// maxFrame is the most that is held of a frame. A longer one goes on in fragments.
const maxFrame = 1 << 20

// redactFrames copies a server's frames with the secrets taken out, also those
// that run over several fragments.
func redactFrames(to *bufio.Writer, from *bufio.Reader, r *redact.Redactor) error {
	message := r.Stream()
	var payload, clean []byte
	for {
		first, size, err := readFrameHead(from, 0)
		for more := true; more && err == nil; {
			part := min(size, maxFrame)
			payload, size = append(payload[:0], make([]byte, part)...), size-part
			if _, err = io.ReadFull(from, payload); err != nil {
				break
			}
			head := first
			more = size > 0
			if more {
				head, first = first&^finalFrame, first&finalFrame // the rest continues it
			}
			if head&controlFrame != 0 {
				clean = append(clean[:0], r.Fixed().Bytes(payload)...)
			} else {
				clean = append(clean[:0], message.Next(payload)...)
				if head&finalFrame != 0 {
					clean = append(clean, message.Flush()...)
				}
			}
			err = writeFrame(to, head, clean)
		}
		if err != nil {
			return err
		}
	}
}

// watchFrames copies a client's frames as they are, and stops with a foundError
// before the piece that completes a value, also one that runs over several fragments.
func watchFrames(to io.Writer, from io.Reader, r *redact.Redactor) error {
	var unsent bytes.Buffer
	from = io.TeeReader(from, &unsent)
	messages, piece := r.Watch(), make([]byte, 32<<10)
	for {
		var key [4]byte
		first, left, err := readFrameHead(from, maskedFrame)
		if err == nil {
			_, err = io.ReadFull(from, key[:])
		}
		watch := messages
		if first&controlFrame != 0 { // it may come between two fragments
			watch = r.Watch()
		}
		for more := true; more && err == nil; more = left > 0 {
			payload := piece[:min(left, uint64(len(piece)))]
			if _, err = io.ReadFull(from, payload); err != nil {
				break
			}
			left -= uint64(len(payload))
			for i := range payload {
				payload[i] ^= key[i%len(key)]
			}
			name, begun := watch.Next(payload)
			if name != "" {
				return foundError{name}
			}
			if ends := left == 0 && first&finalFrame != 0; ends || begun < leastWithheld || unsent.Len() > maxFrame {
				_, err = unsent.WriteTo(to)
			}
		}
		if err != nil {
			return err
		}
	}
}

// readFrameHead reads up to any masking key. Only a client's frames have one, and so the bit masked.
func readFrameHead(from io.Reader, masked byte) (first byte, size uint64, err error) {
	var head [10]byte
	if _, err := io.ReadFull(from, head[:2]); err != nil {
		return 0, 0, err
	}
	size = uint64(head[1] &^ maskedFrame)
	switch size {
	case 126:
		_, err = io.ReadFull(from, head[2:4])
		size = uint64(binary.BigEndian.Uint16(head[2:]))
	case 127:
		_, err = io.ReadFull(from, head[2:])
		size = binary.BigEndian.Uint64(head[2:])
	}
	if head[0]&reservedBits != 0 || head[1]&maskedFrame != masked || head[0]&controlFrame != 0 && size > maxControl {
		err = errors.New("a frame cannot be read")
	}
	return head[0], size, err
}

func writeFrame(to *bufio.Writer, first byte, payload []byte) error {
	head := []byte{first, byte(len(payload))}
	if size := len(payload); size > 0xffff {
		head = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(size))
	} else if size > maxControl {
		head = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(size))
	}
	_, _ = to.Write(head)
	_, _ = to.Write(payload)
	return to.Flush()
}
