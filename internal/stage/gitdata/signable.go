package gitdata

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strings"
)

// A Signable is a commit or an annotated tag, taken apart so that it can be made again.
type Signable struct {
	Kind    string   // "commit" or "tag"
	Links   []string // a commit's parents, or a tag's target
	Message string   // without a tag's signature
	Signed  bool     // it has a signature, which nobody has checked
	content string
	headers []string // but for a commit's signature
}

// Signable reads a commit or a tag.
func (s *Store) Signable(id string) (*Signable, error) {
	o, err := s.verify(id)
	if err != nil {
		return nil, err
	} else if o.streamed() {
		return nil, objectError(id, errTooLarge)
	} else if o.kind != "commit" && o.kind != "tag" {
		return nil, wrongKind(id, o.kind, "commit")
	}
	return ParseSignable(o.kind, string(o.data)), nil
}

// ParseSignable takes the content of an object of either kind.
func ParseSignable(kind, content string) *Signable {
	header, message, _ := strings.Cut(content, "\n\n")
	o := &Signable{Kind: kind, Message: message, content: content}
	inSignature := false
	for line := range strings.SplitSeq(strings.TrimSuffix(header, "\n"), "\n") {
		key, value, _ := strings.Cut(line, " ")
		inSignature = strings.HasPrefix(key, "gpgsig") || inSignature && key == ""
		if inSignature {
			o.Signed = true
			continue
		} else if key == o.linkKey() {
			o.Links = append(o.Links, value)
		}
		o.headers = append(o.headers, line)
	}
	for _, mark := range []string{"PGP SIGNATURE", "PGP MESSAGE", "SSH SIGNATURE", "SIGNED MESSAGE"} {
		if i := strings.LastIndex("\n"+o.Message, "\n-----BEGIN "+mark+"-----"); i >= 0 && kind == "tag" {
			o.Message, o.Signed = o.Message[:i], true
		}
	}
	return o
}

func (o *Signable) linkKey() string {
	if o.Kind == "tag" {
		return "object"
	}
	return "parent"
}

// Header returns the value of the first header of that name, or "".
func (o *Signable) Header(name string) string {
	for _, line := range o.headers {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			return value
		}
	}
	return ""
}

// Maker returns the committer or the tagger, with the time.
func (o *Signable) Maker() string {
	if o.Kind == "tag" {
		return o.Header("tagger")
	}
	return o.Header("committer")
}

// Essence is what the object would have in common with its signed twin, if it had these links.
func (o *Signable) Essence(links []string) string {
	return fmt.Sprintf("%q", []any{o.Kind, o.Header("tree"), o.Header("tag"), o.Header("author"), o.Maker(), links, strings.TrimSuffix(o.Message, "\n")})
}

// Relinked returns the object with as many other links and no signature: its id, and what Loose gives.
func (o *Signable) Relinked(f Format, links []string) (string, []byte) {
	var body bytes.Buffer
	for _, line := range o.headers {
		if key, _, _ := strings.Cut(line, " "); key == o.linkKey() {
			line, links = key+" "+links[0], links[1:]
		}
		body.WriteString(line + "\n")
	}
	body.WriteString("\n" + o.Message)
	sum := f.NewHash(o.Kind, int64(body.Len()))
	sum.Write(body.Bytes())
	return hex.EncodeToString(sum.Sum(nil)), loose(o.Kind, body.String())
}

// Loose returns what the object's loose file has before compression.
func (o *Signable) Loose() []byte { return loose(o.Kind, o.content) }

func loose(kind, content string) []byte {
	return fmt.Appendf(nil, "%s %d\x00%s", kind, len(content), content)
}
