//go:build linux

package e2e

import "testing"

func TestEmptyFlagValuesAreRefused(t *testing.T) {
	u := newUser(t)
	for _, flag := range []string{"--contract", "--contract-digest", "--continue", "--workspace"} {
		u.run("echo ran", flag, "").exits(125).says(flag + " is empty")
	}
	u.run("echo ran").prints("ran")
}

func TestContinueKeepsToTheContract(t *testing.T) {
	u := newUser(t)
	u.write(".env", "made-up\n")
	u.write("../strict.yaml", "version: 1\nfiles: {hide: [.env]}\n")
	u.run("git init -q; git add .; touch work", "-c", "../strict.yaml").exits(0)
	u.run("cat .env", "--continue", "last").exits(125).says("strict.yaml", "-c")
	u.run("ls work; not cat .env", "--continue", "last", "-c", "../strict.yaml").prints("work")
}

func TestWhySaysThatAChangeIsHeld(t *testing.T) {
	u := newUser(t)
	u.cordon("why", ".envrc").exits(0).says("is allowed (staged): it is in the workspace", "held at apply")
}
