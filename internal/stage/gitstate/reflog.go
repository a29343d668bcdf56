package gitstate

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

const maxStampText = 1000 // keeps an entry well within a reftable block of git's default size

// A logEntry is one move of a ref.
type logEntry struct {
	from, to    string
	name, email string
	time        int64
	zone        int16 // as it is written: -0830 is -830
	message     string
}

// describe returns all of a reflog line but its ids.
func (e logEntry) describe() string {
	return fmt.Sprintf("%s <%s> %d %+05d\t%s", e.name, e.email, e.time, e.zone, e.message)
}

func (e logEntry) line() string {
	text := e.describe()
	if e.message == "" {
		text = strings.TrimSuffix(text, "\t")
	}
	return e.from + " " + e.to + " " + text + "\n"
}

var descriptionPattern = regexp.MustCompile(`^([^<>\n\x00]*) <([^<>\n\x00]*)> ([0-9]{1,16}) ([+-][0-9]{4})(?:\t([^\n\x00]*))?$`)

// parseDescription is the reverse of describe.
func parseDescription(text string) (logEntry, bool) {
	match := descriptionPattern.FindStringSubmatch(text)
	if match == nil {
		return logEntry{}, false
	}
	seconds, _ := strconv.ParseInt(match[3], 10, 64)
	zone, _ := strconv.ParseInt(match[4], 10, 16)
	return logEntry{name: match[1], email: match[2], time: seconds, zone: int16(zone), message: match[5]}, true
}

// parseReflog returns the entries of a reflog file. Like git it passes over bad lines, and then sound is false.
func parseReflog(data []byte, f gitdata.Format) (entries []logEntry, sound bool) {
	sound = true
	for line := range strings.Lines(string(data)) {
		line, whole := strings.CutSuffix(line, "\n")
		from, line, _ := strings.Cut(line, " ")
		to, line, _ := strings.Cut(line, " ")
		e, ok := parseDescription(line)
		if !whole || !ok || !f.IsID(from) || !f.IsID(to) {
			sound = false
			continue
		}
		e.from, e.to = from, to
		entries = append(entries, e)
	}
	return entries, sound
}

func (s Stamp) entry(f gitdata.Format, from, to string) logEntry {
	_, seconds := s.Time.Zone()
	minutes := seconds / 60
	return logEntry{
		from: cmp.Or(from, zeroID(f)), to: to,
		name: oneLine(s.Name, "<>"), email: oneLine(s.Email, "<>"), message: oneLine(s.Message, ""),
		time: max(s.Time.Unix(), 1), // git takes a line with the time 0 for a damaged one
		zone: int16(minutes/60*100 + minutes%60),
	}
}

// oneLine puts single spaces in place of white space, control characters and the forbidden ones.
func oneLine(text, forbidden string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || strings.ContainsRune(forbidden, r) })
	text = strings.Join(words, " ")
	return strings.ToValidUTF8(text[:min(len(text), maxStampText)], "")
}

// zeroID stands for no object in a reflog.
func zeroID(f gitdata.Format) string { return strings.Repeat("0", 2*int(f)) }

// namesObject reports whether s is an id other than the zero one.
func namesObject(f gitdata.Format, s string) bool { return f.IsID(s) && strings.Trim(s, "0") != "" }
