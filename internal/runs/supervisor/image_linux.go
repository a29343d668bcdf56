package supervisor

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/images"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/store"
)

// A system is a run's image. Its zero value is for a run that has the host's.
type system struct {
	image *images.Image
	layer *images.Layer // if the run is root
	keep  bool          // what it wrote there is for later runs too
}

// open gives the run a contract that has the digest, so that its verifiers and children get the very same image.
func (s *system) open(x *Run) (err error) {
	if x.Contract.Image.Name == "" {
		return nil
	} else if s.image, err = reach.OpenImage(x.state, x.Contract, x.Place, x.secrets); err != nil {
		return err
	}
	pinned := *x.Contract
	pinned.Image.Pin = s.image.Digest
	x.Contract = &pinned
	return nil
}

// show completes the layout's image.
func (s *system) show(x *Run) (err error) {
	shown := x.layout.Image
	if shown == nil {
		return nil
	} else if shown.Dir == "" {
		return &statedir.StateError{Msg: "the unpacked image " + s.image.Digest + " is damaged", Hint: "have it pulled again with: cordon gc --images"}
	}
	if x.Purpose == ForGuest || x.Purpose == forJob && x.job.Strict {
		if err := checkSelfRuns(shown); err != nil {
			return err
		}
	}
	if x.Contract.User != contract.Root {
		return nil
	}
	if x.Purpose == ForGuest { // it is that sandbox's alone, and so is written in place
		shown.Layer, err = x.project.Layer("root")
		return err
	}
	_ = s.layer.Close() // of a sandbox that could not be built; the last Close reports what stays
	if s.layer, err = images.OpenLayer(x.project.OwnPath(), s.image); err != nil {
		return fmt.Errorf("open the image's layer: %w", err)
	}
	shown.Kept, shown.Layer = s.layer.Kept, s.layer.Dir
	return nil
}

// checkSelfRuns is for the sandboxes in which this binary is executed.
func checkSelfRuns(image *layout.Image) error {
	self, err := elf.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	for _, segment := range self.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		text, _ := io.ReadAll(segment.Open())
		if loader := string(bytes.TrimRight(text, "\x00")); !image.Has(loader) {
			return &statedir.StateError{Msg: "this build of Cordon needs " + loader + " inside, which the image lacks", Hint: "use a released binary, or build with CGO_ENABLED=0"}
		}
	}
	return nil
}

func (s *system) protections(c *contract.Contract) (all []store.Protection) {
	if s.image == nil {
		return nil
	}
	image := store.Protection{Name: "image", Mechanism: s.image.Digest + ", from " + c.ImageName() + ", read-only", Status: string(sandbox.Enforced)}
	switch {
	case c.User != contract.Root:
		return []store.Protection{image}
	case s.layer == nil:
		image.Mechanism += " beneath the sandbox's own layer"
	case len(s.layer.Kept) > 0:
		image.Mechanism += " beneath a new layer and what earlier runs changed"
	default:
		image.Mechanism += " beneath a new layer"
	}
	return []store.Protection{image, {Name: "user", Status: string(sandbox.Enforced),
		Mechanism: "root inside only, with no capabilities; changes of user and owner succeed and do nothing"}}
}

// close comes after the sandbox's.
func (s *system) close(x *Run) {
	if s.layer != nil && s.keep {
		if err := s.layer.Keep(madeFor(x.layout.Spec(x.Contract).Root, x.layout.Image)); err != nil {
			x.state.Notify("what the run changed in its image is not kept: " + err.Error())
		}
	}
	if err := s.layer.Close(); err != nil {
		x.state.Notify("tidy the image's layer: " + err.Error())
	}
	s.image.Close()
	*s = system{}
}

// madeFor lists the mount points, links and files that a back end makes in an image.
func madeFor(root sandbox.Root, image *layout.Image) []string {
	paths := []string{"/.cordon", "/dev", "/proc", "/sys", "/tmp", "/var/tmp"}
	for _, m := range root.Mounts {
		if m.Target != "/" {
			paths = append(paths, m.Target)
		}
	}
	for _, link := range root.Links {
		if !image.Has(link.Path) { // a folder stays in its place
			paths = append(paths, link.Path)
		}
	}
	for _, file := range root.Files {
		if file.Create {
			paths = append(paths, file.Path)
		}
	}
	return paths
}
