package reach

import (
	"fmt"
	"os"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/images"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// OpenImage returns the image of a contract that may govern a run, and pulls it if need be. secrets may be nil if there is no proxy.
func OpenImage(s *statedir.Dir, c *contract.Contract, place statedir.Place, secrets *secret.Set) (*images.Image, error) {
	return images.Open(s, c.Image, pullAccess(s, c, place, secrets))
}

// PinImage pins a contract's image to what its name stands for now. The user must have seen the contract, since their login is sent.
// It returns the digest, and the one that this replaces.
func PinImage(s *statedir.Dir, c *contract.Contract, place statedir.Place) (digest, previous string, err error) {
	if c.Image.Name == "" {
		return "", "", nil
	}
	secrets, err := runsecrets.Resolve(&contract.Contract{Network: c.Network}, SecretOptions(s, c, place)) // the proxy's alone
	if err != nil {
		return "", "", err
	}
	defer secrets.Close()
	previous = images.Pinned(s, c.Image)
	image, err := images.Refresh(s, c.Image, pullAccess(s, c, place, secrets))
	if err != nil {
		return "", "", runsecrets.ConcealError(secrets, err)
	}
	defer image.Close()
	return image.Digest, previous, nil
}

func pullAccess(s *statedir.Dir, c *contract.Contract, place statedir.Place, secrets *secret.Set) images.Access {
	return images.Access{Network: &c.Network, ProxyAuthorization: secrets.ProxyAuthorization, FindProgram: func(name string) (string, error) {
		path, err := FindProgram(name, HostPath(s, os.Getenv("PATH"), place, c), "/")
		if err != nil || strings.Contains(name, "/") || RunsCanChoose(s, path, place, c) {
			return "", fmt.Errorf("the credential helper %s is not on PATH, apart from the places that a run can write", name)
		}
		return path, nil
	}}
}

// ImageOf returns nil for a contract that has the host's system. It pulls nothing.
func ImageOf(s *statedir.Dir, c *contract.Contract) *layout.Image {
	if c == nil || c.Image.Name == "" {
		return nil
	}
	dir, env := images.Look(s, c.Image)
	return &layout.Image{Dir: dir, Env: env}
}

// UnpinOthers lets gc have the images that a contract file named before it was trusted as it is.
func UnpinOthers(s *statedir.Dir, c *contract.Contract) { images.UnpinOthers(s, c) }
