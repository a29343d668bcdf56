// Package cookiefilter blanks the console's cookies in what a browser sends.
//
// Browsers send a host's cookies to all of its ports, so a page that a run
// publishes on localhost would be sent the session of a console there. The filter
// does not follow HTTP's framing, about which a hostile server could mislead it:
// it looks at every line that starts like a Cookie header. It holds nothing back
// and keeps lengths, so other protocols pass as they are. It cannot see into TLS.
package cookiefilter

import (
	"bytes"
	"io"
)

// The console's cookies have one of these in their names.
const (
	Session = "cordon_session"
	SignIn  = "cordon_oidc"
)

const header = "\ncookie:"

// A Reader gives what another does, with spaces in place of the console's cookies.
type Reader struct {
	from     io.Reader
	matched  int                // how much of header has just been read; all of it, until the line ends
	recent   [len(Session)]byte // the last bytes of the current cookie
	blanking bool               // the current cookie is the console's
}

// NewReader filters from.
func NewReader(from io.Reader) *Reader { return &Reader{from: from} }

func (r *Reader) Read(b []byte) (int, error) {
	n, err := r.from.Read(b)
	r.filter(b[:n])
	return n, err
}

func (r *Reader) filter(b []byte) {
	start := 0 // of the current cookie, or of as much of it as is in b
	for i := 0; i < len(b); i++ {
		if r.matched == 0 {
			skip := bytes.IndexByte(b[i:], '\n')
			if skip < 0 {
				return
			}
			i += skip
		}
		switch c := b[i]; {
		case c == '\n':
			r.matched, r.blanking = 1, false
		case r.matched < len(header) && c|0x20 == header[r.matched]:
			r.matched, start = r.matched+1, i+1
		case r.matched < len(header):
			r.matched = 0
		case c == '\r':
		case r.blanking:
			b[i], r.blanking, start = ' ', c != ';', i+1
		case c == ';':
			start = i + 1
		case r.endsName(c):
			copy(b[start:], bytes.Repeat([]byte{' '}, i+1-start))
			r.blanking = true
		}
	}
}

// endsName reports whether c completes one of the console's names.
func (r *Reader) endsName(c byte) bool {
	copy(r.recent[:], r.recent[1:])
	r.recent[len(r.recent)-1] = c
	return bytes.HasSuffix(r.recent[:], []byte(Session)) || bytes.HasSuffix(r.recent[:], []byte(SignIn))
}
