package secret

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/joho/godotenv"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/base/jsonc"
	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	defaultRefresh = 30 * time.Second
	retryAfter     = time.Second // between two failures, and between two rejections
	// timeGrain is the coarsest that file times come. A file younger than this
	// could change again without its time showing it.
	timeGrain = 2 * time.Second
)

// A source gives the current value of one or more secrets.
type source struct {
	set  *Set
	name string // of the first secret that uses it
	from contract.SecretSource
	keep time.Duration

	// Fixed once Open has returned.
	placeholder, standIn string
	login                *login

	turn       chan struct{} // held while resolving
	current    atomic.Pointer[reading]
	rejectedAt atomic.Int64
	history    []value // under Set.learning
}

// A reading is what a source gave, and for how long that holds.
type reading struct {
	value    value
	err      error
	until    time.Time // zero: no end
	file     *stamp
	rejected atomic.Bool
}

// A stamp tells whether a file is as it was when it was read.
type stamp struct {
	path    string
	info    fs.FileInfo
	settled bool
}

func (s *stamp) holds() bool {
	now, err := os.Stat(s.path)
	return s.settled && err == nil && os.SameFile(now, s.info) &&
		now.ModTime().Equal(s.info.ModTime()) && now.Size() == s.info.Size() && now.Mode() == s.info.Mode()
}

func (src *source) fresh(r *reading) bool {
	return r != nil && !r.rejected.Load() &&
		(r.until.IsZero() || src.set.options.Now().Before(r.until)) && (r.file == nil || r.file.holds())
}

func (src *source) get(ctx context.Context) (value, error) {
	if r := src.current.Load(); src.fresh(r) {
		return r.value, r.err
	}
	select {
	case src.turn <- struct{}{}:
		defer func() { <-src.turn }()
	case <-ctx.Done():
		return value{}, src.failure(ctx.Err())
	}
	last := src.current.Load()
	if src.fresh(last) {
		return last.value, last.err
	} else if src.set.closed.Load() {
		return value{}, src.failure(errors.New("the run is over"))
	}
	r := &reading{}
	if err := src.resolve(ctx, r, last); err != nil {
		r = &reading{err: src.failure(err), until: src.set.options.Now().Add(retryAfter)}
		if ctx.Err() != nil { // which says nothing about the source
			return value{}, r.err
		} else if src.from.Kind == contract.FromFile { // cheap to try again
			r.rejected.Store(true)
		}
	}
	src.current.Store(r)
	return r.value, r.err
}

func (src *source) resolve(ctx context.Context, r, last *reading) (err error) {
	var raw []byte
	switch o := src.set.options; src.from.Kind {
	case contract.FromEnv:
		raw = []byte(o.getenv(src.from.Value))
		if len(raw) == 0 {
			err = errUnset
		}
	case contract.FromFile:
		if src.from.Variable != "" {
			raw, r.file, err = readVariable(src.from.Value, src.from.Variable)
		} else {
			raw, r.file, err = readFile(src.from.Value, maxRaw)
		}
	case contract.FromSetting:
		raw, r.file, err = o.readSetting(src.from)
	case contract.FromCommand:
		raw, err = o.runCommand(ctx, src.from, last == nil)
		r.until = o.Now().Add(src.keep)
	case contract.FromLogin:
		return src.resolveLogin(ctx, r, last)
	default:
		err = errors.New("it is no kind of source")
	}
	if err == nil {
		r.value, err = src.hold(raw)
	}
	return err
}

var errUnset = errors.New("the variable is not set")

// kindPrefix is the start of a token that only says its kind, for a program that sends no token without one.
func (src *source) kindPrefix(text string) string {
	if slices.ContainsFunc(src.set.secrets, func(b bound) bool { return b.source == src && b.Name == "COPILOT_GITHUB_TOKEN" }) {
		for _, prefix := range []string{"gho_", "ghu_", "ghp_", "ghs_", "github_pat_"} {
			if strings.HasPrefix(text, prefix) {
				return prefix
			}
		}
	}
	return ""
}

// hold makes a value of what a source gave, and has it redacted.
func (src *source) hold(raw []byte) (value, error) {
	text, err := parseValue(raw)
	if err != nil {
		return value{}, err
	}
	if src.placeholder == "" {
		src.placeholder = src.kindPrefix(text) + src.set.options.Seed.For(src.from.String()).Placeholder(len(text))
	}
	v := value{&text, src.placeholder}
	src.set.learn(src, v)
	if src == src.set.proxy {
		_, password, ok := strings.Cut(text, ":")
		if !ok {
			return value{}, errors.New("its value is not USER:PASSWORD")
		}
		src.set.learn(src, companion(password))
	}
	return v, nil
}

func (src *source) reject() {
	now, last := src.set.options.Now().UnixNano(), src.rejectedAt.Load()
	if r := src.current.Load(); r != nil && r.err == nil && now-last >= int64(retryAfter) && src.rejectedAt.CompareAndSwap(last, now) {
		r.rejected.Store(true)
	}
}

