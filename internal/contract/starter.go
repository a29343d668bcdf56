package contract

import (
	_ "embed"
	"strings"
)

//go:embed starter.yaml
var starter string

// Starter returns a commented contract that allows no more than Default.
// A name that a contract cannot have is replaced.
func Starter(name string) []byte {
	if !isName(name) {
		name = "project"
	}
	return []byte(strings.Replace(starter, "name: NAME", "name: "+yamlString(name), 1))
}
