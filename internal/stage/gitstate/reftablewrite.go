package gitstate

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

const (
	defaultBlockSize = 4096
	maxBlockSize     = 1<<24 - 1
	restartInterval  = 16

	// Git merges tables into blocks of its own size, and cannot merge one with a record that does not fit.
	maxRecordSize = defaultBlockSize - 64
)

var errTooManyRefs = errors.New("too many ref changes for one reftable")

type tableRecord struct {
	key   string
	kind  uint64
	value []byte
}

// refRecord sets a ref in its table's first update, or deletes it if value is "".
func refRecord(name, value string) tableRecord {
	firstUpdate := []byte{0}
	if target, symbolic := strings.CutPrefix(value, "ref: "); symbolic {
		return tableRecord{name, recordSymbolic, appendText(firstUpdate, target)}
	}
	if value == "" {
		return tableRecord{name, recordDeleted, firstUpdate}
	}
	return tableRecord{name, recordPlain, gitdata.AppendID(firstUpdate, value)}
}

// logKey sorts a ref's newer entries first.
func logKey(name string, update uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(name+"\x00"), ^update))
}

func logRecord(name string, update uint64, e logEntry) tableRecord {
	value := gitdata.AppendID(gitdata.AppendID(nil, e.from), e.to)
	value = appendText(appendText(value, e.name), e.email)
	value = binary.BigEndian.AppendUint16(gitdata.AppendOffsetVarint(value, uint64(e.time)), uint16(e.zone))
	return tableRecord{logKey(name, update), recordPlain, appendText(value, e.message+"\n")}
}

func appendText(out []byte, text string) []byte {
	return append(gitdata.AppendOffsetVarint(out, uint64(len(text))), text...)
}

func appendUint24(out []byte, n int) []byte { return append(out, byte(n>>16), byte(n>>8), byte(n)) }

// encodeReftable returns a table for the updates first to last. refs must not be
// empty. Each section is one block, as large as it takes, so neither needs an index.
func encodeReftable(f gitdata.Format, first, last uint64, refs, logs []tableRecord) ([]byte, error) {
	version, hashID := byte(1), ""
	if f == gitdata.SHA256 {
		version, hashID = 2, reftableID(f)
	}
	refBlock := encodeBlock('r', 24+len(hashID), refs)
	logsAt := 24 + len(hashID) + len(refBlock)
	blockSize := max(defaultBlockSize, logsAt)
	var logBlock []byte
	if len(logs) > 0 {
		plain := encodeBlock('g', 0, logs)
		logBlock = deflateBlock(plain)
		blockSize = max(blockSize, len(plain), len(logBlock))
	} else {
		logsAt = 0
	}
	if blockSize > maxBlockSize || max(len(refs), len(logs)) > restartInterval*0xffff {
		return nil, errTooManyRefs
	}
	header := appendUint24(append([]byte("REFT"), version), blockSize)
	header = append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(header, first), last), hashID...)
	footer := slices.Clone(header)
	for _, position := range []int{0, 0, 0, logsAt, 0} { // ref index, objects, their index, logs, their index
		footer = binary.BigEndian.AppendUint64(footer, uint64(position))
	}
	footer = binary.BigEndian.AppendUint32(footer, crc32.ChecksumIEEE(footer))
	return slices.Concat(header, refBlock, logBlock, footer), nil
}

// encodeBlock sorts records into a block. Its offsets count skip bytes of file header before it.
func encodeBlock(kind byte, skip int, records []tableRecord) []byte {
	slices.SortFunc(records, func(a, b tableRecord) int { return strings.Compare(a.key, b.key) })
	var body, restarts []byte
	for i, r := range records {
		shared := 0
		if i%restartInterval == 0 {
			restarts = appendUint24(restarts, skip+4+len(body))
		} else {
			shared = sharedPrefix(records[i-1].key, r.key)
		}
		body = gitdata.AppendOffsetVarint(body, uint64(shared))
		body = gitdata.AppendOffsetVarint(body, uint64(len(r.key)-shared)<<3|r.kind)
		body = append(append(body, r.key[shared:]...), r.value...)
	}
	body = binary.BigEndian.AppendUint16(append(body, restarts...), uint16(len(restarts)/3))
	return append(appendUint24([]byte{kind}, skip+4+len(body)), body...)
}

// deflateBlock compresses all of a block but its type and length.
func deflateBlock(block []byte) []byte {
	out := bytes.NewBuffer(slices.Clone(block[:4]))
	z := zlib.NewWriter(out)
	_, _ = z.Write(block[4:]) // a buffer does not fail
	_ = z.Close()
	return out.Bytes()
}

func sharedPrefix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
