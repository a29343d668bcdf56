package packages

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
)

// shareNpm shares tarballs, which npm finds by their digests and without its index.
func shareNpm(s *sharer, lock []byte) {
	entries := bytes.Split(lock, []byte(`"integrity"`))[1:]
	for _, rest := range entries {
		_, rest, _ = bytes.Cut(rest, []byte(`"`))
		value, _, _ := bytes.Cut(rest, []byte(`"`))
		for integrity := range strings.FieldsSeq(string(value)) {
			s.add(npmContent(integrity))
		}
	}
	if bytes.Count(lock, []byte(`"resolved": "http`)) < len(entries) {
		shareNpmListings(s, lock)
	}
}

// npmContent returns the path of what has a digest, or "".
func npmContent(integrity string) string {
	algorithm, encoded, _ := strings.Cut(integrity, "-")
	sum, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(sum) < 20 || !strings.HasPrefix(algorithm, "sha") {
		return ""
	}
	return fmt.Sprintf("content-v2/%s/%x/%x/%x", algorithm, sum[:1], sum[1:2], sum[2:])
}

// shareNpmListings is for packages that are locked without an address, which npm looks up in the
// registry's listing of their versions. A listing is shared if it has the locked digest. So is the
// index entry of the tarball, which npm then asks for by address.
func shareNpmListings(s *sharer, lock []byte) {
	var parsed struct {
		Packages map[string]struct{ Name, Resolved, Integrity string }
	}
	_ = json.Unmarshal(lock, &parsed) // npm will say what is wrong with it
	wanted, tarballs := map[string]string{}, map[string]bool{}
	for path, p := range parsed.Packages {
		if i := strings.LastIndex(path, "node_modules/"); i >= 0 && p.Resolved == "" && s.has(npmContent(p.Integrity)) {
			wanted[cmp.Or(p.Name, path[i+len("node_modules/"):])] = p.Integrity
			tarballs[npmContent(p.Integrity)] = true
		}
	}
	if len(wanted) == 0 {
		return
	}
	s.walk("index-v5", func(bucket string) {
		for line := range strings.Lines(string(s.read(bucket))) {
			name, content := npmEntry(line)
			if tarballs[content] || wanted[name] != "" && bytes.Contains(s.read(content), []byte(`"`+wanted[name]+`"`)) {
				s.add(content)
				s.addText(bucket)
			}
		}
	})
}

// npmEntry reads a line of the index. It gives nothing for an address that could hold a credential.
func npmEntry(line string) (name, content string) {
	var entry struct{ Key, Integrity string }
	_, text, _ := strings.Cut(line, "\t")
	if json.Unmarshal([]byte(text), &entry) != nil {
		return "", ""
	}
	address, err := url.Parse(strings.TrimPrefix(entry.Key, "make-fetch-happen:request-cache:"))
	if err != nil || address.User != nil || address.RawQuery != "" {
		return "", ""
	}
	path := address.EscapedPath()
	name, _ = url.PathUnescape(path[strings.LastIndexByte(path, '/')+1:])
	return name, npmContent(entry.Integrity)
}
