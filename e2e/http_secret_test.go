//go:build linux

package e2e

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const bearer = `-H "Authorization: Bearer $KEY"`

func TestASecretGoesOnlyWhereTheContractSays(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	m := u.webServe("h2", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for name, value := range map[string]string{"header": r.Header.Get("X-Api-Key"), "query": r.URL.Query().Get("key"),
			"other": r.Header.Get("X-Other") + r.Header.Get("Authorization") + r.URL.Query().Get("q") + r.URL.Path + string(body)} {
			if strings.Contains(value, madeUp) {
				w.Header().Add("Real-In", name)
			}
		}
	})
	u.webContract(m, `"api.test:PORT", "other.test:PORT"`, `secrets: {KEY: {from: "env:REAL_KEY", hosts: ["api.test:PORT"], in: ["header:x-api-key", "query:key"]}}`)
	u.run(`try() { curl -s -o /dev/null -w '%{http_code} %header{real-in}.\n' "$@"; }
		try -H "X-Api-Key: $KEY" $URL; try "$URL?key=$KEY"
		try -H "X-Other: $KEY" ` + bearer + ` -d "$KEY" "$URL/$KEY?q=$KEY"; try -H "X-Api-Key: $KEY" "$OTHER?key=$KEY"`).
		prints("200 header.\n200 query.\n200 .\n200 .")
}

func TestASecretNeedsVerifiedTLS(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	plain := u.webServe("plain", webOK)
	u.webContract(plain, `"api.test:PORT"`, webKey)
	u.run(`curl -s `+bearer+` $URL`).says("INSECURE_CHANNEL", "plain_http")
	u.webSaw(plain)
	u.webContract(plain, `"api.test:PORT"`, strings.Replace(webKey, "hosts", "plain_http: true, hosts", 1))
	u.run(`curl -s ` + bearer + ` $URL`).prints("ok")
	u.webSaw(plain, "GET / Bearer "+madeUp)

	unknown := u.webServe("h1", webOK)
	u.ok("rm ../ca.pem")
	u.webCertificate()
	u.webContract(unknown, `"api.test:PORT"`, webKey)
	u.run(`curl -sk -w '%{http_code}' `+bearer+` $URL`).says("502", "unknown authority", "ca_files")
	u.webSaw(unknown)
}

func TestASecretDoesNotFollowARedirect(t *testing.T) {
	u := newUser(t)
	m := u.webSecret("h2", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			http.Redirect(w, r, "https://"+strings.Replace(r.Host, "api", "other", 1)+"/to?t="+url.QueryEscape(madeUp), http.StatusFound)
		}
	})
	key := u.run(`curl -sS --location-trusted ` + bearer + ` $URL; echo $KEY`).exits(0).out()
	seen := m.requests()
	if len(seen) != 2 || seen[0].Header.Get("Authorization") != "Bearer "+madeUp ||
		seen[1].Header.Get("Authorization") != "Bearer "+key || seen[1].URL.Query().Get("t") != key {
		t.Fatalf("%v", seen)
	}
}

func TestAChangedSourceNeedsNoRestart(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	const next = "a-longer-made-up-value-than-the-first-one-was"
	m := u.webServe("h1", func(w http.ResponseWriter, r *http.Request) {
		_ = os.WriteFile(u.home+"/key", []byte(next+"\r\n"), 0o600)
		fmt.Fprintln(w, r.Header.Get("Authorization"), madeUp)
	})
	u.write("../key", madeUp+"\n")
	u.webContract(m, `"api.test:PORT"`, strings.Replace(webKey, "env:REAL_KEY", "file:~/key", 1))
	u.run(`curl -sS ` + bearer + ` $URL/1 $URL/2 | sed "s/$KEY/KEY/g"`).prints("Bearer KEY KEY\nBearer KEY KEY")
	u.webSaw(m, "GET /1 Bearer "+madeUp, "GET /2 Bearer "+next)
}

