//go:build linux

package e2e

import "testing"

func TestMainJob(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("git", "go")
		u.write("go.mod", "module example.test/m\n\ngo 1.21\n")
		u.write("src/a.go", "package a\n")
		u.ok(`git init -q; git add .; git commit -qm first`)
		u.run(`git mv src lib && go test ./... && git commit -qam move`).exits(0).says("example.test/m/lib")
		u.sh(`ls; git log --format=%s`).prints("go.mod\nsrc\nfirst")
		u.cordon("diff", "last").exits(0).says("rename from src/a.go\nrename to lib/a.go")
		u.cordon("apply", "last").exits(0)
		u.sh(`ls; git log --format='%s by %an'; git status --short; git fsck --no-progress`).prints("go.mod\nlib\nmove by Test User\nfirst by Test User")
		u.cordon("log", "last", "--verify").exits(0)
	})
}
