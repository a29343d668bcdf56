package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/store"
)

//go:embed pages static
var files embed.FS

var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text":  func(s string) template.HTML { return visible(s, "") },
		"lines": func(s string) template.HTML { return visible(s, "\n\t") },
		"when":  when, "amount": amount, "left": left, "tone": tone, "lineClass": lineClass,
		"asset": assetAddress, "assetNames": assetNames, "searching": searching,
		"count": safetext.Count, "command": safetext.Command, "shorten": safetext.Shorten, "join": strings.Join,
	}).ParseFS(files, "pages/*.html"))
})

// visible is the only markup made of untrusted text. An escape is marked, so
// that it differs from the same letters typed out, and the whole is isolated,
// so that right-to-left letters reorder nothing around them.
func visible(text, kept string) template.HTML {
	var out strings.Builder
	out.WriteString(`<bdi dir="ltr">`)
	for piece, escaped := range safetext.Pieces(text, kept) {
		piece = template.HTMLEscapeString(piece)
		if escaped {
			piece = `<mark title="An invisible or control character">` + piece + `</mark>`
		}
		out.WriteString(piece)
	}
	return template.HTML(out.String() + `</bdi>`)
}

// when is in UTC until the script puts it in the reader's zone.
func when(t time.Time) template.HTML {
	t = t.UTC()
	return template.HTML(`<time datetime="` + t.Format(time.RFC3339) + `">` + t.Format(time.DateTime) + ` UTC</time>`)
}

func left(t time.Time) string {
	switch s := int(time.Until(t).Seconds()); {
	case s <= 0:
		return "expired"
	case s < 60:
		return fmt.Sprintf("%d s left", s)
	case s < 3600:
		return fmt.Sprintf("%d min left", s/60)
	default:
		return fmt.Sprintf("%d h %d min left", s/3600, s%3600/60)
	}
}

func amount(n int64, unit string) string {
	if n == 1 && unit == "actions" { // the one unit that Cordon names itself
		return "1 action"
	}
	return fmt.Sprintf("%d %s", n, unit)
}

// tone returns the class that colours a state, a status, a decision or a verdict.
func tone(word any) string {
	switch fmt.Sprint(word) {
	case "allow", "accept", "applied", "verified", "executed", "added":
		return "good"
	case "deny", "reject", "rejected", "revoked", "revoke", "failed", "mismatch", "rollback_failed", "deleted", "pause":
		return "bad"
	case "ask", "pending", "staged", "unknown", "indeterminate", "expired", "rolled_back":
		return "warn"
	case "approve", "running", "granted", "modified", "renamed":
		return "info"
	}
	return "quiet"
}

// A frame is what surrounds every page.
type frame struct {
	Title, Tab, CSRF string
	Person           *operator.Person
	Operates         bool
	Pauses           []pauseView
	Waiting          int    // actions that need a verdict, or to be settled
	Source           string // where the page's script fetches updates
	Update           bool   // this is such a fetch, so what never changes may be left out
}

func (v *visit) frame(title, tab string) (f frame, err error) {
	f = frame{Title: title, Tab: tab, Person: v.person}
	if v.person == nil {
		return f, nil
	}
	f.CSRF, f.Operates, f.Source, f.Update = v.person.Session.CSRF, v.person.Holds(store.RankOperator), frameSource, v.isUpdate()
	if f.Pauses, err = v.pauses(); err != nil {
		return f, err
	}
	queued, err := v.queued()
	waiting, unknown := needingSomeone(queued)
	f.Waiting = waiting + unknown
	return f, err
}

// frameSource updates only the frame, for a page that cannot be fetched again.
const frameSource = "/console/live"

func (v *visit) showLive() error { return v.show("live", "", "", nil) }

func (v *visit) isUpdate() bool { return v.query("update") != "" }

// show sends a page, whose template has the frame and, as Page, its own data.
func (v *visit) show(name, title, tab string, page any) error {
	f, err := v.frame(title, tab)
	if err != nil {
		return err
	}
	f.Source = v.r.URL.RequestURI()
	return v.send(http.StatusOK, name, struct {
		frame
		Page any
	}{f, page})
}

func (v *visit) send(status int, name string, data any) error {
	var page bytes.Buffer
	if err := pages().ExecuteTemplate(&page, name, data); err != nil {
		return err
	}
	v.write(status, "text/html; charset=utf-8", page.Bytes())
	return nil
}

func (v *visit) wantsJSON() bool { return v.r.Header.Get("Accept") == "application/json" }

func (v *visit) sendJSON(status int, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		v.write(status, "application/json", body)
	}
	return err
}

func (v *visit) begin(status int, contentType string) {
	_ = http.NewResponseController(v.w).SetWriteDeadline(time.Now().Add(writeWithin))
	v.w.Header().Set("Content-Type", contentType)
	v.w.WriteHeader(status)
}

func (v *visit) write(status int, contentType string, body []byte) {
	v.begin(status, contentType)
	_, _ = v.w.Write(body) // a reader that has left needs no answer
}

func (v *visit) beginDownload(id string) {
	v.w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="proof-%s.zip"`, id))
	v.begin(http.StatusOK, "application/zip")
}

// goTo ends a request that changed something.
func (v *visit) goTo(address string) error {
	if v.wantsJSON() {
		return v.sendJSON(http.StatusOK, map[string]string{"next": address})
	}
	http.Redirect(v.w, v.r, address, http.StatusSeeOther)
	return nil
}

func (v *visit) home() error { return v.goTo("/console/") }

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
