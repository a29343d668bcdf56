package egress

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/secrets/redact"
)

const real, stand = "made-up-secret", "the-placeholder"

func testRedactor() *redact.Redactor {
	return redact.New(redact.Pair{Name: "KEY", Real: []byte(real), Stand: []byte(stand)})
}

// joinFrames returns the text of the data frames, and the first byte of each frame.
func joinFrames(t *testing.T, data []byte) (text string, heads []byte) {
	for from := bytes.NewReader(data); from.Len() > 0; {
		first, size, err := readFrameHead(from, 0)
		payload := make([]byte, size)
		if _, readErr := io.ReadFull(from, payload); err != nil || readErr != nil {
			t.Fatal(err, readErr)
		}
		heads = append(heads, first)
		if first&controlFrame == 0 {
			text += string(payload)
		}
	}
	return text, heads
}

func TestASecretAcrossFragmentsAndLongFrames(t *testing.T) {
	var in, out bytes.Buffer
	to, padding := bufio.NewWriter(&in), strings.Repeat(".", maxFrame-3)
	_ = writeFrame(to, 0x01, []byte("a made-"))
	_ = writeFrame(to, 0x89, []byte(real)) // a ping between two fragments
	_ = writeFrame(to, 0x80, []byte("up-secret b"))
	_ = writeFrame(to, 0x82, []byte(padding+real))
	_ = redactFrames(bufio.NewWriter(&out), bufio.NewReader(&in), testRedactor())
	text, heads := joinFrames(t, out.Bytes())
	if text != "a "+stand+" b"+padding+stand || !bytes.Equal(heads, []byte{0x01, 0x89, 0x80, 0x02, 0x80}) || bytes.Contains(out.Bytes(), []byte(real)) {
		t.Fatalf("frames %x, text %.40q", heads, text)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x81\x0e" + real))
	f.Add([]byte("\xc1\x7f\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var out bytes.Buffer
		_ = redactFrames(bufio.NewWriter(&out), bufio.NewReader(bytes.NewReader(data)), testRedactor())
		for from := bytes.NewReader(out.Bytes()); from.Len() > 0; {
			_, size, err := readFrameHead(from, 0)
			payload := make([]byte, size)
			if _, readErr := io.ReadFull(from, payload); err != nil || readErr != nil || bytes.Contains(payload, []byte(real)) {
				t.Fatalf("%q became %q", data, out.Bytes())
			}
		}
	})
}

func FuzzHeaders(f *testing.F) {
	f.Add("Keep-Alive, x-one", "br, GZIP;q=0.5", "https://a.test?q")
	f.Add("", "*", "//a://b")
	f.Fuzz(func(t *testing.T, connection, encodings, target string) {
		header := map[string][]string{"Connection": {connection}, "Accept-Encoding": {encodings}, "Upgrade": {"h2c"}, "X-One": {"1"}}
		dropHopHeaders(header)
		askForReadable(header)
		if header["Connection"] != nil || header["Upgrade"] != nil || hasToken([]string{connection}, "x-one") == (header["X-One"] != nil) {
			t.Fatalf("left %q", header)
		}
		for _, offer := range tokens(header["Accept-Encoding"]) {
			if name, _, _ := strings.Cut(offer, ";"); !canDecode(strings.TrimSpace(name)) {
				t.Fatalf("offered %q", offer)
			}
		}
		if origin := originTarget(target); originTarget(origin) != origin || strings.HasPrefix(target, "/") && origin != target {
			t.Fatalf("%q became %q", target, origin)
		}
	})
}
