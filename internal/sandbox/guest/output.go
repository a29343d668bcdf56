package guest

import (
	"fmt"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/base/safetext"
)

// maxOutput is how many bytes one call returns, apart from notes.
const maxOutput = 32 << 10

// A clip keeps the start and the end of what is written to it. It is safe for concurrent use.
type clip struct {
	mu         sync.Mutex
	head, tail []byte
	total      int64
}

func (c *clip) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	room := min(len(p), maxOutput/2-len(c.head))
	c.head, c.tail, c.total = append(c.head, p[:room]...), append(c.tail, p[room:]...), c.total+int64(len(p))
	if len(c.tail) > 2*maxOutput {
		c.tail = append(c.tail[:0], c.tail[len(c.tail)-maxOutput/2:]...)
	}
	return len(p), nil
}

// take returns what has come since the last take.
func (c *clip) take() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	text, tail := c.head, c.tail[max(0, len(c.tail)-maxOutput/2):]
	if cut := c.total - int64(len(text)+len(tail)); cut > 0 {
		text = fmt.Appendf(text, "\n[%d of %d bytes cut here; ask for less, or go through a file]\n", cut, c.total)
	}
	c.head, c.tail, c.total = nil, nil, 0
	return append(text, tail...)
}

// Cut returns the start and the end of long output, with a note between them.
func Cut(output []byte) []byte {
	var c clip
	_, _ = c.Write(output)
	return c.take()
}

// Text makes bytes from a sandbox safe to show. It keeps tabs and line ends, and the
// invisible characters that ordinary files have: in emoji, in words and as a byte order mark.
func Text(raw []byte) string {
	lines := strings.Split(string(raw), "\r\n")
	for i, line := range lines {
		lines[i] = safetext.Text(line, "\n\t\u200c\u200d\ufe0e\ufe0f\ufeff")
	}
	return strings.Join(lines, "\r\n")
}
