// Package imagetest makes images for tests, and serves them as a registry does.
package imagetest

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

type object = map[string]any

// Digest returns the name of a blob.
func Digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// An Entry is one of a tar archive.
type Entry struct {
	tar.Header
	Text string
}

// Tar returns a layer. It panics on a header that cannot be written.
func Tar(entries ...Entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		e.Size = int64(len(e.Text))
		if err := w.WriteHeader(&e.Header); err != nil {
			panic(err)
		}
		_, _ = w.Write([]byte(e.Text))
	}
	_ = w.Close()
	return out.Bytes()
}

// File returns the entry of an ordinary file.
func File(name, text string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, text}
}

// Config returns the configuration of an image for this machine.
func Config(env []string, layers ...[]byte) []byte {
	ids := []string{}
	for _, layer := range layers {
		ids = append(ids, Digest(layer))
	}
	text, _ := json.Marshal(object{"os": "linux", "architecture": runtime.GOARCH, "config": object{"Env": env}, "rootfs": object{"type": "layers", "diff_ids": ids}})
	return text
}

// Archive returns what "docker save" would for an image.
func Archive(tag string, env []string, layers ...[]byte) []byte {
	entries, names := []Entry{File("config.json", string(Config(env, layers...)))}, []string{}
	for i, layer := range layers {
		names = append(names, fmt.Sprintf("%d/layer.tar", i))
		entries = append(entries, File(names[i], string(layer)))
	}
	manifest, _ := json.Marshal([]object{{"Config": "config.json", "RepoTags": []string{tag}, "Layers": names}})
	return Tar(append(entries, File("manifest.json", string(manifest)))...)
}

// A Registry holds blobs by digest, and manifests by tag too. Its zero value is empty.
type Registry struct{ blobs sync.Map }

// Put stores data under any name.
func (r *Registry) Put(name string, data []byte) { r.blobs.Store(name, data) }

func (r *Registry) add(mediaType string, data []byte) object {
	r.Put(Digest(data), data)
	return object{"mediaType": "application/vnd.oci.image." + mediaType, "digest": Digest(data), "size": len(data)}
}

// Push has a tag name an index, in which this machine's image comes after another's. It returns the index's digest.
func (r *Registry) Push(tag string, env []string, layers ...[]byte) string {
	listed := []object{}
	for _, layer := range layers {
		listed = append(listed, r.add("layer.v1.tar", layer))
	}
	manifest, _ := json.Marshal(object{"schemaVersion": 2, "config": r.add("config.v1+json", Config(env, layers...)), "layers": listed})
	ours, other := r.add("manifest.v1+json", manifest), r.add("manifest.v1+json", []byte("{}"))
	ours["platform"], other["platform"] = object{"os": "linux", "architecture": runtime.GOARCH}, object{"os": "linux", "architecture": "s390x"}
	index, _ := json.Marshal(object{"schemaVersion": 2, "manifests": []object{other, ours}})
	r.Put(tag, index)
	r.Put(Digest(index), index)
	return Digest(index)
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if data, found := r.blobs.Load(path.Base(request.URL.Path)); found {
		_, _ = w.Write(data.([]byte))
	} else if request.URL.Path != "/v2/" {
		http.Error(w, `{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}`, http.StatusNotFound)
	}
}

// WriteLayout writes all that the registry has as an OCI image layout.
func (r *Registry) WriteLayout(dir string) error {
	err := os.MkdirAll(filepath.Join(dir, "blobs/sha256"), 0o755)
	var tagged []object
	r.blobs.Range(func(name, data any) bool {
		if hash, isBlob := strings.CutPrefix(name.(string), "sha256:"); isBlob {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, "blobs/sha256", hash), data.([]byte), 0o644))
		} else {
			tagged = append(tagged, object{"digest": Digest(data.([]byte)), "annotations": object{"org.opencontainers.image.ref.name": name}})
		}
		return true
	})
	index, _ := json.Marshal(object{"schemaVersion": 2, "manifests": tagged})
	return errors.Join(err, os.WriteFile(filepath.Join(dir, "index.json"), index, 0o644))
}
