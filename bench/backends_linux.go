package main

import (
	"crypto/sha256"
	"fmt"
	"math"
	"os"
	"runtime"
)

// backendStarts compares each other back end, and an image, with what it should be as quick as.
func backendStarts(l *lab) []figure {
	plain := l.workspace("start-namespaces", "isolation: namespaces")
	compare := func(what string, w workspace, name string, peer []string, rounds int, target float64) figure {
		ours, theirs := medians(rounds, rested(w.seconds(confined("true")...)), rested(plain.seconds(peer...)))
		return figure{what, milliseconds(ours), name + " " + milliseconds(theirs), ours / theirs, target, false, "x"}
	}
	return []figure{
		compare("landlock: start", l.workspace("start-landlock", "isolation: landlock"), "namespaces", confined("true"), 101, 1),
		compare("gvisor: start", l.workspace("start-gvisor", "isolation: gvisor"), "runsc", bareRunsc, 21, 1.3),
		compare("a cached image: start", l.workspace("start-image", "image: docker-archive:"+smallImage(l)), "no image", confined("true"), 101, 1.2),
	}
}

var bareRunsc = []string{"runsc", "--rootless", "--network=none", "do", "true"}

// smallImage returns an archive of an image that has true and its libraries. An image's size plays no part once it is unpacked.
func smallImage(l *lab) string {
	w := l.workspace("image", "")
	w.output("sh", "-c", `tar -chf layer.tar /usr/bin/true $(ldd /usr/bin/true | grep -o '/[^ ]*') 2>/dev/null`)
	layer, err := os.ReadFile(w.path("layer.tar"))
	check(err)
	w.write("config.json", fmt.Sprintf(`{"os": "linux", "architecture": %q, "config": {"Env": ["PATH=/usr/bin"]},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer)))
	w.write("manifest.json", `[{"Config": "config.json", "RepoTags": ["small:latest"], "Layers": ["layer.tar"]}]`)
	w.output("tar", "-cf", "image.tar", "manifest.json", "config.json", "layer.tar")
	return w.path("image.tar")
}

func underLandlock(l *lab) []figure {
	return []figure{buildUnder(l, "landlock: go build -a", "landlock", 1.1), downloadUnder(l, "landlock: download", "landlock", math.NaN())}
}

func underGVisor(l *lab) []figure {
	return []figure{buildUnder(l, "gvisor: go build -a", "gvisor", math.NaN()), downloadUnder(l, "gvisor: download", "gvisor", math.NaN())}
}
