package cli

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"unicode/utf16"

	"golang.org/x/term"

	"github.com/cordon-run/cordon/internal/run"
)

// readSaved reads text as editors and shells save it, and returns it as UTF-8 of at most limit bytes.
func readSaved(flag, path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, &run.InputError{Msg: fmt.Sprintf("--%s: %v", flag, err)}
	}
	defer file.Close()
	maxRaw := 2*limit + 2 // as UTF-16
	text, err := io.ReadAll(io.LimitReader(file, int64(maxRaw)+1))
	if err == nil && len(text) <= maxRaw {
		text, err = savedToUTF8(text)
	}
	if err == nil && len(text) > limit {
		err = fmt.Errorf("it is over the limit of %d MiB", limit>>20)
	}
	if err != nil {
		return nil, &run.InputError{Msg: fmt.Sprintf("--%s %s: %v", flag, path, err)}
	}
	return text, nil
}

// savedToUTF8 knows UTF-16 with no byte order mark by its first character, which is ASCII in a key and in JSON.
func savedToUTF8(raw []byte) ([]byte, error) {
	var order binary.ByteOrder
	switch {
	case len(raw) < 2:
		return raw, nil
	case bytes.HasPrefix(raw, []byte("\xff\xfe\x00\x00")), raw[0] == 0 && raw[1] == 0:
		return nil, errors.New("it is UTF-32 or not text; save it as UTF-8")
	case raw[0] == 0xff && raw[1] == 0xfe, raw[1] == 0:
		order = binary.LittleEndian
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0:
		order = binary.BigEndian
	default:
		return bytes.TrimPrefix(raw, []byte("\uFEFF")), nil
	}
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = order.Uint16(raw[2*i:])
	}
	text := []byte(string(utf16.Decode(units)))
	if len(raw)%2 != 0 || bytes.Contains(text, []byte("\uFFFD")) {
		return nil, errors.New("it is damaged UTF-16; save it as UTF-8")
	}
	return bytes.TrimPrefix(text, []byte("\uFEFF")), nil
}

// parseKeyFile reads a reviewer's key.
func parseKeyFile[T any](path string, parse func([]byte) (T, error)) (key T, err error) {
	text, err := readSaved("key", path, 1<<20)
	if err != nil {
		return key, err
	} else if key, err = parse(text); err != nil {
		return key, &run.InputError{Msg: fmt.Sprintf("--key %s: %v", path, err)}
	}
	return key, nil
}

// askPassphrase returns nil if there is no terminal to ask on.
func askPassphrase(path string) func() ([]byte, error) {
	if !isTerminal(os.Stdin) || !isTerminal(os.Stderr) {
		return nil
	}
	return func() ([]byte, error) {
		input := int(os.Stdin.Fd())
		state, err := term.GetState(input)
		if err != nil {
			return nil, err
		}
		interrupted := make(chan os.Signal, 1)
		signal.Notify(interrupted, os.Interrupt)
		defer func() { signal.Stop(interrupted); close(interrupted) }()
		go func() {
			if _, ok := <-interrupted; ok { // or the terminal would be left without echo
				_ = term.Restore(input, state)
				os.Exit(130)
			}
		}()
		fmt.Fprintf(os.Stderr, "cordon: the passphrase of %s: ", escape(path))
		defer fmt.Fprintln(os.Stderr)
		return term.ReadPassword(input)
	}
}
