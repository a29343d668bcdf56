package egress

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	receivePack = "/git-receive-pack"
	flushPacket = "0000"
	maxCommands = 256 << 10 // bytes of ref updates and options that are read
)

func (x *exchange) isPush() bool {
	return x.in.Method == http.MethodPost && strings.HasSuffix(x.in.URL.Path, receivePack)
}

// isProbe recognises the empty push with which git tries the way before a large one.
func (x *exchange) isProbe() bool {
	if !x.isPush() || x.in.ContentLength != int64(len(flushPacket)) {
		return false
	}
	body, _ := io.ReadAll(x.requestBody)
	x.requestBody = io.NopCloser(bytes.NewReader(body))
	return string(body) == flushPacket
}

// probeAnswer is what a server would say. Passing the probe on would let its headers out unseen.
func probeAnswer() *http.Response {
	return &http.Response{
		StatusCode: http.StatusOK, Body: http.NoBody,
		Header: http.Header{"Content-Type": {"application/x-git-receive-pack-result"}},
	}
}

// describePush lists what a push asks for, as gitprotocol-pack(5) lays it out.
func describePush(body io.Reader, header http.Header) []string {
	var lines []string
	var err error
	switch encoding := strings.Join(tokens(header["Content-Encoding"]), ","); encoding {
	case "gzip", "x-gzip":
		body, err = gzip.NewReader(body)
	case "", "identity":
	default:
		err = errors.New("unknown encoding")
	}
	if err == nil {
		lines, err = readPush(io.LimitReader(body, maxCommands))
	}
	if err != nil {
		return append([]string{"This push cannot be read in full, so it may change any ref."}, lines...)
	} else if len(lines) == 0 {
		return []string{"It names no ref."}
	}
	return lines
}

func readPush(body io.Reader) (lines []string, err error) {
	var options, signed bool
	err = eachPacket(body, func(packet string) error {
		line, whole := strings.CutSuffix(packet, "\n")
		command, capabilities, _ := strings.Cut(line, "\x00")
		options = options || slices.Contains(strings.Fields(capabilities), "push-options")
		update, isUpdate := describeUpdate(command)
		switch {
		case signed && (!whole || strings.ContainsAny(line, "\n\x00")): // git joins a certificate's packets before it reads them
			return errors.New("a certificate whose lines are not its packets")
		case isUpdate:
			lines = append(lines, update)
		case command == "push-cert":
			signed = true
		case !signed && !strings.HasPrefix(command, "shallow "):
			return errors.New("not a command")
		}
		return nil
	})
	if err == nil && options {
		err = eachPacket(body, func(option string) error {
			lines = append(lines, "push option: "+printable(strings.TrimSuffix(option, "\n")))
			return nil
		})
	}
	return lines, err
}

func describeUpdate(command string) (string, bool) {
	words := strings.SplitN(command, " ", 3)
	if len(words) != 3 || !isObjectID(words[0]) || !isObjectID(words[1]) || strings.Contains(command, "\n") {
		return "", false
	}
	from, to, ref := words[0], words[1], printable(words[2])
	switch {
	case strings.Trim(to, "0") == "":
		return fmt.Sprintf("delete %s (was %s)", ref, from), true
	case strings.Trim(from, "0") == "":
		return fmt.Sprintf("create %s at %s", ref, to), true
	}
	return fmt.Sprintf("update %s %s..%s", ref, from, to), true
}

func isObjectID(s string) bool {
	return (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdefABCDEF") == ""
}

// eachPacket reads up to a flush packet.
func eachPacket(body io.Reader, do func(string) error) error {
	for head := make([]byte, 4); ; {
		if _, err := io.ReadFull(body, head); err != nil || string(head) == flushPacket {
			return err
		}
		size, err := strconv.ParseUint(string(head), 16, 16)
		if err != nil || size < 4 {
			return errors.New("not a packet")
		}
		data := make([]byte, size-4)
		if _, err = io.ReadFull(body, data); err == nil {
			err = do(string(data))
		}
		if err != nil {
			return err
		}
	}
}
