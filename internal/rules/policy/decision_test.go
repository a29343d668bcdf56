package policy

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestCodesListsEveryCode(t *testing.T) {
	source, err := os.ReadFile("decision.go")
	var declared []Code
	for _, match := range regexp.MustCompile(`Code = "(\w+)"`).FindAllSubmatch(source, -1) {
		declared = append(declared, Code(match[1]))
	}
	if err != nil || !slices.Equal(declared, Codes) {
		t.Errorf("declared are %v (%v)", declared, err)
	}
}
