package e2b

import (
	"net/http"
	"strings"
)

type route struct {
	method, path string
	act          func(*Request) error
}

// routes has each without the /v2 that some releases of the SDKs put before it.
func routes() []route {
	return []route{
		{"POST", "/sandboxes", (*Request).create},
		{"GET", "/sandboxes", (*Request).list},
		{"GET", "/sandboxes/{id}", (*Request).get},
		{"DELETE", "/sandboxes/{id}", (*Request).kill},
		{"POST", "/sandboxes/{id}/connect", (*Request).connect},
		{"POST", "/sandboxes/{id}/resume", (*Request).connect},
		{"POST", "/sandboxes/{id}/timeout", (*Request).setTimeout},
		{"POST", "/sandboxes/{id}/pause", (*Request).pause},
		{"POST", "/sandboxes/{id}/fork", (*Request).fork},
		{"PUT", "/sandboxes/{id}/network", (*Request).setNetwork},
		{"GET", "/sandboxes/{id}/metrics", (*Request).metrics},
		{"POST", "/sandboxes/{id}/snapshots", (*Request).snapshot},
		{"GET", "/snapshots", (*Request).listSnapshots},
		{"DELETE", "/templates/{id}", (*Request).deleteSnapshot},
	}
}

// lacking says what to do instead of the other routes under a first word.
func lacking(word string) (func(*Request) error, bool) {
	switch word {
	case "sandboxes", "snapshots":
		return unsupported("this route"), true
	case "templates":
		return unsupported("building or listing templates", "name a contract and its image with: cordon serve --template NAME=CONTRACT"), true
	case "volumes", "volumecontent":
		return unsupported("volumes", "share a folder with files.write in the contract, or make a snapshot"), true
	case "secrets":
		return unsupported("secrets by this route", "bind them under secrets in the contract, which keeps their values out of the sandbox"), true
	}
	return nil, false
}

func (x *Request) matchControl() bool {
	path := strings.TrimPrefix(strings.TrimPrefix(x.r.URL.Path, "/v2"), "/v3")
	word, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	otherwise, ours := lacking(word)
	if !ours {
		return false
	}
	x.Pattern, x.act = "unsupported", otherwise
	for _, r := range routes() {
		before, after, variable := strings.Cut(r.path, "{id}")
		id, starts := strings.CutPrefix(path, before)
		id, ends := strings.CutSuffix(id, after)
		anyName := r.method == http.MethodDelete && word == "templates"
		if r.method == x.r.Method && starts && ends && variable == (id != "") && (anyName || !strings.Contains(id, "/")) {
			x.id, x.Pattern, x.act = id, r.method+" "+r.path, r.act
		}
	}
	return true
}
