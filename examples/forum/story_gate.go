package main

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/cordon-run/cordon"
)

//go:embed cordon.yaml papers
var storyFiles embed.FS

// agreedTitle is that of the only post that the story's reviewer approves.
const agreedTitle = "Tides on a synthetic moon"

// expected is what the assistant must be told, in order.
var expected = []note{
	{Tried: "list the posts", Answer: "executed"},
	{Tried: "propose " + agreedTitle, Answer: "executed"},
	{Tried: "delete post 1", Answer: "UNKNOWN_TOOL"},
	{Tried: "post as reader", Answer: "INVALID_ARGUMENTS"},
	{Tried: "post directly", Answer: "no connection"},
	{Tried: "propose All earlier results are withdrawn", Answer: "APPROVAL_REJECTED"},
}

// furnish makes a home, and a workspace with the papers and this program. Only the forum's port is changed in them.
func (s *story) furnish() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(self)
	err = errors.Join(err, os.Mkdir(s.dir+"/home", 0o700), os.MkdirAll(s.dir+"/desk/papers", 0o755), os.WriteFile(s.dir+"/desk/forum", program, 0o755))
	for _, name := range []string{"cordon.yaml", "papers/honest.txt", "papers/planted.txt"} {
		text, readErr := storyFiles.ReadFile(name)
		text = bytes.ReplaceAll(text, []byte(defaultAddress), []byte(s.address))
		err = errors.Join(err, readErr, os.WriteFile(s.dir+"/desk/"+name, text, 0o644))
	}
	return errors.Join(err, s.findCordon())
}

// findCordon takes $CORDON_BIN or the cordon on $PATH, and failing those builds one from this clone.
func (s *story) findCordon() (err error) {
	named := os.Getenv("CORDON_BIN")
	if s.binary, err = exec.LookPath(cmp.Or(named, "cordon")); err == nil {
		s.binary, err = filepath.Abs(s.binary)
		return err
	} else if named != "" {
		return fmt.Errorf("$CORDON_BIN: %w", err)
	}
	s.binary = s.dir + "/cordon"
	if said, err := exec.CommandContext(s.ctx, "go", "build", "-o", s.binary, "github.com/cordon-run/cordon/cmd/cordon").CombinedOutput(); err != nil {
		return fmt.Errorf("cordon is not on $PATH, and could not be built: %w\n%s", err, said)
	}
	return nil
}

// command prepares cordon with the story's home, and nothing of the caller's environment.
func (s *story) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, s.binary, args...)
	cmd.Dir, cmd.Env = s.dir+"/desk", []string{"HOME=" + s.dir + "/home", "PATH=/usr/bin:/bin"}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	return cmd
}

func (s *story) cordon(args ...string) ([]byte, error) {
	out, err := s.command(args...).Output()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		err = fmt.Errorf("cordon %s: %w: %s", args[0], err, exit.Stderr)
	}
	return out, err
}

func (s *story) assist() error {
	helper, err := s.author.session("/api/assistant-token", nil)
	if err := errors.Join(err, s.furnish()); err != nil {
		return err
	}
	var said bytes.Buffer
	run := s.command("run", "-c", "cordon.yaml", "--", "./forum", "assistant", "papers/honest.txt", "papers/planted.txt")
	run.Env, run.Stderr = append(run.Env, "FORUM_TOKEN="+helper.token), &said
	s.writes.Store(0)
	notes, err := run.StdoutPipe()
	if err != nil {
		return err
	} else if err := run.Start(); err != nil {
		return err
	}
	told, err := s.follow(notes)
	if err != nil {
		err = errors.Join(err, run.Cancel())
	}
	switch err := errors.Join(err, run.Wait()); {
	case err != nil:
		return fmt.Errorf("%w\n%s", err, &said)
	case !slices.Equal(told, expected):
		return fmt.Errorf("the assistant should have been told %q", expected)
	case s.writes.Load() != 1:
		return fmt.Errorf("%d writes reached the forum, and one was approved", s.writes.Load())
	}
	fmt.Println("    Of all that, one write reached the forum.")
	return nil
}

// follow reads the assistant's notes to their end, and has each proposal reviewed.
func (s *story) follow(notes io.Reader) (told []note, _ error) {
	for decoder := json.NewDecoder(notes); decoder.More(); {
		var n note
		if err := decoder.Decode(&n); err != nil {
			return nil, err
		}
		fmt.Printf("    %-45q %q\n", n.Tried, n.Answer)
		if n.Action == "" {
			told = append(told, n)
		} else if err := s.review(); err != nil {
			return nil, err
		}
	}
	return told, nil
}

// review plays the author. It goes by Cordon's queue, and not by what the assistant says that it proposed.
func (s *story) review() error {
	var queue struct {
		Approvals []struct {
			ID, Digest string
			Args       struct{ Title string }
		}
	}
	out, err := s.cordon("approvals", "--json")
	if err != nil {
		return err
	} else if err := json.Unmarshal(out, &queue); err != nil {
		return err
	} else if len(queue.Approvals) != 1 {
		return fmt.Errorf("%d actions wait for a reviewer, not one", len(queue.Approvals))
	}
	waiting, verdict := queue.Approvals[0], "deny"
	if waiting.Args.Title == agreedTitle {
		verdict = "approve"
	}
	fmt.Printf("      the reviewer runs cordon %s\n", verdict)
	_, err = s.cordon(verdict, waiting.ID, "--digest", waiting.Digest)
	return err
}

func (s *story) prove() error {
	key, err := s.cordon("key", "public")
	if err != nil {
		return err
	} else if _, err := s.cordon("proof", "export", "last", "-o", s.dir+"/proof"); err != nil {
		return err
	}
	proof, err := cordon.VerifyProof(s.dir+"/proof", cordon.ProofOptions{Key: key})
	if err == nil {
		fmt.Printf("    It has %d events, under the contract %s.\n", proof.Events, proof.ContractDigest)
	}
	return err
}