func TestAnEchoedSecretComesBackAsThePlaceholder(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		text, out := r.Header.Get("Authorization")+"\n", io.WriteCloser(nil)
		switch encoding := r.URL.Path[1:]; encoding {
		case "gzip":
			out = gzip.NewWriter(w)
		case "deflate":
			out = zlib.NewWriter(w)
		case "raw":
			out, _ = flate.NewWriter(w, 9)
		case "br":
			w.Header().Set("Content-Encoding", "br, "+madeUp)
		case "charset":
			w.Header().Set("Content-Encoding", "UTF-8")
		case "header":
			w.Header().Set("Echo", strings.TrimSpace(text))
		case "broken":
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			_, _ = io.WriteString(conn, madeUp+"\r\n\r\n")
			_ = conn.Close()
			return
		case "split":
			for i := range text {
				_, _ = io.WriteString(w, text[i:i+1])
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Millisecond)
			}
			return
		}
		if out == nil {
			_, _ = io.WriteString(w, text)
			return
		}
		w.Header().Set("Content-Encoding", strings.Replace(r.URL.Path[1:], "raw", "deflate", 1))
		_, _ = io.WriteString(out, text)
		_ = out.Close()
	}
	for _, protocol := range []string{"h1", "h2"} {
		u := newUser(t)
		m := u.webSecret(protocol, echo)
		r := u.run(`for v in --http1.1 --http2; do for p in whole gzip deflate raw split charset; do
				[ "$(curl -sS $v --compressed ` + bearer + ` $URL/$p)" = "Bearer $KEY" ] || echo "$v $p"; done; done
			[ "$(curl -s -o /dev/null -w '%header{echo}' ` + bearer + ` $URL/header)" = "Bearer $KEY" ] || echo header
			[ "$(curl -s -u "me:$KEY" $URL/whole)" = "Basic $(printf "me:$KEY" | base64 -w0)" ] || echo basic
			curl -s -w '%{http_code}\n' -o /dev/stderr ` + bearer + ` $URL/br -o /dev/stderr $URL/broken`).prints("502\n502").says("could not be found")
		if strings.Contains(strings.ToLower(r.stderr+u.cordon("log", "last", "--json").stdout), strings.ToLower(madeUp[:14])) {
			t.Fatalf("an error has the secret: %s", r)
		}
		if offered := m.requests()[0].Header.Get("Accept-Encoding"); offered != "deflate, gzip" {
			t.Fatalf("the server was offered %q", offered)
		}
	}
}

func TestASecretInAHeadersName(t *testing.T) {
	u := newUser(t)
	const key = "made-up-lower-case-key"
	u.webSecret("h1", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-"+key, "1")
		w.Header().Set("X-Plain", "1")
	})
	u.setenv("REAL_KEY", key)
	u.run("curl -si $URL | grep -io '^x-[a-z-]*'").prints("x-plain")
}

func TestASourceThatFailsInMidRunFailsTheRequest(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	m := u.webServe("h1", func(http.ResponseWriter, *http.Request) { _ = os.Remove(u.home + "/key") })
	u.write("../key", madeUp)
	u.webContract(m, `"api.test:PORT"`, strings.Replace(webKey, "env:REAL_KEY", "file:~/key", 1))
	u.run(`for n in 1 2; do curl -s -o /dev/null -w '%{http_code} ' ` + bearer + ` $URL/$n; done`).prints("200 502")
	u.webSaw(m, "GET /1 Bearer "+madeUp)
}

func TestAForeignCredentialIsRefused(t *testing.T) {
	u := newUser(t)
	m := u.webSecret("h2", webOK)
	u.run(`curl -s -H "Authorization: Bearer theirs" $URL; curl -s -u them:theirs $URL; curl -s ` + bearer + ` -H "X-Api-Key: theirs" $URL
		curl -s ` + bearer + ` -H "Authorization: Bearer theirs" $URL; curl -s ` + bearer + ` "$URL?access_token=theirs"
		curl -s ` + bearer + ` $URL/ours; curl -s $URL/none; curl -s -H "Authorization: Bearer theirs" $OTHER/unbound`).exits(0)
	if got := u.webDecisions(); got != strings.Repeat("FOREIGN_CREDENTIAL ", 5)+"allow allow" {
		t.Fatal(got)
	}
	u.webSaw(m, "GET /ours Bearer "+madeUp, "GET /none", "GET /unbound Bearer theirs")
}

