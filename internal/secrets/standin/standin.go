// Package standin replaces the credentials in a file with made-up values of the
// same form, and later finds the real ones again in order to put them back.
//
// A stand-in depends only on a key and the value, so it is the same in every file
// and every run. A Record of it holds no credential: the value is found by its
// digest, in the user's own file.
package standin

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/cordon-run/cordon/internal/secrets/credential"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// A Record says that a file was shown with Text in place of one value. Its fields are stored by name.
type Record struct {
	Path string
	Name string // of the setting, or of the secret, if there is one
	Text string // the stand-in, as the file spells it
	Held bool   // the contract holds the value, and Text is its placeholder

	Size   int // of the value
	Sum    uint32
	Digest [sha256.Size]byte
}

// A Concealer makes the copies of files that a run sees.
type Concealer struct {
	Key  func() (Key, error) // called only once a credential is found
	Held []*redact.Redactor  // the values that the contract holds
	// Links gives, for a file that a link with a settings file's name leads to, that link's path.
	Links map[string]string
}

// A Found is one credential in a file.
type Found struct {
	credential.Finding
	Value string

	placeholder string            // if the value is held
	keyLines    string            // if the value is the body of a private key, what parts its lines
	wide        encoding.Encoding // if the file is in UTF-16
}

// repeatSize is the length from which a value is replaced wherever it stands in its file, as in a comment.
const repeatSize = 8

// Find returns the credentials in a file. In a settings file those are whatever the detector
// finds. In any other, a random string may be data, so only what is certain counts.
func (c Concealer) Find(path string, data []byte) []Found {
	name, settings := settingsName(cmp.Or(c.Links[path], path))
	text := string(data)
	if bytes.IndexByte(data, 0) >= 0 {
		if !settings {
			return nil
		}
		if found, isWide := c.findWide(path, data); isWide {
			return found
		}
		text = strings.ReplaceAll(text, "\x00", "\n") // as in an editor's swap file
	}
	var found []Found
	for _, r := range c.Held {
		for at, pair := range r.Matches(data) {
			f := credential.Finding{Start: at, End: at + len(pair.Real), Name: pair.Name}
			found = append(found, Found{Finding: f, Value: text[f.Start:f.End], placeholder: string(pair.Stand)})
		}
	}
	var detected []credential.Finding
	if settings {
		detected = credential.InFile(name, []byte(text))
	} else {
		detected = credential.Certain(text)
	}
	return withRepeats(text, withoutOverlaps(found, joinKeys(text, detected)))
}

// findWide searches a file in UTF-16, as PowerShell writes them.
func (c Concealer) findWide(path string, data []byte) (found []Found, isWide bool) {
	order := unicode.LittleEndian
	if bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		order = unicode.BigEndian
	}
	text, err := unicode.UTF16(order, unicode.ExpectBOM).NewDecoder().Bytes(data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, false
	}
	const mark = 2
	found = c.Find(path, text)
	for i := range found {
		f := &found[i]
		f.wide = unicode.UTF16(order, unicode.IgnoreBOM)
		f.Start = mark + len(f.spell(string(text[:f.Start])))
		f.End = f.Start + len(f.spell(f.Value))
	}
	return found, true
}

// withoutOverlaps adds to held what detected has around it. A held value within a longer
// finding, as in an encoded header, makes the rest of that finding harmless.
func withoutOverlaps(held, detected []Found) []Found {
	slices.SortStableFunc(held, func(a, b Found) int { return cmp.Compare(a.Start, b.Start) })
	all := make([]Found, 0, len(held)+len(detected))
	add := func(f Found) {
		if len(all) == 0 || all[len(all)-1].End <= f.Start {
			all = append(all, f)
		}
	}
	for _, f := range detected {
		for len(held) > 0 && held[0].Start < f.End {
			add(held[0])
			held = held[1:]
		}
		add(f)
	}
	for _, f := range held {
		add(f)
	}
	return all
}

// maxRepeated bounds the passes over a file. Beyond it, only what the detector itself points to is replaced.
const maxRepeated = 200

func withRepeats(text string, found []Found) []Found {
	var repeats []Found
	seen := map[string]bool{}
	for _, f := range found {
		if len(f.Value) < repeatSize || seen[f.Value] || len(seen) == maxRepeated {
			continue
		}
		seen[f.Value] = true
		for f.End = 0; ; {
			i := strings.Index(text[f.End:], f.Value)
			if i < 0 {
				break
			}
			f.Start = f.End + i
			f.End = f.Start + len(f.Value)
			repeats = append(repeats, f)
		}
	}
	all := slices.Concat(found, repeats)
	slices.SortStableFunc(all, func(a, b Found) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End)) })
	return withoutOverlaps(nil, all)
}

