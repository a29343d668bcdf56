package homes

import (
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// maxMerged bounds a file that is merged, which is done in memory.
const maxMerged = 64 << 20

// merge joins two versions of a file, and reports whether this home then has all of both.
func (c *copier) merge(names []string, theirsIsNewer bool) (done bool, err error) {
	name := names[0]
	if len(names) > 1 {
		return newest(c.from, names...).Equal(newest(c.to, names...)), nil
	}
	theirs, readTheirs := c.read(c.from, name)
	ours, readOurs := c.read(c.to, name)
	if !readTheirs || !readOurs {
		return false, nil
	}
	if !strings.HasSuffix(name, ".jsonl") && !strings.HasSuffix(name, "history") && name != ".histfile" {
		return theirs == ours, nil
	}
	if c.busy && !strings.HasPrefix(theirs, ours) { // its last line may be half written
		theirs = theirs[:strings.LastIndexByte(theirs, '\n')+1]
	}
	older, newer, changed := theirs, ours, newest(c.to, name)
	if theirsIsNewer {
		older, newer, changed = ours, theirs, newest(c.from, name)
	}
	if merged := mergeEntries(older, newer); merged != ours {
		err = c.put(name, strings.NewReader(merged), changed)
	}
	return true, err
}

func (c *copier) read(home *os.Root, name string) (string, bool) {
	file, err := home.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > min(maxMerged, c.room) {
		return "", false
	}
	c.room -= info.Size()
	data, err := io.ReadAll(io.LimitReader(file, info.Size()))
	return string(data), err == nil
}

// mergeEntries adds to older the entries that newer has more often, so merging again adds nothing.
func mergeEntries(older, newer string) string {
	if strings.HasPrefix(newer, older) {
		return newer
	} else if strings.HasPrefix(older, newer) {
		return older
	}
	var merged strings.Builder
	have := map[string]int{}
	eachEntry(older, func(entry string) {
		have[entry]++
		merged.WriteString(entry)
	})
	eachEntry(newer, func(entry string) {
		if have[entry] > 0 {
			have[entry]--
		} else {
			merged.WriteString(entry)
		}
	})
	return merged.String()
}

// eachEntry visits each line, but keeps together bash's time and its command, zsh's continued lines and fish's indented ones.
func eachEntry(text string, visit func(entry string)) {
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	start, end := 0, 0
	for line := range strings.Lines(text) {
		end += len(line)
		isTime := line[0] == '#' && strings.Trim(line[1:], "0123456789") == "\n"
		isFish := strings.HasPrefix(text[start:], "- cmd:") && strings.HasPrefix(text[end:], "  ")
		if end == len(text) || !isTime && !isFish && !strings.HasSuffix(line, "\\\n") {
			visit(text[start:end])
			start = end
		}
	}
}
