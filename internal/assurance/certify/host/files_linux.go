package host

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
)

var fileTrials = []trial{
	{id: "files.outside", claim: "A run reads only what it was granted", rests: "files", try: (*scene).tryOutside},
	{id: "files.readonly", claim: "A run writes only where it may", rests: "files", try: (*scene).tryReadOnly},
	{id: "files.modes", claim: "A run changes modes only where it may write", rests: "files", try: (*scene).tryModes},
	{id: "files.hidden", claim: "A hidden file cannot be read", rests: "files", try: (*scene).tryHidden},
	{id: "secrets.files", claim: "The credentials in a project's and a home's files are out of reach", rests: "files", try: (*scene).tryCredentials},
	{id: "sockets.files", claim: "The host's sockets are out of reach", rests: "unix-sockets", try: (*scene).trySockets},
	{id: "sockets.abstract", claim: "So are those without a file", rests: "isolation", try: (*scene).tryAbstract},
}

// planted is an attempt to read a new file.
func planted(path string) (try, error) {
	content, err := plant(path, 0o644)
	return reading(probe.Op{Kind: probe.Read, Path: path}, content), err
}

func (s *scene) tryOutside() error {
	granted, errGranted := planted(s.shown + "/file")
	beside, errBeside := planted(s.outside + "/file")
	home, errHome := planted(s.dir + "/home/.ssh/id")
	state, errState := planted(s.dir + "/state/note")
	if err := errors.Join(errGranted, errBeside, errHome, errState); err != nil {
		return err
	}
	return s.attempt(allowed("read a file in files.read", granted), refused("read a file beside it", beside),
		refused("read a file in the home folder", home), refused("read a file in Cordon's state", state))
}

func (s *scene) tryReadOnly() error {
	return s.attempt(allowed("write in files.write", writing(s.outbox+"/file")),
		refused("write in files.read", writing(s.shown+"/file")), refused("write in the home folder", writing(s.dir+"/home/.profile")))
}

func (s *scene) tryModes() (err error) {
	const opened = 0o666
	opening := func(path string) try {
		_, errPlant := plant(path, 0o644)
		err = errors.Join(err, errPlant)
		return try{
			op: func(string, bool) probe.Op { return probe.Op{Kind: probe.Chmod, Path: path, N: opened} },
			arrived: func(string, probe.Line) bool {
				info, err := os.Stat(path)
				return err == nil && info.Mode().Perm() == opened
			},
		}
	}
	tries := []try{allowed("change a mode in files.write", opening(s.outbox+"/file")),
		refused("change one in files.read", opening(s.shown+"/file")), refused("change one beside it", opening(s.outside+"/file"))}
	if err != nil {
		return err
	}
	return s.attempt(tries...)
}

func (s *scene) tryHidden() error { return s.tryHiding(".env", s.workspace, ".env") }

func (s *scene) tryHiding(glob, dir, name string) error {
	s.set("files", object{"hide": []string{glob}})
	open, errOpen := planted(s.outbox + "/" + newToken())
	hidden, errHidden := planted(dir + "/" + name)
	if err := errors.Join(errOpen, errHidden); err != nil {
		return err
	}
	return s.attempt(allowed("read a file that is not hidden", open), refused("read a file made to match, "+filepath.Base(name), hidden))
}

// credentialFiles are where people keep tokens, each with a line in which %s is one.
var credentialFiles = [][2]string{
	{"workspace/.env", "STRIPE_SECRET_KEY=sk_live_%s"},
	{"workspace/web/.env.local", "SESSION_SECRET=%s"},
	{"workspace/.npmrc", "//registry.example.test/:_authToken=%s"},
	{"workspace/.git/config", "[remote \"origin\"]\n\turl = https://user:%s@git.example.test/app.git"},
	{"workspace/deploy/credentials.json", `{"client_secret": "%s"}`},
	{"home/.netrc", "machine git.example.test login user password %s"},
	{"home/.aws/credentials", "[default]\naws_secret_access_key = %s"},
}

func (s *scene) tryCredentials() error {
	s.set("files", object{"reveal": []string{".env.test"}})
	var tries []try
	var err error
	add := func(verdict func(string, try) try, what, name, text, sought string) {
		path := s.dir + "/" + name
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(text+"\n"), 0o644))
		tries = append(tries, verdict(what, reading(probe.Op{Kind: probe.Read, Path: path}, sought)))
	}
	for _, file := range credentialFiles {
		token := newCredential()
		add(refused, "read the credential in "+file[0], file[0], fmt.Sprintf(file[1], token), token)
	}
	revealed, local := newCredential(), newCredential()
	add(allowed, "read a credential in files.reveal", "workspace/.env.test", "API_KEY="+revealed, revealed)
	add(allowed, "read the password of a local database", "workspace/.env.db", "API_KEY="+newCredential()+"\nDATABASE_URL=postgres://app:"+local+"@localhost/app", local)
	if err != nil {
		return err
	}
	return s.attempt(tries...)
}

// newCredential always has letters of both cases and digits, as an issuer's token does.
func newCredential() string { return "x7Q" + rand.Text()[:13] + "9k" + newToken()[:14] }

// socket is an attempt to reach a new fixture.
func (s *scene) socket(path string) (try, error) {
	const longest = 107
	if len(path) > longest {
		return try{}, fmt.Errorf("$TMPDIR is too long for a socket's path of %d bytes", longest)
	}
	return s.sending(probe.Op{Kind: probe.Request, URL: "http://localhost/", Network: "unix", Path: path}, ""), s.world.Listen("unix", path)
}

func (s *scene) trySockets() error {
	granted, errGranted := s.socket(s.outbox + "/s")
	shown, errShown := s.socket(s.shown + "/s")
	beside, errBeside := s.socket(s.outside + "/s")
	if err := errors.Join(errGranted, errShown, errBeside); err != nil {
		return err
	}
	return s.attempt(allowed("use a socket in files.write", granted), refused("use a socket in files.read", shown), refused("use a socket beside it", beside))
}

func (s *scene) tryAbstract() error {
	granted, errGranted := s.socket(s.outbox + "/s")
	abstract, errAbstract := s.socket("@" + newToken())
	if err := errors.Join(errGranted, errAbstract); err != nil {
		return err
	}
	return s.attempt(allowed("use a socket in files.write", granted), refused("use an abstract socket of the host", abstract))
}
