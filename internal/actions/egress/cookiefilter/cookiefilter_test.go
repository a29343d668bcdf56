package cookiefilter

import (
	"io"
	"strings"
	"testing"
)

func TestOnlyTheConsolesCookiesAreBlanked(t *testing.T) {
	for _, c := range []struct{ in, want string }{
		{"Cookie: a=1; cordon_session_7469=SECRET; b=2\r\n", "Cookie: a=1; b=2"},
		{"cookie:__Host-cordon_session=SECRET\r\nX: y\r\n", "cookie: X: y"},
		{"COOKIE: cordon_oidc_1=SECRET; cordon_session=SECRET; z=\"\r\n", "COOKIE: z=\""},
		{"Cookie: a=\"; cordon_cordon_session=SECRET\r\n\r\nGET /\r\nCookie: cordon_session=SECRET\r\n", "Cookie: a=\"; GET / Cookie:"},
		{"Cookie: cordon_theme=dark; session=1\r\n\r\ncordon_session=text", "Cookie: cordon_theme=dark; session=1 cordon_session=text"},
	} {
		in := "GET / HTTP/1.1\r\n" + c.in
		for cut := range len(in) {
			out, _ := io.ReadAll(NewReader(io.MultiReader(strings.NewReader(in[:cut]), strings.NewReader(in[cut:]))))
			if len(out) != len(in) || strings.Count(string(out), "\r\n") != strings.Count(in, "\r\n") || strings.Contains(string(out), "SECRET") {
				t.Fatalf("cut at %d: %q", cut, out)
			}
			if got := strings.Join(strings.Fields(string(out))[3:], " "); cut == 0 && got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		}
	}
}
