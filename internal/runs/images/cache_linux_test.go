package images

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/images/imagetest"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

var direct = Access{Network: &contract.Network{}, FindProgram: func(name string) (string, error) { return filepath.Join(os.Getenv("HOME"), name), nil }}

// newState also gives the test a home with no logins.
func newState(t *testing.T) *statedir.Dir {
	t.Setenv("HOME", t.TempDir())
	for _, name := range []string{"REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DOCKER_CONFIG"} {
		t.Setenv(name, "")
	}
	return &statedir.Dir{Home: t.TempDir(), Notify: func(string) {}}
}

func serve(t *testing.T, handler http.HandlerFunc) (host string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func write(t *testing.T, path, text string) {
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o700))
}

// holds returns what Open unpacks, or its error.
func holds(t *testing.T, s *statedir.Dir, want contract.Image) string {
	image, err := Open(s, want, direct)
	if err != nil {
		return err.Error()
	}
	defer image.Close()
	return listing(t, image.Root)
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPinHoldsUntilItIsRefreshed(t *testing.T) {
	s, r := newState(t), &imagetest.Registry{}
	first := r.Push("v1", nil, tarOf(file("a", "first")))
	want := contract.Image{Name: serve(t, r.ServeHTTP) + "/app:v1", File: s.Home + "/cordon.yaml"}
	write(t, want.File, "")
	wantText(t, holds(t, s, want), "a=first")
	r.Push("v1", nil, tarOf(file("a", "second")))
	collects := func(all bool, digests ...string) {
		t.Helper()
		if removed, err := Collect(s, time.Hour, all); err != nil || !slices.Equal(removed, digests) {
			t.Fatalf("removed %q, %v", removed, err)
		}
	}
	collects(false)
	collects(true, first)
	wantText(t, holds(t, s, contract.Image{Name: want.Name}), "a=second") // which is another pin
	inUse, err := Open(s, want, direct)
	must(t, err)
	wantText(t, listing(t, inUse.Root), "a=first")
	image, err := Refresh(s, want, direct)
	must(t, err)
	image.Close()
	wantText(t, holds(t, s, want), "a=second")
	collects(false)
	inUse.Close()
	collects(false, first)
}

func TestWhatFailsItsDigestIsNeverKept(t *testing.T) {
	good := tarOf(file("a", "good"))
	for what, spoil := range map[string]func(r *imagetest.Registry, index string){
		"layer": func(r *imagetest.Registry, _ string) { r.Put(digestOf(good), tarOf(file("a", "evil"))) },
		"config": func(r *imagetest.Registry, _ string) {
			r.Put(digestOf(imagetest.Config(nil, good)), imagetest.Config([]string{"A=b"}, good))
		},
		"index": func(r *imagetest.Registry, index string) { r.Put(index, []byte(`{"manifests": []}`)) },
	} {
		s, r := newState(t), &imagetest.Registry{}
		index := r.Push("v1", nil, good)
		want := contract.Image{Name: serve(t, r.ServeHTTP) + "/app@" + index}
		spoil(r, index)
		wantText(t, holds(t, s, want), "has another digest")
		if left, _ := filepath.Glob(cacheDir(s) + "/*/*"); len(left) > 0 {
			t.Errorf("a bad %s left %q", what, left)
		}
		r.Push("v1", nil, good)
		wantText(t, holds(t, s, want), "a=good")
	}
}

func TestStartsAtOnceUnpackOnce(t *testing.T) {
	s, r := newState(t), &imagetest.Registry{}
	data := tarOf(file("a", "1"))
	index := r.Push("v1", nil, data)
	write(t, imageDir(s, index)+partialSuffix+"/root/half", "of a pull that was killed")
	var fetched atomic.Int32
	want := contract.Image{Name: serve(t, func(w http.ResponseWriter, request *http.Request) {
		if strings.HasSuffix(request.URL.Path, digestOf(data)) {
			fetched.Add(1)
		}
		r.ServeHTTP(w, request)
	}) + "/app@" + index}
	var last statedir.Progress
	s.Progress = func(p statedir.Progress) { last = p }
	var starts sync.WaitGroup
	for range 6 {
		starts.Go(func() {
			if got := holds(t, s, want); got != "a=1" {
				t.Error(got)
			}
		})
	}
	starts.Wait()
	if fetched.Load() != 1 || !last.Over || last.Bytes != int64(len(data)) || last.AllBytes != last.Bytes {
		t.Errorf("fetched %d times, with the progress %+v", fetched.Load(), last)
	}
}

func TestImagesInFiles(t *testing.T) {
	s, r, top := newState(t), &imagetest.Registry{}, t.TempDir()
	one, two := tarOf(file("a", "1")), tarOf(file("b", "2"))
	r.Push("one", nil, one)
	must(t, r.WriteLayout(top+"/single"))
	r.Push("two", nil, one, gzipped(two))
	must(t, r.WriteLayout(top+"/both"))
	saved := imagetest.Archive("app:1", nil, two)
	write(t, top+"/saved.tar", string(saved))
	write(t, top+"/saved.tgz", string(gzipped(imagetest.Archive("app:1", nil, two, one))))
	write(t, top+"/spoilt.tar", string(bytes.Replace(imagetest.Archive("app:1", nil, tarOf(file("a", "good"))), []byte("good"), []byte("evil"), 1)))
	write(t, top+"/plain.tar", string(one))
	write(t, top+"/foreign.tar", string(bytes.Replace(saved, []byte(runtime.GOARCH), []byte("s390x"), 1)))
	write(t, top+"/many.tar", string(imagetest.Archive("app:1", nil, slices.Repeat([][]byte{one}, maxLayers+1)...)))
	write(t, top+"/env.tar", string(imagetest.Archive("app:1", []string{"=x"}, one)))
	for text, want := range map[string]string{
		"oci:/single": "a=1", "oci:/both:two": "a=1 b=2", "oci:/both": "holds 2 images", "oci:/both:three": "no tag three", "oci:/absent": "no such file",
		"docker-archive:/saved.tar": "b=2", "docker-archive:/saved.tgz:app:1": "a=1 b=2", "docker-archive:/saved.tar:app:2": "no tag app:2",
		"docker-archive:/spoilt.tar": "has another digest", "docker-archive:/plain.tar": "not what docker save writes", "docker-archive:/single": "not a regular file",
		"docker-archive:/foreign.tar": "linux/s390x", "docker-archive:/many.tar": "limit of 256 layers", "docker-archive:/env.tar": "not NAME=VALUE",
	} {
		image, err := contract.ParseImage(text)
		must(t, err)
		image.Name = top + image.Name
		wantText(t, holds(t, s, image), want)
	}
}

func auth(login string) string { return base64.StdEncoding.EncodeToString([]byte(login)) }

func TestALoginGoesOnlyToItsRegistry(t *testing.T) {
	s, r := newState(t), &imagetest.Registry{}
	r.Push("v1", nil, tarOf(file("a", "1")))
	store := serve(t, func(w http.ResponseWriter, request *http.Request) {
		if got := request.Header.Get("Authorization"); got != "" {
			t.Errorf("the store of blobs got %q", got)
		}
		r.ServeHTTP(w, request)
	})
	host := serve(t, func(w http.ResponseWriter, request *http.Request) {
		switch got := request.Header.Get("Authorization"); {
		case request.URL.Path == "/token" && got == "Basic "+auth("ann:made-up"):
			fmt.Fprint(w, `{"token": "granted"}`)
		case got != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+request.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			http.Redirect(w, request, "http://"+store+request.URL.Path, http.StatusTemporaryRedirect)
		}
	})
	want := contract.Image{Name: host + "/app:v1"}
	_, err := Open(s, want, direct)
	if refused, ok := errors.AsType[*statedir.StateError](err); !ok || !strings.Contains(refused.Hint, "docker login") {
		t.Errorf("with no login: %v", err)
	}
	write(t, os.Getenv("HOME")+"/.docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, auth("ann:made-up")))
	wantText(t, holds(t, s, want), "a=1")
}

func TestWhereLoginsAreFound(t *testing.T) {
	newState(t)
	home := os.Getenv("HOME")
	write(t, home+"/.config/containers/auth.json", fmt.Sprintf(`{"auths": {"a.test/team": {"auth": %q}, "b.test": {"auth": %q}}}`, auth("u:team"), auth("u:podman")))
	write(t, home+"/.docker/config.json", fmt.Sprintf(`{"auths": {"https://a.test/v1/": {"auth": %q}, %q: {"auth": %q}, "c.test": {}}, "credsStore": "all", "credHelpers": {"d.test": "broken"}}`,
		auth("u:docker"), authn.DefaultAuthKey, auth("u:default")))
	write(t, home+"/docker-credential-all", `#!/bin/sh
		[ "$(cat)" = c.test ] || { echo credentials not found in native keychain; exit 1; }; echo '{"Username": "u", "Secret": "helped"}'`)
	write(t, home+"/docker-credential-broken", "#!/bin/sh\nexit 3")
	for text, want := range map[string]string{
		"a.test/team/app": "team", "a.test/teams": "docker", "b.test/app": "podman", "b.test:5000/app": "", "b.test.evil.test/app": "", "c.test/app": "helped", "python": "default",
		"d.test/app": "docker-credential-broken failed for d.test: exit status 3",
	} {
		repository, err := name.NewRepository(text)
		must(t, err)
		if login, err := findLogin(repository, direct.FindProgram); err != nil {
			wantText(t, want, err.Error()[strings.Index(err.Error(), ": ")+2:])
		} else if got, _ := login.Authorization(); got.Password != want {
			t.Errorf("%s has the password %q, want %q", text, got.Password, want)
		}
	}
}

func TestARegistryElsewhereCannotLeadHereOrOffTLS(t *testing.T) {
	var heard atomic.Int32
	here := serve(t, func(http.ResponseWriter, *http.Request) { heard.Add(1) })
	for _, c := range []struct{ registry, url, want string }{
		{"registry.test", "http://" + here, "without TLS"},
		{"registry.test", "https://" + here, "address of this machine"},
		{"localhost", "http://" + here, "<nil>"},
	} {
		response, err := newRoute(c.registry, direct).RoundTrip(httptest.NewRequest(http.MethodGet, c.url, nil))
		wantText(t, fmt.Sprint(err), c.want)
		if err == nil {
			must(t, response.Body.Close())
		}
	}
	if heard.Load() != 1 {
		t.Errorf("%d requests arrived", heard.Load())
	}
}
