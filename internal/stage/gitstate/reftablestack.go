package gitstate

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

const (
	tablesList    = "reftable/tables.list"
	maxStackBytes = 1 << 30 // of all tables, with their keys and logs expanded
)

// scratchRefs are the root refs that git overwrites in passing, and that mark no operation as being under way.
var scratchRefs = []string{"ORIG_HEAD", "REBASE_HEAD", "AUTO_MERGE"}

// reftableStack is the backend of reftables, in which a later table overrides an earlier one.
type reftableStack struct {
	format gitdata.Format
	names  []string
	tables []*reftable
	budget int
}

func readReftables(d Dir, f gitdata.Format, list []byte) (*refState, error) {
	stack := &reftableStack{format: f, budget: maxStackBytes}
	values := map[string]string{}
	for line := range strings.Lines(string(list)) {
		name := strings.TrimSuffix(line, "\n")
		if name == "" {
			continue
		}
		err := stack.add(d, name, values)
		if err != nil {
			return nil, fmt.Errorf("read reftable %.200q: %w", name, err)
		}
	}
	state := &refState{backend: stack, values: make(map[string]string, len(values))}
	for name, value := range values {
		if value != "" && !slices.Contains(scratchRefs, name) {
			state.set(f, name, value)
		}
	}
	return state, nil
}

// add puts a table on the stack, and its refs into values.
func (s *reftableStack) add(d Dir, name string, values map[string]string) error {
	if name[0] == '.' || strings.ContainsAny(name, "/\\\x00") {
		return errReftable
	}
	data, err := d.ReadFile("reftable/" + name)
	if err != nil {
		return err
	}
	s.budget -= len(data) + gitdata.ReadCost
	if s.budget < 0 {
		return errReftable
	}
	table, err := parseReftable(data, s.format, &s.budget)
	if err != nil {
		return err
	}
	s.names, s.tables = append(s.names, name), append(s.tables, table)
	return table.refs(func(name, value string) { values[name] = value })
}

func (s *reftableStack) holds(name string) bool {
	return gitdata.IsRefName(name) || isRootRef(name) && !slices.Contains(scratchRefs, name)
}

// logsOf returns the log entries of some refs, by name and update.
func (s *reftableStack) logsOf(names []string) (map[string]map[uint64]logEntry, error) {
	logs := map[string]map[uint64]logEntry{}
	for _, name := range names {
		logs[name] = map[uint64]logEntry{}
	}
	if len(names) == 0 {
		return logs, nil
	}
	for i, table := range s.tables {
		err := table.logs(func(name string, update uint64, entry *logEntry) {
			if entry == nil {
				delete(logs[name], update)
			} else if logs[name] != nil {
				logs[name][update] = *entry
			}
		})
		if err != nil {
			return nil, fmt.Errorf("read reftable %.200q: %w", s.names[i], err)
		}
	}
	return logs, nil
}

func (s *reftableStack) reflog(name string) (entries []logEntry, sound bool, err error) {
	logs, err := s.logsOf([]string{name})
	sound = true
	for _, update := range slices.Sorted(maps.Keys(logs[name])) {
		e := logs[name][update]
		if e.to == zeroID(s.format) { // marks a reflog that exists but is empty
			continue
		}
		if _, ok := parseDescription(e.describe()); ok {
			entries = append(entries, e)
		} else {
			sound = false
		}
	}
	return entries, sound, err
}

func (s *reftableStack) write(edit *Edit, update refUpdate) error {
	first := uint64(1)
	for _, table := range s.tables {
		if table.lastUpdate > math.MaxInt64 {
			return errReftable
		}
		first = max(first, table.lastUpdate+1)
	}
	last := first + uint64(max(len(update.stash), 1)) - 1 // each entry of a reflog needs an update of its own
	logs, err := s.logRecords(update, first)
	if err != nil {
		return err
	}
	var refs []tableRecord
	for name, value := range update.values {
		refs = append(refs, refRecord(name, value))
	}
	for _, record := range slices.Concat(refs, logs) {
		if len(record.key)+len(record.value) > maxRecordSize {
			name, _, _ := strings.Cut(record.key, "\x00")
			return fmt.Errorf("the name or log entry of %.200q is too long for a reftable", name)
		}
	}
	table, err := encodeReftable(s.format, first, last, refs, logs)
	if err != nil {
		return err
	}
	// Git ends the name with a random number. A sum of the content is as good, and is the same each time.
	name := fmt.Sprintf("0x%012x-0x%012x-%08x.ref", first, last, crc32.ChecksumIEEE(table))
	edit.Write["reftable/"+name] = table
	edit.Write[tablesList] = []byte(strings.Join(append(slices.Clip(s.names), name), "\n") + "\n")
	edit.Locks = append(edit.Locks, tablesList+".lock")
	return nil
}

// logRecords returns an update's new log entries, and deletions for all those of the deleted refs and a changed stash.
func (s *reftableStack) logRecords(update refUpdate, first uint64) ([]tableRecord, error) {
	var cleared []string
	for name, value := range update.values {
		if value == "" || name == stashRef {
			cleared = append(cleared, name)
		}
	}
	old, err := s.logsOf(cleared)
	if err != nil {
		return nil, err
	}
	var records []tableRecord
	for name, entries := range old {
		for number := range entries {
			if number >= first {
				return nil, errReftable
			}
			records = append(records, tableRecord{key: logKey(name, number), kind: recordDeleted})
		}
	}
	for name, e := range update.logs {
		records = append(records, logRecord(name, first, e))
	}
	for i, e := range update.stash {
		records = append(records, logRecord(stashRef, first+uint64(i), e))
	}
	return records, nil
}
