//go:build unix

package signer

import (
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

func run(t *testing.T, argv ...string) {
	t.Helper()
	if _, err := exec.LookPath(argv[0]); err != nil {
		t.Skipf("needs %s", argv[0])
	} else if _, err := user.LookupId(strconv.Itoa(os.Getuid())); err != nil && argv[0] == "ssh-keygen" { // it insists on an account
		argv = append([]string{"unshare", "--map-root-user"}, argv...)
	}
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, out)
	}
}

// keygen also keeps the test away from the user's own agent.
func keygen(t *testing.T, kind, passphrase string) (path string) {
	t.Setenv("SSH_AUTH_SOCK", "")
	path = filepath.Join(t.TempDir(), "key")
	run(t, "ssh-keygen", "-q", "-a", "1", "-t", kind, "-N", passphrase, "-f", path)
	return path
}

func read(t *testing.T, path string) []byte {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func startAgent(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	agent := exec.CommandContext(t.Context(), "ssh-agent", "-D", "-a", socket)
	if err := agent.Start(); err != nil {
		t.Skipf("needs ssh-agent: %v", err)
	}
	t.Cleanup(func() { _ = agent.Wait() })
	t.Setenv("SSH_AUTH_SOCK", socket)
	for end := time.Now().Add(10 * time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if exec.Command("ssh-add", "-D").Run() == nil {
			return
		}
	}
	t.Fatal("ssh-agent did not start")
}

func signs(t *testing.T, text, publicText []byte, passphrase func() ([]byte, error)) {
	t.Helper()
	key, err := Parse(text, passphrase)
	public, errPublic := ParsePublic(publicText)
	if err != nil || errPublic != nil {
		t.Fatal(err, errPublic)
	}
	if signature, err := key.Sign(nil, []byte("m"), crypto.Hash(0)); err != nil || !ed25519.Verify(public, []byte("m"), signature) {
		t.Fatalf("no valid signature: %v", err)
	}
}

func refuses(t *testing.T, text []byte, passphrase func() ([]byte, error), want string) {
	t.Helper()
	if _, err := Parse(text, passphrase); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want %q, got: %v", want, err)
	}
}

func typed(text string) func() ([]byte, error) {
	return func() ([]byte, error) { return []byte(text), nil }
}

func TestFiles(t *testing.T) {
	path := keygen(t, "ed25519", "")
	windows := func(text []byte) []byte { return []byte("\uFEFF" + strings.ReplaceAll(string(text), "\n", "\r\n")) }
	signs(t, read(t, path), read(t, path+".pub"), nil)
	signs(t, windows(read(t, path)), windows(read(t, path+".pub")), nil)

	seed := proof.Seed{1}
	public := seed.Key().Public().(ed25519.PublicKey)
	signs(t, proof.MarshalPrivateKey(seed), windows(proof.MarshalPublicKey(public)), nil)
	signs(t, windows(proof.MarshalPrivateKey(seed)), windows([]byte(proof.EncodeKey(public)+"\n")), nil)

	refuses(t, read(t, path+".pub"), nil, "SSH_AUTH_SOCK is not set")
	refuses(t, append(read(t, path+".pub"), read(t, path+".pub")...), nil, "more than one")
	refuses(t, read(t, path)[:200], nil, "damaged")
	refuses(t, nil, nil, "not an OpenSSH or PEM key")
	if _, err := ParsePublic(read(t, path)); err == nil || !strings.Contains(err.Error(), "private key") {
		t.Errorf("a private key passed for a public one: %v", err)
	}
}

func TestPassphrase(t *testing.T) {
	path := keygen(t, "ed25519", "open sesame")
	signs(t, read(t, path), read(t, path+".pub"), typed("open sesame"))
	refuses(t, read(t, path), typed("open barley"), "passphrase is wrong")
	refuses(t, read(t, path), nil, "no terminal")
}

func TestAgent(t *testing.T) {
	path := keygen(t, "ed25519", "")
	startAgent(t)
	refuses(t, read(t, path+".pub"), nil, "does not hold")
	run(t, "ssh-add", path)
	signs(t, read(t, path+".pub"), read(t, path+".pub"), nil)
	run(t, "ssh-keygen", "-p", "-a", "1", "-N", "open sesame", "-f", path)
	signs(t, read(t, path), read(t, path+".pub"), nil)
}

func TestOtherKinds(t *testing.T) {
	for kind, name := range map[string]string{"rsa": "an RSA key", "ecdsa": "an ECDSA key"} {
		path := keygen(t, kind, "")
		refuses(t, read(t, path), nil, name)
		refuses(t, read(t, path+".pub"), nil, name)
	}
	refuses(t, read(t, keygen(t, "ecdsa", "open sesame")), nil, "an ECDSA key")
	wire := ssh.Marshal(struct{ Kind, Key, Application string }{ssh.KeyAlgoSKED25519, strings.Repeat("k", 32), "ssh:"})
	refuses(t, []byte(ssh.KeyAlgoSKED25519+" "+base64.StdEncoding.EncodeToString(wire)), nil, "hardware")
}
