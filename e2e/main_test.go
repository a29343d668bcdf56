//go:build linux

// Package e2e tests the built binary as its users run it, on the real kernel.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// binDir holds cordon, and a copy of this test binary under each name in programs.
var binDir string

// programs are small Go programs that tests run, outside a sandbox or in it.
var programs = map[string]func(args []string){}

func TestMain(m *testing.M) {
	if program := programs[filepath.Base(os.Args[0])]; program != nil {
		program(os.Args[1:])
		return
	}
	top, err := os.MkdirTemp("", "cordon-e2e-")
	if err == nil {
		binDir = filepath.Join(top, "tools")
		err = install(top)
	}
	code := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(top)
	os.Exit(code)
}

func install(top string) error {
	build := exec.Command("go", "build", "-o", binDir+"/cordon")
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build.Args = append(build.Args, "-race")
	}
	build.Args = append(build.Args, "../cmd/cordon")
	if given := os.Getenv("CORDON_TEST_BINARY"); given != "" { // for a machine without Go
		build = exec.Command("install", "-D", given, binDir+"/cordon")
	}
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build cordon: %w\n%s", err, out)
	}
	self, err := os.ReadFile("/proc/self/exe")
	if err == nil {
		err = os.WriteFile(binDir+"/e2e.test", self, 0o755)
	}
	for name := range programs {
		if err == nil {
			err = os.Link(binDir+"/e2e.test", binDir+"/"+name)
		}
	}
	if err == nil {
		err = os.WriteFile(binDir+"/not", []byte(notScript), 0o755)
	}
	if err != nil {
		return err
	}
	return exec.Command("chmod", "-R", "a+rX", top).Run()
}
