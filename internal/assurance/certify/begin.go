package certify

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
)

// Begin returns an empty report about this binary and kernel.
func Begin(kind string) (*Report, error) {
	r := &Report{Kind: kind, Started: time.Now().UTC(), Kernel: Kernel()}
	var err error
	r.Binary, err = Binary()
	return r, err
}

// Kernel names the running kernel.
func Kernel() string {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return strings.Join(strings.Fields(runtime.GOOS+" "+string(release)+" "+runtime.GOARCH), " ")
}

// Binary returns the digest of the running program.
func Binary() (string, error) { return binary() }

var binary = sync.OnceValues(digestSelf)

func digestSelf() (string, error) {
	path, err := os.Executable()
	if runtime.GOOS == "linux" {
		path = "/proc/self/exe" // what runs, even if its file has been replaced
	} else if err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("read this program: %w", err)
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), err
}
