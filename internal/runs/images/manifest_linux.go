package images

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	maxDocument = 4 << 20 // an index, a manifest or a configuration
	maxIndexes  = 4       // that lead to one another
	maxLayers   = 256
	maxEnv      = 128 << 10
)

// A source is a place that has an image.
type source interface {
	// resolve returns the digest that the name stands for now.
	resolve() (digest string, err error)
	// load reads and checks all but the layers.
	load(digest string) (*contents, error)
}

func openSource(want contract.Image, access Access) (source, error) {
	switch want.Form {
	case contract.OCILayout:
		return layoutFolder{want.Name, want.Tag}, nil
	case contract.DockerArchive:
		return archive{want.Name, want.Tag}, nil
	}
	return connect(want.Name, access)
}

// contents are what an image is unpacked from.
type contents struct {
	env    []string
	layers []layer
}

type layer struct {
	open   func() (io.ReadCloser, error)
	size   int64  // as it is stored
	digest string // of the stored bytes, or with ofTar of the decompressed ones
	ofTar  bool
}

func (c *contents) size() (total int64) {
	for _, l := range c.layers {
		total += l.size
	}
	return total
}

// A document is an index or a manifest, in the OCI's format or Docker's.
type document struct {
	Manifests []v1.Descriptor `json:"manifests"`
	Config    *v1.Descriptor  `json:"config"`
	Layers    []v1.Descriptor `json:"layers"`
}

// A fetcher opens a manifest or a blob. Its caller checks the bytes.
type fetcher func(digest string) (io.ReadCloser, error)

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func mismatch(digest string) error {
	return fmt.Errorf("what was read for %s has another digest", digest)
}

// readDocument reads and closes what was opened, if err is nil.
func readDocument(from io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer from.Close()
	data, err := io.ReadAll(io.LimitReader(from, maxDocument+1))
	if len(data) > maxDocument {
		return nil, fmt.Errorf("a manifest or configuration is over the limit of %d MiB", maxDocument>>20)
	}
	return data, err
}

func (fetch fetcher) checked(digest string) ([]byte, error) {
	if !contract.IsDigest(digest) {
		return nil, fmt.Errorf("%.80q is not a SHA-256 digest", digest)
	}
	data, err := readDocument(fetch(digest))
	if err == nil && digestOf(data) != digest {
		return nil, mismatch(digest)
	}
	return data, err
}

// loadManifest follows a digest through any indexes to this machine's image.
func loadManifest(digest string, manifest, blob fetcher) (*contents, error) {
	for range maxIndexes + 1 {
		var d document
		data, err := manifest.checked(digest)
		if err != nil {
			return nil, err
		} else if err := json.Unmarshal(data, &d); err != nil {
			return nil, fmt.Errorf("its manifest is not valid: %w", err)
		} else if (d.Config == nil) == (d.Manifests == nil) {
			return nil, errors.New("its manifest is of neither the OCI's format nor Docker's second")
		} else if d.Config != nil {
			return d.contents(blob)
		}
		suitable, err := forThisMachine(d.Manifests)
		if err != nil {
			return nil, err
		}
		digest = suitable[0].Digest.String()
	}
	return nil, fmt.Errorf("its indexes are nested deeper than the limit of %d", maxIndexes)
}

// forThisMachine returns at least one of the entries. Those that any processor of the architecture runs come first.
func forThisMachine(entries []v1.Descriptor) ([]v1.Descriptor, error) {
	var basic, advanced, unstated []v1.Descriptor
	var others []string
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil:
			unstated = append(unstated, entry)
		case p.OS != "linux" || p.Architecture != runtime.GOARCH:
			others = contract.AddNew(others, p.OS+"/"+p.Architecture)
		case slices.Contains([]string{"", "v1", "v8"}, p.Variant):
			basic = append(basic, entry)
		default:
			advanced = append(advanced, entry)
		}
	}
	for _, suitable := range [][]v1.Descriptor{basic, advanced, unstated} {
		if len(suitable) > 0 {
			return suitable, nil
		}
	}
	return nil, fmt.Errorf("it has nothing for linux/%s, only %q", runtime.GOARCH, others)
}

// contents takes every layer from the image's own source, whatever other addresses the manifest gives.
func (d document) contents(blob fetcher) (*contents, error) {
	data, err := blob.checked(d.Config.Digest.String())
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(data, len(d.Layers))
	if err != nil {
		return nil, err
	}
	c := &contents{env: config.Config.Env}
	for _, entry := range d.Layers {
		digest := entry.Digest.String()
		if !contract.IsDigest(digest) || entry.Size < 0 {
			return nil, fmt.Errorf("the layer %.80q lacks a SHA-256 digest or a size", digest)
		} else if entry.Size > stated.bytes-c.size() {
			return nil, stated.overSize()
		}
		c.layers = append(c.layers, layer{open: func() (io.ReadCloser, error) { return blob(digest) }, size: entry.Size, digest: digest})
	}
	return c, nil
}

// A configuration has the few fields that matter to a run.
type configuration struct {
	OS, Architecture string
	Config           struct{ Env []string }
	RootFS           struct {
		DiffIDs []string `json:"diff_ids"`
	}
}

func parseConfig(data []byte, layers int) (c configuration, err error) {
	switch err := json.Unmarshal(data, &c); {
	case err != nil:
		return c, fmt.Errorf("its configuration is not valid: %w", err)
	case layers > maxLayers:
		return c, fmt.Errorf("it is over the limit of %d layers", maxLayers)
	case layers == 0 || layers != len(c.RootFS.DiffIDs):
		return c, fmt.Errorf("it is no container image: its manifest has %d layers, and its configuration %d", layers, len(c.RootFS.DiffIDs))
	case c.OS != "linux" || c.Architecture != runtime.GOARCH:
		return c, fmt.Errorf("it is for %.40q, and this machine is linux/%s", c.OS+"/"+c.Architecture, runtime.GOARCH)
	case len(strings.Join(c.Config.Env, " ")) > maxEnv:
		return c, fmt.Errorf("its variables are over the limit of %d KiB", maxEnv>>10)
	}
	for _, entry := range c.Config.Env {
		if strings.IndexByte(entry, '=') <= 0 || strings.Contains(entry, "\x00") {
			return c, fmt.Errorf("its variable %.40q is not NAME=VALUE", entry)
		}
	}
	return c, nil
}
