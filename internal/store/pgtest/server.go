// Package pgtest starts a real PostgreSQL server for tests and benchmarks.
//
// The server listens on loopback alone, keeps its files in a temporary folder,
// and takes a made-up password. It is never the machine's own cluster.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// ErrAbsent reports that PostgreSQL is not installed.
var ErrAbsent = errors.New("needs postgres")

// A Server is one cluster. Its methods that start and stop it must not overlap.
type Server struct {
	Port     int
	Password string

	bin, dir string
	settings []string
	process  *os.Process
	ended    chan struct{}
}

// Launch makes a cluster and starts it. Each setting is NAME=VALUE.
func Launch(settings ...string) (*Server, error) {
	program, err := exec.LookPath("postgres")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); len(debian) > 0 {
		program = debian[len(debian)-1]
	} else if err != nil {
		return nil, ErrAbsent
	}
	s := &Server{Password: "made-up-" + rand.Text(), bin: filepath.Dir(program), settings: settings}
	if s.dir, err = os.MkdirTemp("", "cordon-pg-"); err != nil {
		return nil, err
	}
	if err = s.create(); err == nil {
		err = s.Start()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) create() (err error) {
	if s.Port, err = freePort(); err != nil {
		return err
	}
	password := filepath.Join(s.dir, "password")
	if err := errors.Join(os.WriteFile(password, []byte(s.Password), 0o600), handOver(s.dir, password)); err != nil {
		return err
	}
	out, err := s.command("initdb", "-D", "data", "-U", "cordon", "--pwfile", password, "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}

// freePort keeps below the range that the kernel hands out, so that nothing takes the port during a restart.
func freePort() (port int, err error) {
	for range 100 {
		var pick [2]byte
		rand.Read(pick[:])
		port = 12000 + int(pick[0])*64 + int(pick[1])%64
		var l net.Listener
		if l, err = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			return port, l.Close()
		}
	}
	return 0, err
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, name), args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, []string{"HOME=" + s.dir, "PATH=/usr/bin:/bin"}, unprivileged()
	return cmd
}

// Start starts a server that was stopped, and waits until it answers.
func (s *Server) Start() error {
	cmd := s.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(s.Port), "-k", "", "-c", "dynamic_shared_memory_type=mmap")
	for _, setting := range s.settings {
		cmd.Args = append(cmd.Args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	started, ended := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // the server ends with the thread that started it
		defer close(ended)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.ended = cmd.Process, ended
	for deadline := time.Now().Add(time.Minute); ; {
		if err = Exec(s.URL(), "SELECT 1"); err == nil {
			return nil
		}
		select {
		case <-ended:
		case <-time.After(20 * time.Millisecond):
			if time.Now().Before(deadline) {
				continue
			}
		}
		said, _ := os.ReadFile(log.Name())
		return fmt.Errorf("postgres did not start: %w\n%s", err, said)
	}
}

// Stop shuts the server down in order.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

// Crash ends the server at once, so that its next start must recover.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

func (s *Server) end(by os.Signal) {
	if s.process != nil {
		_ = s.process.Signal(by)
		<-s.ended
		s.process = nil
	}
}

// Close ends the server and removes its files.
func (s *Server) Close() {
	s.Crash()
	_ = os.RemoveAll(s.dir)
}

// Program returns the path of one of PostgreSQL's programs, such as pg_dump.
func (s *Server) Program(name string) string { return filepath.Join(s.bin, name) }

// URL names a database that is empty at first, as CORDON_STORE takes it.
func (s *Server) URL() string {
	return fmt.Sprintf("postgres://cordon:%s@127.0.0.1:%d/postgres?sslmode=disable", s.Password, s.Port)
}

// Schema returns the URL of a further store on the server at url, and makes its schema if that is missing.
func Schema(url, name string) (string, error) {
	return url + "&search_path=" + name, Exec(url, "SELECT pg_advisory_xact_lock(1); CREATE SCHEMA IF NOT EXISTS "+name)
}

// Exec runs statements on a connection of their own.
func Exec(url, statements string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statements).ReadAll()
	return errors.Join(err, conn.Close(ctx))
}
