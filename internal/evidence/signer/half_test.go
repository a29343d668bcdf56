package signer

import "testing"

func TestPublicHalfTakesOnlyPrivateKeys(t *testing.T) {
	for _, passphrase := range []string{"", "made-up"} {
		path := keygen(t, "ed25519", passphrase)
		want, err := ParsePublic(read(t, path+".pub"))
		if got := PublicHalf(read(t, path)); err != nil || !want.Equal(got) {
			t.Errorf("with the passphrase %q: got %x, want %x (%v)", passphrase, got, want, err)
		}
		if PublicHalf(read(t, path+".pub")) != nil || PublicHalf(read(t, keygen(t, "ecdsa", passphrase))) != nil {
			t.Error("a public key, or one of another kind, was taken for the private key")
		}
	}
}
