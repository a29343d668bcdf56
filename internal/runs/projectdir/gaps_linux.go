package projectdir

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox/layout"
)

// gapsFile has the gaps that the user has been told of.
const gapsFile = "gaps"

// GapsToTell returns each gap that makes commands fail, and each other one that is new to this project.
func (p *Project) GapsToTell(gaps []layout.Gap) (texts []string) {
	if p.reach == nil || len(gaps) == 0 {
		return nil
	}
	file := filepath.Join(p.Path, gapsFile)
	last, _ := os.ReadFile(file)
	var all []string
	for _, gap := range gaps {
		all = append(all, gap.Text)
		if gap.Breaks || !slices.Contains(strings.Split(string(last), "\x00"), gap.Text) {
			texts = append(texts, gap.Text)
		}
	}
	if now := strings.Join(all, "\x00"); now != string(last) {
		_ = os.WriteFile(file, []byte(now), 0o600) // or they are told again
	}
	return texts
}
