package recordcmd

import (
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/statefile"
)

func KeyCommand(a *invoke.Invocation) *cobra.Command {
	ofHost := func(use, short string, act func(*store.Store) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
			if _, err := a.Open(); err != nil {
				return err
			}
			return act(a.State.Store)
		}}
	}
	return invoke.Group("key", "Show, make and rotate signing keys",
		ofHost("public", "Print the host's Ed25519 public key, as PEM", printHostKey),
		ofHost("trust", "Print a trust file with the host's current and retired keys, and the reviewers'", func(s *store.Store) error { return printHostTrust(a, s) }),
		ofHost("rotate", "Replace the host's key, and print the new public key", func(s *store.Store) error {
			if err := s.Rotate(); err != nil {
				return err
			}
			invoke.Say("the old key is retired; proofs made with it verify against the output of: cordon key trust")
			return printHostKey(s)
		}),
		&cobra.Command{
			Use: "generate FILE", Short: "Write a new private key to FILE, and print its public key as PEM", Args: cobra.ExactArgs(1),
			RunE: func(_ *cobra.Command, args []string) error { return generateKeyFile(args[0]) },
		})
}

func printHostKey(s *store.Store) error {
	_, err := os.Stdout.Write(proof.MarshalPublicKey(s.PublicKey()))
	return err
}

func printHostTrust(a *invoke.Invocation, s *store.Store) error {
	text := "# ROLE NAME KEY, where ROLE is host, organisation, verifier, bundle, reviewer or observer\n"
	for i, key := range s.PublicKeys() {
		name := "current"
		if i > 0 {
			name = "retired"
		}
		text += proof.TrustedKey{Role: proof.RoleHost, Name: name, Key: key}.String() + "\n"
	}
	reviewers, err := trustReviewers(s)
	if err != nil {
		return err
	}
	local, err := trustLines(s, store.Account{Name: a.State.Operator().By, Local: true}, "")
	if local != "" {
		reviewers += "# To accept the local user's verdicts from the console, add:\n# " + strings.ReplaceAll(strings.TrimSuffix(local, "\n"), "\n", "\n# ") + "\n"
	}
	if err == nil {
		_, err = os.Stdout.WriteString(text + reviewers)
	}
	return err
}

// trustReviewers leaves the local key as a comment, since an agent may have been able to use it.
func trustReviewers(s *store.Store) (text string, err error) {
	all, err := store.Reviewers.List(s)
	if err != nil || len(all) == 0 {
		return "", err
	}
	for _, r := range all {
		lines, err := trustLines(s, r.Account(), r.Key)
		if err != nil {
			return "", err
		}
		text += lines
	}
	local, err := s.ReviewerKey()
	if err != nil {
		return "", err
	}
	return text + "# To accept verdicts by the local key too, add this with the user's name:\n# " +
		proof.TrustedKey{Role: proof.RoleReviewer, Name: "USER", Key: local.Public().(ed25519.PublicKey)}.String() + "\n", nil
}

func generateKeyFile(path string) error {
	seed, err := statefile.GenerateKey(path)
	if errors.Is(err, fs.ErrExist) {
		return &statedir.InputError{Msg: path + " exists, and a key is never overwritten"}
	} else if err != nil {
		return &statedir.InputError{Msg: "write " + path + ": " + err.Error()}
	}
	_, err = os.Stdout.Write(proof.MarshalPublicKey(seed.Key().Public().(ed25519.PublicKey)))
	return err
}

// trustLines accepts the server's word only for a reviewer who has relied on it.
func trustLines(s *store.Store, who store.Account, key string) (text string, err error) {
	signs, _, err := store.Signers.Read(s, who.ID())
	line := func(key string) string { return proof.RoleReviewer + " " + who.Name + " " + key + "\n" }
	if key != "" {
		text = line(key)
	}
	for _, p := range signs.Passkeys {
		text += line(p.Key + " # a passkey")
	}
	if signs.Attested {
		text += line(proof.TrustAttested + " # delete this line to refuse verdicts that only the server attests")
	}
	return text, err
}
