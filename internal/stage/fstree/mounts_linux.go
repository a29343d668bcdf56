package fstree

import (
	"fmt"
	"os"
	"strings"
)

// MountsBelow returns the mount points strictly inside dir.
func MountsBelow(dir string) ([]string, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("list mounts: %w", err)
	}
	var mounts []string
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(line, " ", 6)
		if len(fields) < 6 {
			continue
		}
		point := fields[4]
		if strings.Contains(point, `\`) {
			point = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(point)
		}
		if point != dir && Within(point, dir) {
			mounts = append(mounts, point)
		}
	}
	return mounts, nil
}
