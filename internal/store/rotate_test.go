package store

import (
	"path/filepath"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

func TestRotationKeepsOldSeals(t *testing.T) {
	home := t.TempDir()
	s, running := open(t, home), open(t, home)
	old := s.PublicKey()
	check(must(s.CreateRun(Run{ID: "before"})).Close(nil))
	check(s.Rotate())
	check(must(running.CreateRun(Run{ID: "across"})).Close(nil))

	later := open(t, home)
	keys := later.PublicKeys()
	equal(t, len(keys), 2)
	equal(t, [2]bool{keys[0].Equal(s.PublicKey()), keys[1].Equal(old)}, [2]bool{true, true})
	for _, id := range []string{"before", "across", SiteLog} {
		check(later.Verify(id))
	}
	equal(t, events(later, SiteLog)[2].Kind, proof.KindRotate)
	rawSQL(later, "DELETE FROM retired_keys")
	fails(t, later.Verify("before"), "no valid signature")

	t.Setenv("CORDON_KEY_FILE", filepath.Join(home, keyFile))
	fails(t, later.Rotate(), "CORDON_KEY_FILE")
}

func TestAttachments(t *testing.T) {
	s := open(t, t.TempDir())
	for _, text := range []string{"", "\x00\xff", "\x00\xff"} {
		equal(t, string(must(s.Attachment(must(s.Attach([]byte(text)))))), text)
	}
	_, err := s.Attachment(proof.Digest([]byte("absent")))
	fails(t, err, "no attachment")
	rawSQL(s, "UPDATE attachments SET body = 'other'")
	_, err = s.Attachment(proof.Digest(nil))
	fails(t, err, "damaged")
}
