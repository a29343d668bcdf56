package admission

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync"
)

// ParentDigest hashes the program that started Cordon, or returns "" if that cannot be read.
var ParentDigest = sync.OnceValue(func() string {
	parent := os.Getppid()
	file, err := os.Open(fmt.Sprintf("/proc/%d/exe", parent))
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil || os.Getppid() != parent {
		return ""
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
})
