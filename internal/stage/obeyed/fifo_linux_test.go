package obeyed

import (
	"syscall"
	"testing"
)

func TestFindDoesNotWaitForAFIFO(t *testing.T) {
	workspace, _ := project(t, files{".git/config": "[include]\npath = ../pipe", ".envrc": "source pipe\ndotenv pipe/*"})
	for _, name := range []string{"pipe", ".npmrc"} {
		if err := syscall.Mkfifo(workspace+"/"+name, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got := found(t, workspace, []string{".npmrc"}); got != "pipe pipe/*" {
		t.Errorf("found %q", got)
	}
}
