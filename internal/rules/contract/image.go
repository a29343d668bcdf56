package contract

import "strings"

// An Image is the system that a run has in place of the host's. The zero value is none.
type Image struct {
	// Form is empty for an image in a registry.
	Form ImageForm `json:",omitempty"`
	// Name is a registry's reference, or an absolute path. Tag picks one of several images at a path.
	Name, Tag string
	// File is the main contract file, if that or one that it extends names the image. Each has a pin of its own.
	File string `json:",omitempty"`
	// Pin is the digest that a run has found the name pinned to. It is no part of the contract's text.
	Pin string `json:",omitempty"`
}

// An ImageForm is a way to keep an image in files, and the prefix that names it.
type ImageForm string

// The forms.
const (
	OCILayout     ImageForm = "oci:"
	DockerArchive ImageForm = "docker-archive:"
)

// A User is who a workload is. The zero value is whoever started the run.
type User string

// Root may change its image, in a layer.
const Root User = "root"

const maxImageName = 512

// ParseImage reads the value of the key image. A path is returned as it was written. The error is an *Error.
func ParseImage(s string) (Image, error) {
	const hint = "write it as in registry.test/python:3.13, oci:PATH or docker-archive:PATH"
	for _, form := range []ImageForm{OCILayout, DockerArchive} {
		if rest, ok := strings.CutPrefix(s, string(form)); ok {
			path, tag, tagged := strings.Cut(rest, ":")
			if path == "" || tagged && !isImageName(tag) {
				return Image{}, Problem(Quote(s)+" is not "+string(form)+"PATH or "+string(form)+"PATH:TAG", hint)
			}
			return Image{Form: form, Name: path, Tag: tag}, nil
		}
	}
	name, digest, pinned := strings.Cut(s, "@")
	if pinned && !IsDigest(digest) { // it may be a password, so it is not quoted
		return Image{}, Problem("in an image's name, only sha256: and 64 hexadecimal digits can follow an @", "for a private image, sign in with docker login or podman login")
	} else if !isImageName(name) {
		return Image{}, Problem(Quote(s)+" is not the name of an image", hint)
	}
	return Image{Name: s}, nil
}

func isImageName(s string) bool {
	const punctuation = "./:-[]"
	for i := range len(s) {
		if !IsWordByte(s[i]) && strings.IndexByte(punctuation, s[i]) < 0 {
			return false
		}
	}
	return s != "" && len(s) <= maxImageName && !strings.Contains(s, "//") && !strings.ContainsAny(s[:1]+s[len(s)-1:], "./:-")
}

// String returns the image as the key would name it, or "" for none.
func (i Image) String() string {
	if i.Tag != "" {
		return string(i.Form) + i.Name + ":" + i.Tag
	}
	return string(i.Form) + i.Name
}

// Same reports whether two images have the same name, wherever that was written.
func (i Image) Same(other Image) bool { return i.String() == other.String() }

// ImageName is the image's String, with a path spelled as in Text.
func (c *Contract) ImageName() string {
	spelled := c.Image
	spelled.Name = c.Spellings("image", spelled.Name)[0]
	return spelled.String()
}

func (c *Contract) imageText() string {
	if c.Image.Name == "" {
		return ""
	}
	return entry("image", YamlString(c.ImageName())) + entry("user", c.User)
}

// inheritImage also takes base's pin, unless a file that was trusted has one of its own.
func (c *Contract) inheritImage(base *Contract) {
	if c.Image.Name == "" || c.Image.Same(base.Image) && c.Image.File == "" {
		c.Image = base.Image
	}
}

// CheckUser refuses a user that the rest of the contract rules out. The error is an *Error.
func (c *Contract) CheckUser() error {
	switch {
	case c.User == "":
	case c.Image.Name == "":
		return Problem("user: root needs an image, as the host's system is never written", "name one under image, or remove user")
	case c.Nested: // namespaces made by user 0 could give a file capabilities
		return Problem("user: root cannot be combined with nested", "keep one of the two keys")
	}
	return nil
}
