// Image writes a container image that holds some programs, without a container engine. scripts/image runs it.
//
// The same base, programs and Go version give the same bytes.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// The Helm chart relies on these.
const (
	user      = 65532
	home      = "/home/cordon"
	workspace = "/workspace"
	programs  = "/usr/local/bin"
)

// A recipe says what goes into an image.
type recipe struct {
	base     string   // as openBase takes it
	arch     string   // as Go names it
	programs []string // files; the first is the entry point
	created  time.Time
}

func main() {
	log.SetFlags(0)
	var r recipe
	flag.StringVar(&r.base, "base", "", "a registry's reference, docker-archive:FILE or rootfs:FILE (default: none)")
	flag.StringVar(&r.arch, "arch", runtime.GOARCH, "the programs' architecture")
	tag := flag.String("name", "", "the image's NAME:TAG")
	out := flag.String("o", "", "the archive to write, as docker save would")
	created := flag.Int64("created", 0, "the image's date, in seconds since 1970")
	flag.Parse()
	r.programs, r.created = flag.Args(), time.Unix(*created, 0).UTC()
	if *tag == "" || *out == "" || len(r.programs) == 0 {
		log.Fatal("usage: image [-base BASE] [-arch ARCH] [-created SECONDS] -name NAME:TAG -o FILE PROGRAM...")
	}
	if err := r.write(*out, *tag); err != nil {
		log.Fatal(err)
	}
}

func (r recipe) write(file, tag string) error {
	reference, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	base, err := openBase(r.base, r.arch)
	if err != nil {
		return fmt.Errorf("the base %s: %w", r.base, err)
	}
	layer, err := r.layer(base)
	if err != nil {
		return err
	}
	image, err := mutate.AppendLayers(base, layer)
	if err != nil {
		return err
	}
	if image, err = r.configure(image); err != nil {
		return err
	}
	return tarball.WriteToFile(file, reference, image)
}

// openBase takes a registry's reference, docker-archive:FILE, rootfs:FILE for a tar of a root folder, or "" for nothing.
func openBase(base, arch string) (v1.Image, error) {
	switch form, file, _ := strings.Cut(base, ":"); form {
	case "":
		return empty.Image, nil
	case "docker-archive":
		return tarball.ImageFromPath(file, nil)
	case "rootfs":
		layer, err := tarball.LayerFromFile(file, tarball.WithCompressedCaching)
		if err != nil {
			return nil, err
		}
		return mutate.AppendLayers(empty.Image, layer)
	}
	reference, err := name.ParseReference(base)
	if err != nil {
		return nil, err
	}
	return remote.Image(reference, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}), remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

// layer holds the programs, and the user's account and folders.
func (r recipe) layer(base v1.Image) (v1.Layer, error) {
	accounts, err := readFiles(base, "/etc/passwd", "/etc/group")
	if err != nil {
		return nil, fmt.Errorf("the base %s: %w", r.base, err)
	}
	type entry struct {
		kind    byte
		path    string
		mode    int64
		owner   int
		content []byte
	}
	entries := []entry{
		{tar.TypeReg, "/etc/passwd", 0o644, 0, addLine(accounts["/etc/passwd"], fmt.Sprintf("cordon:x:%d:%[1]d::%s:/bin/sh", user, home))},
		{tar.TypeReg, "/etc/group", 0o644, 0, addLine(accounts["/etc/group"], fmt.Sprintf("cordon:x:%d:", user))},
		{tar.TypeDir, home, 0o700, user, nil},
		{tar.TypeDir, workspace, 0o755, user, nil},
	}
	for _, program := range r.programs {
		content, err := os.ReadFile(program)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{tar.TypeReg, path.Join(programs, filepath.Base(program)), 0o755, 0, content})
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		header := tar.Header{Typeflag: e.kind, Name: e.path[1:], Mode: e.mode, Uid: e.owner, Gid: e.owner, Size: int64(len(e.content)), ModTime: r.created}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
}

func addLine(text, line string) []byte {
	return []byte(strings.TrimLeft(strings.TrimRight(text, "\n")+"\n"+line+"\n", "\n"))
}

// readFiles returns the text of those of the paths that the image has.
func readFiles(image v1.Image, paths ...string) (map[string]string, error) {
	root := mutate.Extract(image)
	defer root.Close()
	found := map[string]string{}
	for archive := tar.NewReader(root); len(found) < len(paths); {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if file := path.Join("/", header.Name); slices.Contains(paths, file) {
			text, err := io.ReadAll(archive)
			if err != nil {
				return nil, err
			}
			found[file] = string(text)
		}
	}
	return found, nil
}

// configure keeps the base's variables, and nothing else of how it is run.
func (r recipe) configure(image v1.Image) (v1.Image, error) {
	file, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	if file.Architecture != "" && file.Architecture != r.arch {
		return nil, fmt.Errorf("the base %s is for %s, and the programs are for %s", r.base, file.Architecture, r.arch)
	}
	file = file.DeepCopy()
	file.OS, file.Architecture, file.Created = "linux", r.arch, v1.Time{Time: r.created}
	env := slices.DeleteFunc(file.Config.Env, func(pair string) bool { return strings.HasPrefix(pair, "HOME=") })
	if !slices.ContainsFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "PATH=") }) {
		env = append(env, "PATH="+programs+":/usr/bin:/bin")
	}
	file.Config = v1.Config{
		Entrypoint: []string{path.Join(programs, filepath.Base(r.programs[0]))},
		Env:        append(env, "HOME="+home),
		User:       fmt.Sprintf("%d:%[1]d", user),
		WorkingDir: workspace,
	}
	return mutate.ConfigFile(image, file)
}