func TestWhatOnlyLooksLikeASecretPasses(t *testing.T) {
	u := newUser(t)
	u.webSecret("h2", func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	text := "ghp_" + strings.Repeat("a1B2", 9) + " AKIAMADEUPMADEUP0000 " + madeUp[:len(madeUp)-1] + "! cordon-lookalike " + madeUp[:9]
	u.write("../text", text) // in the workspace, its tokens would get stand-ins
	u.sh(`cordon run -- sh -c 'curl -sS ` + bearer + ` -H "X-Request-Id: sk-0123456789abcdef" --data-binary @- "$URL?key=name&token=next"' <../text`).prints(text)
}

// webGit serves a bare repository to whoever has the secret.
func (u *user) webGit() http.HandlerFunc {
	u.need("git")
	root := u.TempDir()
	must(u, exec.Command("git", "init", "-q", "--bare", "-b", "main", root+"/app.git").Run())
	git, err := exec.LookPath("git")
	must(u, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"}}
	return func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != madeUp {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body) // CGI takes no chunks
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	}
}

const webPush = `remote=$(echo $URL | sed "s|//|//agent:$KEY@|")/app.git
	git init -q; head -c 3000000 /dev/urandom >large; git add large; git commit -qm pushed; git push -q $remote main
	git clone -q $remote /tmp/clone; git -C /tmp/clone log --format=%s; cmp large /tmp/clone/large
`

func TestGitPushWithThePlaceholderInBasic(t *testing.T) {
	for _, protocol := range []string{"h1", "h2"} {
		u := newUser(t)
		u.webSecret(protocol, u.webGit())
		u.run(webPush).prints("pushed")
	}
}

// spellings are the forms in which a search might find a value.
func spellings(value string) []string {
	forms := []string{value, url.QueryEscape(value), hex.EncodeToString([]byte(value)), strings.ToUpper(hex.EncodeToString([]byte(value))),
		strings.Join(strings.Split(value, ""), "\x00")}
	for _, alphabet := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for shift := range 3 {
			text := alphabet.EncodeToString([]byte(strings.Repeat("x", shift) + value))
			forms = append(forms, text[4:len(text)-2])
		}
	}
	return forms
}

func findSpelling(data []byte, value string) string {
	for _, form := range spellings(value) {
		if bytes.Contains(data, []byte(form)) {
			return form
		}
	}
	return ""
}

func init() {
	// dump-all prints all that can be read inside, apart from the host's read-only programs.
	programs["dump-all"] = func([]string) {
		fmt.Println(os.Environ())
		_ = filepath.WalkDir("/", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || strings.Contains(" /usr /opt /sys /nix /snap /proc/sys ", " "+path+" ") || path == filepath.Dir(os.Args[0]) || entry.Name() == "tools" {
				return fs.SkipDir
			}
			if target, err := os.Readlink(path); err == nil {
				fmt.Println(target)
			} else if name := entry.Name(); entry.Type().IsRegular() && name != "pagemap" && name != "kmsg" && name != "kallsyms" && !strings.HasPrefix(name, "kpage") {
				if file, err := os.Open(path); err == nil {
					fmt.Println(path)
					_, _ = io.Copy(os.Stdout, io.LimitReader(file, 8<<20))
					_ = file.Close()
				}
			}
			return nil
		})
	}
}

func TestOnlyTheServerEverSeesTheSecret(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		git := u.webGit()
		m := u.webSecret("h2", func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/echo" {
				git(w, r)
				return
			}
			w.Header().Set("Echo", r.Header.Get("Authorization"))
			fmt.Fprintln(w, r.Header, strings.Join(spellings(madeUp)[:4], " "), base64.StdEncoding.EncodeToString([]byte("a"+madeUp)))
		})
		// The caller's shell has put the real value on the command line too.
		r := u.run(webPush+`curl -sSi `+bearer+` $URL/echo | tee echoed ~/echoed /tmp/echoed; curl -sSi -u "me:$KEY" $URL/echo >>echoed
			echo '`+madeUp+`' >typed; sleep 60 & dump-all`, "--label", "key="+madeUp, "--apply").exits(0).says("pushed", "/proc/self", "/environ", "cordon-")
		for _, command := range [][]string{{"log", "last", "--json"}, {"show", "last", "--json"}, {"diff", "last"}, {"runs"}, {"check"}} {
			out := u.cordon(command...).exits(0)
			r.stdout += out.stdout + out.stderr
		}
		if form := findSpelling([]byte(r.stdout+r.stderr), madeUp); form != "" {
			u.Fatalf("the sandbox or the output has %q", form)
		}
		searched := 0
		u.ok("chmod -R u+rX ..")
		must(u, filepath.WalkDir(u.top, func(path string, entry fs.DirEntry, _ error) error {
			if data, err := os.ReadFile(path); err == nil && entry.Type().IsRegular() {
				searched++
				if findSpelling(data, madeUp) != "" || bytes.Contains(data, []byte("PRIVATE KEY")) && entry.Name() != "host.key" {
					u.Errorf("%s has the secret or a key", path)
				}
			}
			return nil
		}))
		heard := ""
		for _, request := range m.requests() {
			heard += request.Header.Get("Authorization")
		}
		if searched < 10 || !strings.Contains(heard, madeUp) || findSpelling([]byte(strings.ReplaceAll(heard, madeUp, "")), madeUp) == "" {
			u.Fatalf("searched %d files; the search must find both forms in what the server heard: %s", searched, heard)
		}
	})
}
