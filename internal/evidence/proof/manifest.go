package proof

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxManifestSize is the most bytes that a manifest may take.
const MaxManifestSize = 256 << 20

// The types of an Entry.
const (
	TypeFile    = "file"
	TypeDir     = "dir"
	TypeLink    = "link"
	TypeDeleted = "deleted"
)

// An Entry is one path of a result. Path and Target may hold any bytes.
type Entry struct {
	Path   string `json:"path"` // relative, with slashes
	Type   string `json:"type"`
	Mode   uint32 `json:"mode"` // permission bits
	Size   int64  `json:"size"`
	Digest string `json:"digest"` // of a file's content
	Target string `json:"target"` // of a link
	Sparse bool   `json:"sparse"` // Digest is a SparseSum
}

func (e Entry) appendTo(b []byte) []byte {
	b = appendString(append(b, `{"path":`...), e.Path)
	b = appendString(append(b, `,"type":`...), e.Type)
	if e.Mode != 0 {
		b = fmt.Appendf(b, `,"mode":%d`, e.Mode)
	}
	if e.Size != 0 {
		b = fmt.Appendf(b, `,"size":%d`, e.Size)
	}
	if e.Digest != "" {
		b = appendString(append(b, `,"digest":`...), e.Digest)
	}
	if e.Target != "" {
		b = appendString(append(b, `,"target":`...), e.Target)
	}
	if e.Sparse {
		b = append(b, `,"sparse":true`...)
	}
	return append(b, "}\n"...)
}

// EncodeManifest returns one line of JSON for each entry, sorted by path. The
// digest of a result is the Digest of its manifest.
func EncodeManifest(entries []Entry) []byte {
	sorted := slices.Clone(entries)
	slices.SortStableFunc(sorted, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	b := make([]byte, 0, 160*len(sorted))
	for _, e := range sorted {
		b = e.appendTo(b)
	}
	return b
}

// ParseManifest reverses EncodeManifest. It refuses any other spelling, a
// repeated path, and a path that leads out of the tree.
func ParseManifest(manifest []byte) ([]Entry, error) {
	if len(manifest) > MaxManifestSize {
		return nil, errors.New("the manifest is over the size limit of 256 MiB")
	}
	var entries []Entry
	for line := range bytes.Lines(manifest) {
		e, err := parseEntry(line)
		if err == nil && len(entries) > 0 && entries[len(entries)-1].Path >= e.Path {
			err = errors.New("the path is repeated or out of order")
		}
		if err != nil {
			return nil, fmt.Errorf("line %d of the manifest: %w", len(entries)+1, err)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func parseEntry(line []byte) (e Entry, err error) {
	if err := json.Unmarshal(line, &e); err != nil {
		return e, err
	}
	e.Path, e.Target = Unescape(e.Path), Unescape(e.Target)
	if !bytes.Equal(e.appendTo(nil), line) {
		return e, errors.New("not in canonical form")
	}
	for name := range strings.SplitSeq(e.Path, "/") {
		if name == "" || name == "." || name == ".." {
			return e, fmt.Errorf("%.200q is not a plain relative path", e.Path)
		}
	}
	if !slices.Contains([]string{TypeFile, TypeDir, TypeLink, TypeDeleted}, e.Type) {
		return e, fmt.Errorf("unknown type %.20q", e.Type)
	}
	if e.Type == TypeFile && !IsDigest(e.Digest) {
		return e, errors.New("a file needs a digest")
	}
	return e, nil
}