func (src *source) failure(cause error) *Error {
	from := src.from
	if program, _, more := strings.Cut(from.Value, " "); more && from.Kind == contract.FromCommand {
		from.Value = program + " ..." // an argument may be a credential
	}
	e := &Error{Msg: fmt.Sprintf("secret %s, from %s: %v", src.name, from, cause)}
	var advised *Error
	switch {
	case errors.As(cause, &advised):
		e.Hint = advised.Hint
	case !errors.Is(cause, errUnset):
	case strings.HasPrefix(from.Value, "ANTHROPIC_"):
		e.Hint = "set " + from.Value + ", or for a Claude subscription use preset:claude-login"
	case strings.HasPrefix(from.Value, "OPENAI_"), strings.HasPrefix(from.Value, "CODEX_"):
		e.Hint = "set " + from.Value + ", or for a ChatGPT subscription use preset:codex-login"
	default:
		e.Hint = "set " + from.Value + " where you start Cordon"
	}
	return e
}

// readFile returns up to one byte more than limit.
func readFile(path string, limit int64) ([]byte, *stamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, hostfs.Cause(err)
	} else if !info.Mode().IsRegular() { // opening a pipe could wait for ever
		return nil, nil, &Error{Msg: "it is not a regular file", Hint: "read a pipe or a device with a command: source"}
	}
	s := &stamp{path, info, time.Since(info.ModTime()).Abs() > timeGrain}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, hostfs.Cause(err)
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, limit+1))
	return raw, s, hostfs.Cause(err)
}

// A File is where a secret is kept on the host.
type File struct {
	Name, Path string
	Shared     bool // it is a file of variables, of which the secret is one
}

// Files lists the files that a contract's secrets come from. It reads none.
func Files(c *contract.Contract, o Options) (files []File) {
	for _, secret := range Listed(c) {
		if secret.From.Kind == contract.FromFile {
			files = append(files, File{secret.Name, secret.From.Value, secret.From.Variable != ""})
		} else if l := findLogin(secret.From, o); l != nil {
			files = append(files, File{Name: secret.Name, Path: l.path})
		}
	}
	return files
}

// Listed returns a contract's secrets, and the proxy's credential as one more.
func Listed(c *contract.Contract) []contract.Secret {
	if from := c.Network.ProxyAuth; from != nil {
		return append([]contract.Secret{{Name: ProxyName, From: *from}}, c.Secrets...)
	}
	return c.Secrets
}

const maxDotenvSize = 1 << 20

// readVariable returns one value of an environment file.
func readVariable(path, name string) ([]byte, *stamp, error) {
	raw, read, err := readFile(path, maxDotenvSize)
	if err != nil {
		return nil, nil, err
	} else if len(raw) > maxDotenvSize {
		return nil, nil, errors.New("the file is larger than 1 MiB")
	}
	text, err := textenc.Text(raw)
	if err != nil {
		return nil, nil, fmt.Errorf("the file is %w", err)
	}
	variables, err := godotenv.Unmarshal(text)
	if err != nil { // whose text quotes the file
		return nil, nil, errors.New("the file has a line that is not NAME=VALUE, or a quote that does not end")
	}
	value, isSet := variables[name]
	if !isSet {
		return nil, nil, errors.New("the file does not set " + name)
	}
	return []byte(value), read, nil
}

const maxSettings = 4 << 20

func (o Options) settingsFile(from contract.SecretSource) string {
	path, _ := from.Setting()
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(o.Home, rest)
	}
	return path
}

// SettingsFiles lists the files of a contract's setting: sources. A run may have a copy of one, which gets the placeholder.
func SettingsFiles(c *contract.Contract, o Options) (files []File) {
	for _, secret := range Listed(c) {
		if secret.From.Kind == contract.FromSetting {
			files = append(files, File{Name: secret.Name, Path: o.settingsFile(secret.From)})
		}
	}
	return files
}

// readSetting returns the string under a dotted key of a JSON file.
func (o Options) readSetting(from contract.SecretSource) ([]byte, *stamp, error) {
	_, key := from.Setting()
	raw, file, err := readFile(o.settingsFile(from), maxSettings)
	if err != nil {
		return nil, nil, err
	}
	var value any
	if text, err := textenc.Text(raw); err != nil || json.Unmarshal(jsonc.Plain(text), &value) != nil { // its error may quote the file
		return nil, nil, errors.New("the file is not JSON")
	}
	for key != "" {
		object, _ := value.(map[string]any)
		name, rest, _ := strings.Cut(key, ".")
		if object[name] == nil { // the last name may have dots in it
			name, rest = key, ""
		}
		value, key = object[name], rest
	}
	text, ok := value.(string)
	if !ok {
		return nil, nil, errors.New("the file has no text under that key")
	}
	return []byte(text), file, nil
}
