package gitdata

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

// WriteBundle writes a bundle from which a repository that has the known
// commits can fetch refs, which map names to ids.
func (s *Store) WriteBundle(w io.Writer, refs map[string]string, known []string) error {
	if len(refs) == 0 {
		return errors.New("a bundle needs a ref")
	}
	names := slices.Sorted(maps.Keys(refs))
	var tips []string
	for _, name := range names {
		if name != "HEAD" && !IsRefName(name) {
			return fmt.Errorf("%.200q is not a valid ref name", name)
		}
		tips = append(tips, refs[name])
	}
	known, err := s.peelKnown(known) // only a commit can be a prerequisite
	if err != nil {
		return err
	}
	c, err := s.closure(tips, nil, known)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	if s.format == SHA256 {
		fmt.Fprint(out, "# v3 git bundle\n@object-format=sha256\n")
	} else {
		fmt.Fprint(out, "# v2 git bundle\n")
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(c.relied))) {
		fmt.Fprintf(out, "-%s \n", id)
	}
	for _, name := range names {
		fmt.Fprintf(out, "%s %s\n", refs[name], name)
	}
	fmt.Fprintln(out)
	return errors.Join(s.newPackWriter(c.needed).write(out), out.Flush())
}
