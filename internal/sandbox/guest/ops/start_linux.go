package ops

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Environ returns the guest's variables, with each layer over those before it.
func Environ(layers ...map[string]string) ([]string, error) {
	over := map[string]string{}
	for _, layer := range layers {
		maps.Copy(over, layer)
	}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, replaced := over[name]
		return replaced
	})
	for _, name := range slices.Sorted(maps.Keys(over)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(over[name], 0) {
			return nil, Fail(Invalid, "the variable %.64q has an empty name, = in its name, or a NUL", name)
		}
		env = append(env, name+"="+over[name])
	}
	return env, nil
}

func (s *Server) start(c *call) error {
	if len(c.Argv) == 0 || c.Argv[0] == "" {
		return Fail(Invalid, "there is no command")
	}
	dir := s.places.real(c.Dir)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return Fail(Invalid, "cwd '%s' does not exist, or is not a folder", dir)
	}
	p := &process{Process: Process{Argv: c.Argv, Env: c.Env, Dir: c.Dir, Tag: c.Tag}, readers: []*call{c}, ended: make(chan struct{})}
	if err := s.processes.add(p, func() error { return s.spawn(p, c.Op, dir) }); err != nil {
		return err
	}
	_ = c.send(Event{PID: p.PID}) // it runs on without a reader
	go p.supervise(c.Timeout, &s.processes)
	return p.follow(c)
}

func (s *Server) spawn(p *process, o Op, dir string) error {
	theirs, err := p.connect(o)
	defer closeAll(theirs...)
	if err == nil {
		p.PID, err = s.exec(o, dir, theirs)
	}
	if err != nil {
		closeAll(p.input)
		closeAll(slices.Collect(maps.Values(p.outputs))...)
	}
	return err
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// connect makes the process's terminal or pipes, and returns its ends of them.
func (p *process) connect(o Op) ([]*os.File, error) {
	if o.Terminal != nil {
		master, slave, err := openTerminal(*o.Terminal)
		p.input, p.outputs = master, map[Kind]*os.File{Terminal: master}
		return []*os.File{slave, slave, slave}, err
	}
	theirs, errs := make([]*os.File, 3), make([]error, 3)
	if o.Stdin {
		theirs[0], p.input, errs[0] = os.Pipe()
	} else {
		theirs[0], errs[0] = os.Open(os.DevNull)
	}
	p.outputs = map[Kind]*os.File{}
	p.outputs[Stdout], theirs[1], errs[1] = os.Pipe()
	p.outputs[Stderr], theirs[2], errs[2] = os.Pipe()
	return theirs, cmp.Or(errs...)
}

func (s *Server) exec(o Op, dir string, files []*os.File) (pid int, err error) {
	argv, variables := translateArgv(o.Argv, s.places.toReal), map[string]string{"PWD": dir}
	for _, word := range argv {
		if len(word)+len(runLogin+"; ") >= MaxArgument {
			return 0, Fail(Invalid, "the command is over the limit of %d KiB; write it to a file", MaxArgument>>10)
		} else if strings.ContainsRune(word, 0) {
			return 0, Fail(Invalid, "a command cannot hold a NUL")
		}
	}
	for name, value := range o.Env {
		variables[name] = translateList(value, s.places.toReal)
	}
	attributes := &syscall.ProcAttr{Dir: dir, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: o.Terminal != nil}}
	for _, file := range files {
		attributes.Files = append(attributes.Files, file.Fd())
	}
	ways := attempts(argv)
	for _, way := range ways {
		if attributes.Env, err = Environ(variables, way.env); err != nil {
			return 0, err
		}
		pid, err = syscall.ForkExec(lookPath(way.argv[0], cmp.Or(variables["PATH"], os.Getenv("PATH"))), way.argv, attributes)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			break
		}
	}
	switch {
	case err == nil:
		return pid, nil
	case errors.Is(err, fs.ErrPermission) && len(ways) > 1:
		return 0, Fail(Denied, NoShell)
	case errors.Is(err, fs.ErrNotExist): // NotFound would say that there is no such process
		return 0, Fail(Invalid, "there is no program %.200s", argv[0])
	}
	return 0, fmt.Errorf("start %.200s: %w", argv[0], err)
}

// lookPath returns "" for a name that is in none of the folders.
func lookPath(name, folders string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for folder := range strings.SplitSeq(folders, ":") {
		if info, err := os.Stat(path.Join(folder, name)); path.IsAbs(folder) && err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return path.Join(folder, name)
		}
	}
	return ""
}

func openTerminal(size Size) (master, slave *os.File, err error) {
	if master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0); err != nil {
		return nil, nil, err
	}
	var number uint32
	err = control(master, func(fd int) (err error) {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		return cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	})
	if err = cmp.Or(err, resize(master, size)); err == nil {
		slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	return master, slave, err
}

func resize(master *os.File, size Size) error {
	return control(master, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: cmp.Or(size.Cols, 80), Row: cmp.Or(size.Rows, 24)})
	})
}

// control uses a file's descriptor, without making it block as Fd does.
func control(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return cmp.Or(closed, err)
}
