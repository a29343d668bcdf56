package images

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// The library's keychain reads only the first of these files that exists, and
// runs whichever helper PATH leads to, which may be one that a run has written.

// loginFiles returns Podman's and Docker's files, in Podman's order.
func loginFiles() []string {
	home := statedir.UserHome()
	return slices.DeleteFunc([]string{
		os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "."), "containers/auth.json"),
		filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "containers/auth.json"),
		filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), home+"/.docker"), "config.json"),
	}, func(path string) bool { return !filepath.IsAbs(path) })
}

type loginFile struct {
	Auths       map[string]authn.AuthConfig `json:"auths"`
	CredsStore  string                      `json:"credsStore"`
	CredHelpers map[string]string           `json:"credHelpers"`
}

// findLogin returns the first login that any file has for a repository.
func findLogin(repository name.Repository, findProgram func(string) (string, error)) (authn.Authenticator, error) {
	for _, path := range loginFiles() {
		var file loginFile
		text := hostfs.Head(path, maxDocument)
		if len(bytes.TrimSpace(text)) == 0 {
			continue
		} else if json.Unmarshal(text, &file) != nil { // the error may quote a password
			return nil, fmt.Errorf("%s is not a valid file of registry logins", path)
		}
		login, err := file.loginFor(repository, findProgram)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		} else if login.Password+login.IdentityToken+login.RegistryToken != "" {
			return authn.FromConfig(login), nil
		}
	}
	return authn.Anonymous, nil
}

// scopeOf returns the registry that a key of a login file stands for, with any path of repositories after it.
func scopeOf(key string) string {
	if _, rest, isURL := strings.Cut(key, "://"); isURL {
		key, _, _ = strings.Cut(rest, "/")
	}
	host, rest, _ := strings.Cut(key, "/")
	if registry, err := name.NewRegistry(host); err == nil && host != "" { // the default one has several names
		host = registry.RegistryStr()
	}
	return path.Join(host, rest)
}

func (f loginFile) loginFor(repository name.Repository, findProgram func(string) (string, error)) (login authn.AuthConfig, err error) {
	server, helper := repository.RegistryStr(), f.CredsStore
	for key, named := range f.CredHelpers {
		if scopeOf(key) == server {
			helper = named
		}
	}
	longest := 0
	for _, key := range slices.Sorted(maps.Keys(f.Auths)) {
		if scope := scopeOf(key); strings.HasPrefix(repository.Name()+"/", scope+"/") && len(scope) > longest {
			login, longest = f.Auths[key], len(scope)
		}
	}
	if helper == "" {
		return login, nil
	} else if server == name.DefaultRegistry {
		server = authn.DefaultAuthKey
	}
	kept, err := askHelper("docker-credential-"+helper, server, findProgram)
	return cmp.Or(kept, login), err
}

// askHelper speaks the protocol of Docker's credential helpers.
func askHelper(helper, server string, findProgram func(string) (string, error)) (authn.AuthConfig, error) {
	program, err := findProgram(helper)
	if err != nil {
		return authn.AuthConfig{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute) // it may ask for a passphrase
	defer cancel()
	command := exec.CommandContext(ctx, program, "get")
	command.Dir, command.Stdin, command.WaitDelay = "/", strings.NewReader(server), time.Second
	out, err := command.Output()
	var answer struct{ Username, Secret string }
	switch {
	case err != nil && bytes.Contains(out, []byte("credentials not found")):
		return authn.AuthConfig{}, nil
	case err != nil:
		return authn.AuthConfig{}, fmt.Errorf("%s failed for %s: %w", helper, server, err)
	case json.Unmarshal(out, &answer) != nil:
		return authn.AuthConfig{}, fmt.Errorf("%s gave no valid answer", helper)
	case answer.Username == "<token>":
		return authn.AuthConfig{IdentityToken: answer.Secret}, nil
	}
	return authn.AuthConfig{Username: answer.Username, Password: answer.Secret}, nil
}
