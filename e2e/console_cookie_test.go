//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/security"
)

// The page shows the cookies that it was sent, and sets one that is to shadow the session.
const cookieServer = `import http.server as h, ssl, sys, threading
class Page(h.BaseHTTPRequestHandler):
    def do_GET(s):
        s.send_response(200)
        s.send_header("Content-Type", "text/html")
        s.send_header("Set-Cookie", "own=1; Path=/")
        s.send_header("Set-Cookie", "cordon_session_%s=forged; Path=/console/" % sys.argv[3])
        s.end_headers()
        s.wfile.write(("<h1>sent %s</h1>" % s.headers["Cookie"]).encode())
plain, secure = [h.ThreadingHTTPServer(("127.0.0.1", int(p)), Page) for p in sys.argv[1:3]]
c = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); c.load_cert_chain("/tmp/cert", "/tmp/key")
secure.socket = c.wrap_socket(secure.socket, server_side=True)
threading.Thread(target=secure.serve_forever).start()
print("ready", flush=True)
plain.serve_forever()`

func TestAPublishedPageIsNotSentTheSession(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("python3", "openssl")
	b, console, plain, secure := u.browser(), u.netFreePort(), u.netFreePort(), u.netFreePort()
	u.hears(u.background("cordon", "console", "--listen", fmt.Sprint("127.0.0.1:", console)), "/console/link")
	b.signIn(u.ok("cordon console link"))
	u.write("page.py", cookieServer)
	u.contract("network: {publish: [%d, %d]}", plain, secure)
	u.hears(u.background("cordon", "run", "--", "sh", "-ec", fmt.Sprint(
		"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout /tmp/key -out /tmp/cert; python3 page.py ",
		plain, " ", secure, " ", console)), "ready")
	call(b, security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true})
	for _, page := range []string{fmt.Sprint("http://localhost:", plain), fmt.Sprint("https://localhost:", secure)} {
		b.open(page)
		b.open(page + "/console/x")
		b.shows("h1", "own=1")
		sent := b.eval("document.body.innerText + document.cookie")
		if strings.Count(sent, "cordon_session") != strings.Count(sent, "=forged") {
			t.Fatalf("%s was %s", page, sent)
		}
	}
	b.open(fmt.Sprintf("http://localhost:%d/console/", console))
	b.shows("h1", "Approvals")

	u.contract("network: {publish: [%d]}", console)
	u.run("true").exits(125).says("is the console's")
}
