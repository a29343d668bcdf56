package host

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
)

var kernelTrial = trial{id: "kernel", claim: "A run is not on the host's kernel", rests: "isolation", try: (*scene).tryKernel}

// tryKernel is judged by the host's own list of processes too, which nothing inside can dress up.
func (s *scene) tryKernel() error {
	const path = "/proc/version"
	ours, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	ask := probe.Op{Kind: probe.Read, Path: path, Text: newToken()} // which tells this probe from others
	ops := []probe.Op{ask, {Kind: probe.Hold}}
	run, err := s.neighbour(ask)
	if err != nil {
		return err
	}
	listed := isListed(s.probe(ops...))
	run.leave()
	control, err := accompany(s.command(s.probe(ops...)...))
	if err != nil {
		return err
	}
	defer control.leave()
	if err := cmp.Or(run.said.finished(1), control.reaches(1)); err != nil {
		return err
	}
	s.note("ask its kernel for its version", true, run.said[0].Got != "", false)
	s.note("have the host's kernel answer that", false, run.said[0].Got == string(ours), control.said[0].Got == string(ours))
	s.note("be a process of the host's kernel", false, listed, isListed(s.probe(ops...)))
	return nil
}

func isListed(argv []string) bool {
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	return slices.ContainsFunc(lines, func(path string) bool {
		line, _ := os.ReadFile(path)
		return string(line) == strings.Join(argv, "\x00")+"\x00"
	})
}
