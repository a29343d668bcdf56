package invoke

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"golang.org/x/term"

	"errors"
	"unicode"

	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// ReadSaved reads text as editors and shells save it, and returns it as UTF-8 of at most limit bytes.
func ReadSaved(flag, path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, &statedir.InputError{Msg: fmt.Sprintf("--%s: %v", flag, err)}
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
		return nil, &statedir.InputError{Msg: fmt.Sprintf("--%s %s: %v", flag, path, err)}
	}
	return text, nil
}

func savedToUTF8(raw []byte) ([]byte, error) {
	text, err := textenc.Text(raw)
	if err != nil {
		return nil, fmt.Errorf("it is %w; save it as UTF-8", err)
	}
	return []byte(text), nil
}

// ParseKeyFile reads a reviewer's key.
func ParseKeyFile[T any](path string, parse func([]byte) (T, error)) (key T, err error) {
	text, err := ReadSaved("key", path, 1<<20)
	if err != nil {
		return key, err
	} else if key, err = parse(text); err != nil {
		return key, &statedir.InputError{Msg: fmt.Sprintf("--key %s: %v", path, err)}
	}
	return key, nil
}

// askPassphrase returns nil if there is no terminal to ask on.
func askPassphrase(path string) func() ([]byte, error) {
	if !IsTerminal(os.Stdin) || !IsTerminal(os.Stderr) {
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
		fmt.Fprintf(os.Stderr, "cordon: the passphrase of %s: ", Escape(path))
		defer fmt.Fprintln(os.Stderr)
		return term.ReadPassword(input)
	}
}

// ReadCredential reads one word from the file that a flag names, or else from a variable. No error repeats it.
func ReadCredential(flag, path, variable string) (string, error) {
	text, source := os.Getenv(variable), "$"+variable
	if path != "" {
		saved, err := ReadSaved(flag, path, 1<<20)
		if err != nil {
			return "", err
		}
		text, source = string(saved), "--"+flag+" "+path
	}
	var err error
	text = strings.TrimSpace(text)
	switch {
	case text == "" && path == "":
		err = errors.New("set $" + variable + ", or give --" + flag + " FILE")
	case text == "":
		err = errors.New(source + " is empty")
	case len(text) > 1024 || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }):
		err = errors.New(source + " must hold one word of ASCII, of at most 1,024 bytes")
	}
	if err != nil {
		return "", &statedir.InputError{Msg: err.Error()}
	}
	return text, nil
}

// ParseFlagFile reads the small file that a flag names.
func ParseFlagFile[T any](flag, path string, parse func([]byte) (T, error)) (value T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return value, &statedir.InputError{Msg: fmt.Sprintf("--%s: %v", flag, err)}
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, proof.MaxTrustSize+1))
	if err == nil {
		value, err = parse(text)
	}
	if err != nil {
		return value, &statedir.InputError{Msg: fmt.Sprintf("--%s %s: %v", flag, path, err)}
	}
	return value, nil
}
