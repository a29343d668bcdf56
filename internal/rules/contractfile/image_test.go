package contractfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestImageNames(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for keys, want := range map[string]string{ // part of the text, or of the error
		"image: python:3.13":                        "image: python:3.13\n",
		"image: r.test:5000/a/b_c:1" + digest:       digest,
		"image: oci:images/../app:v1\nuser: root":   "image: oci:./app:v1\nuser: root\n",
		"image: docker-archive:~/app.tar":           "image: docker-archive:~/app.tar\n",
		"image: https://r.test/app":                 "not the name of an image",
		"image: 'a b'":                              "not the name of an image",
		"image: 'oci:'":                             "is not oci:PATH",
		"image: app@sha256:abc":                     "64 hexadecimal digits",
		"user: root":                                "needs an image",
		"image: app\nuser: ann":                     "user cannot be",
		"image: app\nuser: root\nnested: true":      "cannot be combined",
		"image: " + strings.Repeat("a", 600) + ":1": "not the name of an image",
	} {
		c, err := loadWithKeys(t, keys)
		got := fmt.Sprint(err)
		if err == nil {
			got = c.Text()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %q", keys, got)
		}
	}
}

func TestAChildHasItsParentsImage(t *testing.T) {
	for _, c := range []struct{ parent, child, want string }{
		{"image: a\nuser: root", "", "a pin root"},
		{"image: a\nuser: root", "limits: {time: 1m}", "a pin "},
		{"image: a\nuser: root", "user: root", "a pin root"},
		{"image: a", "image: a", "a pin "},
		{"image: a", "user: root", "user: lets the run"},
		{"image: a", "image: b", "image: b in place of a"},
		{"image: a", "image: oci:/a", "in place of a"},
		{"", "image: a", "in place of the host's system"},
	} {
		parent, err := loadWithKeys(t, c.parent)
		if err != nil {
			t.Fatal(err)
		}
		parent.Image.Pin = "pin"
		if c.child != "" {
			c.child = "version: 1\n" + c.child
		}
		child, err := Delegate(parent, c.child)
		if err == nil && fmt.Sprint(child.Image, " ", child.Image.Pin, " ", child.User) != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q under %q: %+v, %v", c.child, c.parent, child, err)
		}
	}
}

func TestEachImageAndUserHasAHomeOfItsOwn(t *testing.T) {
	keys := map[string]bool{}
	for _, text := range []string{"", "image: a", "image: b", "image: a\nuser: root"} {
		c, err := loadWithKeys(t, text)
		if err != nil || keys[c.ReachKey()] {
			t.Fatalf("%q shares a home (%v)", text, err)
		}
		keys[c.ReachKey()] = true
		c.Image.Pin, c.Image.File = "another", "another"
		if !keys[c.ReachKey()] {
			t.Errorf("%q loses its home to a new pin", text)
		}
	}
}