// Replace returns data with a stand-in for each of found, which came from Find, and a record of each value.
func (c Concealer) Replace(path string, data []byte, found []Found) (shown []byte, records []Record, err error) {
	if len(found) == 0 {
		return data, nil, nil
	}
	key, err := c.Key()
	if err != nil {
		return nil, nil, err
	}
	texts, done := map[string]string{}, 0
	for _, f := range found {
		value := data[f.Start:f.End]
		if texts[f.Value] == "" {
			r := Record{Path: path, Name: f.Name, Text: f.spell(key.standIn(f)), Held: f.placeholder != "", Size: len(value), Sum: sum(value)}
			r.Digest = r.digest(value)
			texts[f.Value], records = r.Text, append(records, r)
		}
		shown = append(append(shown, data[done:f.Start]...), texts[f.Value]...)
		done = f.End
	}
	return append(shown, data[done:]...), records, nil
}

// Conceal is Find and then Replace.
func (c Concealer) Conceal(path string, data []byte) ([]byte, []Record, error) {
	return c.Replace(path, data, c.Find(path, data))
}

// spell returns text in the encoding of the file that f is in.
func (f Found) spell(text string) string {
	if f.wide == nil {
		return text
	}
	spelled, _ := f.wide.NewEncoder().String(text) // UTF-16 has every character
	return spelled
}

func (r Record) digest(value []byte) [sha256.Size]byte {
	return sha256.Sum256(append([]byte(r.Text), value...))
}

func sum(value []byte) (total uint32) {
	for _, b := range value {
		total += uint32(b)
	}
	return total
}

// ValueIn returns the value that the record stands for, if data has it anywhere, and otherwise nil.
func (r Record) ValueIn(data []byte) []byte {
	if r.Size > len(data) {
		return nil
	}
	// A running sum of the bytes rules out most places, which spares a digest of each.
	total := sum(data[:r.Size])
	for at := 0; ; at++ {
		if window := data[at : at+r.Size]; total == r.Sum && r.digest(window) == r.Digest {
			return window
		} else if at+r.Size == len(data) {
			return nil
		}
		total += uint32(data[at+r.Size]) - uint32(data[at])
	}
}

// Locate returns the value that the record stands for in data, or else its successor.
func (r Record) Locate(data []byte) []byte {
	if value := r.ValueIn(data); value != nil {
		return value
	}
	return r.SuccessorIn(data)
}

// SuccessorIn returns the one credential in data that has the record's name, as after the
// user has changed a key. If there is none, or several, it returns nil.
func (r Record) SuccessorIn(data []byte) (value []byte) {
	for _, f := range (Concealer{}).Find(r.Path, data) {
		if r.Name == "" || f.Name != r.Name {
			continue
		} else if value != nil && !bytes.Equal(value, data[f.Start:f.End]) {
			return nil
		}
		value = data[f.Start:f.End]
	}
	return value
}

const keyFile = "stand-in.key"

// NewKey returns a random key.
func NewKey() (key Key) {
	_, _ = rand.Read(key[:]) // it never fails
	return key
}

// KeyFor returns a workspace's key. It comes from one in the state folder, which is made on first use.
func KeyFor(stateDir, workspace string) (Key, error) {
	path := filepath.Join(stateDir, keyFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) != len(Key{}) { // a power cut can leave it empty
		data, err = makeKey(path, err == nil)
	}
	if err != nil {
		return Key{}, fmt.Errorf("open the key for stand-ins: %w", err)
	}
	return Key(data).For("workspace " + workspace), nil
}

// makeKey links a whole file into place, so that of two first runs both get the winner's key.
func makeKey(path string, damaged bool) ([]byte, error) {
	if damaged {
		_ = os.Remove(path)
	}
	key := NewKey()
	temporary := path + "." + rand.Text()
	defer os.Remove(temporary)
	if err := os.WriteFile(temporary, key[:], 0o600); err != nil {
		return nil, err
	}
	if err := os.Link(temporary, path); errors.Is(err, fs.ErrExist) {
		if other, _ := os.ReadFile(path); len(other) == len(key) {
			return other, nil
		}
	} else if err != nil { // a file system without hard links
		return key[:], os.Rename(temporary, path)
	}
	return key[:], nil
}
