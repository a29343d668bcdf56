package images

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// openRegular never waits for the writer of a pipe.
func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

func notOne(found int, tag string, tags []string) error {
	if found == 0 && tag != "" {
		return fmt.Errorf("it has no tag %s, only %q", tag, tags)
	}
	return fmt.Errorf("it holds %d images; add one of their tags to the path, after a colon: %q", found, tags)
}

// A layoutFolder is an OCI image layout.
type layoutFolder struct{ dir, tag string }

func (f layoutFolder) resolve() (string, error) {
	var index document
	data, err := readDocument(openRegular(filepath.Join(f.dir, "index.json")))
	if err != nil {
		return "", err
	} else if err := json.Unmarshal(data, &index); err != nil {
		return "", fmt.Errorf("its index.json is not valid: %w", err)
	}
	var tags []string
	entries := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
		tag := d.Annotations["org.opencontainers.image.ref.name"]
		tags = append(tags, tag)
		return f.tag != "" && tag != f.tag
	})
	if len(entries) > 1 {
		if entries, err = forThisMachine(entries); err != nil {
			return "", err
		}
	}
	if len(entries) == 0 || slices.ContainsFunc(entries, func(d v1.Descriptor) bool { return d.Digest != entries[0].Digest }) {
		return "", notOne(len(entries), f.tag, tags)
	}
	return entries[0].Digest.String(), nil
}

func (f layoutFolder) load(digest string) (*contents, error) {
	blob := func(digest string) (io.ReadCloser, error) {
		return openRegular(filepath.Join(f.dir, "blobs", "sha256", strings.TrimPrefix(digest, "sha256:")))
	}
	return loadManifest(digest, blob, blob)
}

// An archive is what "docker save" writes, compressed or not. It has no manifest that could be
// pinned, so its digest is that of the configuration, which Docker calls the image's id.
type archive struct{ path, tag string }

type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

// A member is one file of an archive.
type member struct {
	io.Reader
	size  int64
	close func()
}

func (m *member) Close() error {
	m.close()
	return nil
}

// open follows one link, as which Docker saves a layer that it has twice.
func (a archive) open(name string) (*member, error) {
	m, link, err := a.find(name)
	if link != "" {
		m, link, err = a.find(link)
	}
	if link != "" {
		return nil, fmt.Errorf("%.200q in it is a link to a link", name)
	}
	return m, err
}

func (a archive) find(name string) (_ *member, link string, err error) {
	file, err := openRegular(a.path)
	if err != nil {
		return nil, "", err
	}
	var from io.Reader = file // in which tar can seek
	release := func() { _ = file.Close() }
	magic := make([]byte, len(zstdMagic))
	if n, _ := file.ReadAt(magic, 0); isCompressed(magic[:n]) {
		plain, err := decompress(file)
		if err != nil {
			release()
			return nil, "", err
		}
		from, release = io.LimitReader(plain, stated.bytes), func() { _, _ = plain.Close(), file.Close() }
	}
	for entries := tar.NewReader(from); err == nil && link == ""; {
		var h *tar.Header
		switch h, err = entries.Next(); {
		case err != nil, path.Clean(h.Name) != path.Clean(name):
		case h.Typeflag == tar.TypeSymlink:
			link = path.Join(path.Dir(name), h.Linkname)
		case h.Typeflag == tar.TypeLink:
			link = path.Clean(h.Linkname)
		default:
			return &member{entries, h.Size, release}, "", nil
		}
	}
	release()
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("it has no file %.200q, so it is not what docker save writes", name)
	}
	return nil, link, err
}

func (a archive) list() (saved []savedImage, err error) {
	data, err := readDocument(a.open("manifest.json"))
	if err != nil {
		return nil, err
	} else if err := json.Unmarshal(data, &saved); err != nil {
		return nil, fmt.Errorf("its manifest.json is not valid: %w", err)
	} else if len(saved) > maxLayers {
		return nil, fmt.Errorf("it is over the limit of %d images", maxLayers)
	}
	return saved, nil
}

func (a archive) resolve() (string, error) {
	saved, err := a.list()
	if err != nil {
		return "", err
	}
	var tags []string
	saved = slices.DeleteFunc(saved, func(image savedImage) bool {
		tags = append(tags, image.RepoTags...)
		return a.tag != "" && !slices.Contains(image.RepoTags, a.tag)
	})
	if len(saved) != 1 {
		return "", notOne(len(saved), a.tag, tags)
	}
	config, err := readDocument(a.open(saved[0].Config))
	return digestOf(config), err
}

func (a archive) load(digest string) (*contents, error) {
	saved, err := a.list()
	if err != nil {
		return nil, err
	}
	for _, image := range saved {
		data, err := readDocument(a.open(image.Config))
		if err != nil {
			return nil, err
		} else if digestOf(data) == digest {
			return a.contents(image, data)
		}
	}
	return nil, errors.New("the archive no longer holds it")
}

func (a archive) contents(image savedImage, data []byte) (*contents, error) {
	config, err := parseConfig(data, len(image.Layers))
	if err != nil {
		return nil, err
	}
	c := &contents{env: config.Config.Env}
	for i, name := range image.Layers {
		m, err := a.open(name)
		if err != nil {
			return nil, err
		}
		m.close()
		digest := config.RootFS.DiffIDs[i]
		if !contract.IsDigest(digest) {
			return nil, fmt.Errorf("%.80q is not a SHA-256 digest", digest)
		} else if m.size > stated.bytes-c.size() {
			return nil, stated.overSize()
		}
		c.layers = append(c.layers, layer{open: func() (io.ReadCloser, error) { return a.open(name) }, size: m.size, digest: digest, ofTar: true})
	}
	return c, nil
}
