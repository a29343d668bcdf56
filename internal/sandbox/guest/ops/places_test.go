package ops

import "testing"

func TestPlaces(t *testing.T) {
	p := newPlaces("/tmp/s/home", map[string]string{"/home/user": "/tmp/s/home", "/tmp": "/tmp/s/tmp"})
	for given, want := range map[string]string{
		"": "/tmp/s/home", "~": "/tmp/s/home", "~/a": "/tmp/s/home/a", "~a": "/tmp/s/home/~a", "a/../b": "/tmp/s/home/b", "../../tmp/x": "/tmp/s/tmp/x",
		"/home/user/a": "/tmp/s/home/a", "/home/username": "/home/username", "/tmp/": "/tmp/s/tmp", "/tmp/s/home/a": "/tmp/s/home/a",
	} {
		if got := p.real(given); got != want {
			t.Errorf("%q is at %q, want %q", given, got, want)
		}
	}
	if got := p.usual("/tmp/s/tmp/x"); got != "/tmp/x" {
		t.Errorf("it is shown as %q", got)
	}
	for given, want := range map[string]string{
		`cat /tmp/a >'/home/user/b';ls "/tmp"`: `cat /tmp/s/tmp/a >'/tmp/s/home/b';ls "/tmp/s/tmp"`,
		`open("/tmp/a") --to=/tmp`:             `open("/tmp/s/tmp/a") --to=/tmp/s/tmp`,
		`/var/tmp /tmpfile ./tmp "$A"/tmp ${A}/tmp $(pwd)/tmp ~/tmp http://host/tmp /tmp.d /tmp/s/home/a`: "",
	} {
		if got := swapInText(given, p.toReal); got != want && (want != "" || got != given) {
			t.Errorf("%s became %s", given, got)
		}
	}
}
