// Package bridge runs an AgentCert adapter module under Node, and holds the adapters that "cordon adapter init" writes.
//
// The module shares a process with the bridge, so all that comes out is the module's own word. The caller confines it.
package bridge

import (
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
)

var (
	//go:embed bridge.mjs
	script string
	//go:embed starter.mjs
	moduleStarter string
	//go:embed starter.py
	pythonStarter string
)

// Command returns the command that serves a module on standard input and output.
func Command(module string) (*exec.Cmd, error) {
	node, err := exec.LookPath("node")
	if err != nil {
		return nil, fmt.Errorf("an .mjs adapter needs Node: %w", err)
	}
	module, err = filepath.Abs(module)
	return exec.Command(node, "--input-type=module", "--eval", script, module), err
}

// Starter returns a working adapter in the language of a file's name, or "" if there is none.
func Starter(name string) string {
	return map[string]string{".mjs": moduleStarter, ".py": pythonStarter}[filepath.Ext(name)]
}
