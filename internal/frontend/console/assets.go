package console

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"sync"
)

var assetTypes = map[string]string{".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}

// assetVersion is a digest of all static files. It is part of their addresses, so a browser can keep them for good.
var assetVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	for _, name := range assetNames("*") {
		body, _ := files.ReadFile("static/" + name) // it is embedded, and was just listed
		fmt.Fprintf(sum, "%s %x\n", name, sha256.Sum256(body))
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
})

// assetNames lists the static files that match a pattern.
func assetNames(pattern string) []string {
	names, _ := fs.Glob(files, "static/"+pattern) // the patterns are constants
	for i, name := range names {
		names[i] = path.Base(name)
	}
	return names
}

func assetAddress(name string) string { return "/console/static/" + assetVersion() + "/" + name }

// static answers for another version too, as servers of two releases may share an address. Such an answer is not kept.
func (v *visit) static() error {
	name := v.r.PathValue("file")
	body, err := files.ReadFile("static/" + name)
	if err != nil {
		return notFound("file")
	}
	if v.r.PathValue("version") == assetVersion() {
		v.w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	v.write(http.StatusOK, assetTypes[path.Ext(name)], body)
	return nil
}
