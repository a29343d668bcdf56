// Package buckettest is a stand-in for an S3 server, which keeps its objects in memory and checks no signature.
package buckettest

import (
	"encoding/xml"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A Server has the one bucket "disks". Its fields are used under its lock.
type Server struct {
	sync.Mutex
	Objects map[string][]byte
	Written int  // bytes, in all
	Down    bool // it refuses every request

	// Env has the variables that lead Cordon to it.
	Env map[string]string
}

// Start returns one that ends with the test.
func Start(t testing.TB) *Server {
	s := &Server{Objects: map[string][]byte{}}
	web := httptest.NewServer(s)
	t.Cleanup(web.Close)
	s.Env = map[string]string{"CORDON_BUCKET": "s3://disks/at/rest", "AWS_ENDPOINT_URL": web.URL, "AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up-too"}
	return s
}

// Size returns the bytes that it holds.
func (s *Server) Size() (n int) {
	s.Lock()
	defer s.Unlock()
	for _, data := range s.Objects {
		n += len(data)
	}
	return n
}

// SetDown makes it refuse every request, or serve again.
func (s *Server) SetDown(down bool) {
	s.Lock()
	defer s.Unlock()
	s.Down = down
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	s.Lock()
	defer s.Unlock()
	key := strings.TrimPrefix(r.URL.Path, "/disks/")
	data, found := s.Objects[key]
	switch {
	case s.Down || err != nil:
		w.WriteHeader(http.StatusForbidden)
	case r.URL.Path == "/disks":
		var page struct {
			XMLName  xml.Name `xml:"ListBucketResult"`
			Contents []struct{ Key string }
		}
		for _, key := range slices.Sorted(maps.Keys(s.Objects)) {
			if strings.HasPrefix(key, r.URL.Query().Get("prefix")) {
				page.Contents = append(page.Contents, struct{ Key string }{key})
			}
		}
		_ = xml.NewEncoder(w).Encode(page)
	case r.Method == http.MethodPut:
		s.Objects[key], s.Written = body, s.Written+len(body)
	case r.Method == http.MethodDelete:
		delete(s.Objects, key)
	case !found:
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = w.Write(data)
	}
}
