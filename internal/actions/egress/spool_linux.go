package egress

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/cordon-run/cordon/internal/rules/policy"
)

const (
	maxInMemory = 1 << 20
	maxSpool    = 2 << 30
	maxSpools   = 4 << 30
)

// A spooler keeps the bodies of the requests that wait for a reviewer.
type spooler struct {
	dir       string
	each, all int64 // limits
	used      atomic.Int64
}

// SpoolIn names the folder for large bodies that wait for a reviewer. Call it
// before serving. Without one, a body over 1 MiB is refused.
func (p *Proxy) SpoolIn(dir string) { p.spooler.dir = dir }

// A refusal is an error that the gate reports as a decision.
type refusal struct{ decision policy.Decision }

func (r refusal) Error() string             { return r.decision.Reason }
func (r refusal) Decision() policy.Decision { return r.decision }

// A spool is one whole body.
type spool struct {
	spooler *spooler
	memory  []byte
	file    *os.File // has no name
	size    int64
	digest  string
}

func tooLarge() error {
	return refusal{policy.Denying(policy.InvalidRequest, "a request that needs approval may have a body of at most 2 GiB", "send it in smaller parts")}
}

func (s *spooler) take(body io.Reader, announced int64) (*spool, error) {
	if announced > s.each {
		return nil, tooLarge()
	}
	kept, sum := &spool{spooler: s}, sha256.New()
	if _, err := io.Copy(io.MultiWriter(kept, sum), body); err != nil {
		kept.close()
		if coded := (refusal{}); errors.As(err, &coded) {
			return nil, coded
		}
		return nil, fmt.Errorf("keep the request's body: %w", err)
	}
	kept.digest = "sha256:" + hex.EncodeToString(sum.Sum(nil))
	return kept, nil
}

func (s *spool) Write(data []byte) (int, error) {
	s.size += int64(len(data))
	switch used := s.spooler.used.Add(int64(len(data))); {
	case s.size > s.spooler.each:
		return 0, tooLarge()
	case used > s.spooler.all:
		return 0, refusal{policy.Denying(policy.RateLimited, "the requests that wait for approval already hold 4 GiB", "decide on some of them")}
	case s.size <= maxInMemory:
		s.memory = append(s.memory, data...)
		return len(data), nil
	case s.file == nil:
		if err := s.spill(); err != nil {
			return 0, err
		}
	}
	return s.file.Write(data)
}

func (s *spool) spill() (err error) {
	if s.spooler.dir == "" {
		return errors.New("this run has no folder for a body over 1 MiB")
	}
	if s.file, err = os.CreateTemp(s.spooler.dir, "spool"); err != nil {
		return err
	}
	if err = os.Remove(s.file.Name()); err == nil {
		_, err = s.file.Write(s.memory)
	}
	s.memory = nil
	return err
}

func (s *spool) reader() io.Reader {
	if s.file != nil {
		return io.NewSectionReader(s.file, 0, s.size)
	}
	return bytes.NewReader(s.memory)
}

func (s *spool) close() {
	if s == nil {
		return
	}
	s.spooler.used.Add(-s.size)
	if s.file != nil {
		_ = s.file.Close()
	}
}
