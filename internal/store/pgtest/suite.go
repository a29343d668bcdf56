package pgtest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// variable holds the server's URL in a suite that Rerun started.
const variable = "CORDON_TEST_POSTGRES"

// New starts a server for the length of a test, or skips the test if there is none to start.
// It syncs nothing to disk, so it survives Crash though not a power cut.
func New(t testing.TB) *Server {
	t.Helper()
	s, err := Launch("fsync=off", "shared_buffers=32MB", "max_connections=200")
	if errors.Is(err, ErrAbsent) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Rerun runs the package's other tests again, in a process in which For names PostgreSQL.
func Rerun(t *testing.T, flags ...string) {
	t.Helper()
	if Active() {
		return
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, append(flags, "-test.v", "-test.timeout=5m")...)
	cmd.Env = []string{variable + "=" + New(t).URL(), "HOME=" + t.TempDir(), "TMPDIR=" + os.TempDir(), "PATH=" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	passed := strings.Count(string(out), "\n--- PASS") - 1
	if err != nil || passed < 1 {
		t.Fatalf("on PostgreSQL: %v\n%s", err, out)
	}
	t.Logf("%d tests passed on PostgreSQL", passed)
}

// Active reports whether Rerun started this process.
func Active() bool { return os.Getenv(variable) != "" }

// Env returns what a child process of the tests needs for For to answer alike.
func Env() []string { return []string{variable + "=" + os.Getenv(variable)} }

// For returns the location of the store that belongs to a state folder: under
// Rerun a schema of its own, and otherwise "", which is the embedded store.
func For(home string) string {
	if !Active() {
		return ""
	}
	url, err := Schema(os.Getenv(variable), fmt.Sprintf("s%.12x", sha256.Sum256([]byte(home))))
	if err != nil {
		panic(err)
	}
	return url
}
