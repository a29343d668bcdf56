package supervisor

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/egress"
	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
)

// Inside, these hold every trusted root, and those that the system lacks.
const (
	allRootsPath   = "/.cordon/roots.pem"
	extraRootsPath = "/.cordon/extra-roots.pem"
)

// systemBundles are where distributions keep their roots.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem",
}

// anchorFolders are where a system that makes its bundles anew, as when a package is installed, finds further roots.
var anchorFolders = []struct{ system, dir string }{
	{"/etc/dpkg", "/usr/local/share/ca-certificates"}, {"/etc/apk", "/usr/local/share/ca-certificates"}, {"/etc/pki", "/etc/pki/ca-trust/source/anchors"},
}

// rootVariables lead tools that bring their own roots to the sandbox's.
var rootVariables = []struct{ name, path, reader string }{
	{"SSL_CERT_FILE", allRootsPath, "OpenSSL, Go, Python, Ruby and rustls"},
	{"CURL_CA_BUNDLE", allRootsPath, "curl"},
	{"GIT_SSL_CAINFO", allRootsPath, "git"},
	{"REQUESTS_CA_BUNDLE", allRootsPath, "Python's requests"},
	{"PIP_CERT", allRootsPath, "pip"},
	{"CARGO_HTTP_CAINFO", allRootsPath, "Cargo"},
	{"AWS_CA_BUNDLE", allRootsPath, "the AWS tools"},
	{"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", allRootsPath, "gRPC"},
	{"NODE_EXTRA_CA_CERTS", extraRootsPath, "Node and Bun"},
	{"DENO_CERT", extraRootsPath, "Deno"},
}

// prepareInspection makes the run's certificate authority if a rule, a secret or a budget
// needs one, and has the sandbox trust it and the contract's ca_files.
func (x *Run) prepareInspection() (err error) {
	extra := egress.ParseRoots(x.Contract.Network.CAPEM)
	if _, counts := x.Contract.Budgets[contract.Tokens]; counts || len(x.Contract.Network.Requests)+len(x.Contract.Secrets) > 0 {
		if x.authority, err = egress.NewAuthority(x.row.ID); err != nil {
			return err
		}
		extra = append(extra, egress.ParseRoots(x.authority.PEM())...)
	}
	if len(extra) == 0 {
		return nil
	}
	image := x.layout.Image
	all := append(systemRoots(image), extra...)
	bundle, files := all.PEM(), &x.layout.Root.Files
	*files = append(*files, sandbox.File{Path: allRootsPath, Data: bundle, Create: true}, sandbox.File{Path: extraRootsPath, Data: extra.PEM(), Create: true})
	replace := func(path string, data []byte) {
		*files = append(*files, sandbox.File{Path: path, Data: data, Create: image != nil, InImage: image != nil})
	}
	bundles := x.existing(systemBundles)
	if image != nil && len(bundles) == 0 {
		path, _ := image.Find(systemBundles[0])
		bundles = []string{path}
	}
	for _, path := range bundles {
		replace(path, bundle)
	}
	if x.Contract.User == contract.Root {
		for _, anchor := range anchorFolders {
			if dir, _ := image.Find(anchor.dir); image.Has(anchor.system) {
				replace(dir+"/cordon.crt", extra.PEM())
			}
		}
	}
	// Java reads no variable without announcing it on every start.
	for _, path := range x.existing(x.javaStores()) {
		replace(path, all.JKS())
	}
	for _, variable := range rootVariables {
		x.layout.Set(variable.name, variable.path)
	}
	return nil
}

// systemRoots are the image's, if there is one and it has any, and otherwise the host's.
func systemRoots(image *layout.Image) egress.Roots {
	for _, path := range systemBundles {
		if image != nil && image.Has(path) {
			return egress.ParseRoots(image.Read(path))
		}
	}
	for _, path := range append([]string{os.Getenv("SSL_CERT_FILE")}, systemBundles...) {
		if text, err := os.ReadFile(path); err == nil {
			return egress.ParseRoots(text)
		}
	}
	return nil
}

func (x *Run) javaStores() []string {
	const inJDK = "lib/security/cacerts"
	stores := []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", filepath.Join(x.layout.Get("JAVA_HOME"), inJDK)}
	for _, dir := range filepath.SplitList(x.layout.Get("PATH")) {
		if java := leadsTo(x.layout.Image, filepath.Join(dir, "java")); java != "" {
			stores = append(stores, filepath.Join(java, "../..", inJDK))
		}
	}
	return stores
}

// existing returns, once each, the files outside the workspace that paths lead to.
func (x *Run) existing(paths []string) (files []string) {
	for _, path := range paths {
		if real := leadsTo(x.layout.Image, path); real != "" && !slices.Contains(files, real) && !layout.Within(real, x.Place.Workspace) {
			files = append(files, real)
		}
	}
	return files
}

// leadsTo follows a path in the image, or on the host if there is none. It returns "" if nothing is there.
func leadsTo(image *layout.Image, path string) (real string) {
	switch {
	case !filepath.IsAbs(path):
	case image != nil && image.Has(path):
		real, _ = image.Find(path)
	case image == nil && hostfs.Exists(path):
		real, _ = layout.Follow(path)
	}
	return real
}
