package standin

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// joinKeys makes one credential of the lines of each private key, which the detector gives one by one.
func joinKeys(text string, findings []credential.Finding) (found []Found) {
	for _, f := range findings {
		if last := len(found) - 1; last >= 0 && found[last].keyLines != "" && text[found[last].End:f.Start] == found[last].keyLines {
			found[last].End, found[last].Value = f.End, text[found[last].Start:f.End]
			continue
		}
		next := Found{Finding: f, Value: text[f.Start:f.End]}
		const header, longestBreak = "PRIVATE KEY-----", 80
		before := text[max(0, f.Start-len(header)-longestBreak):f.Start]
		if i := strings.LastIndex(before, header); i >= 0 && strings.Trim(before[i+len(header):], " \t\r\n\\rn") == "" {
			next.keyLines = before[i+len(header):]
		}
		found = append(found, next)
	}
	return found
}

// otherKey returns the body of a working private key of the same kind and
// size, since a program that loads a key at its start would refuse random text.
func otherKey(source *rand.ChaCha8, body, lineBreak string) (string, bool) {
	der, err := base64.StdEncoding.DecodeString(strings.ReplaceAll(body, lineBreak, ""))
	if err != nil {
		return "", false
	}
	if der, err = otherDER(source, der); err != nil {
		return "", false
	}
	const lineLength = 64
	var lines []string
	for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, der), lineLength) {
		lines = append(lines, string(line))
	}
	return strings.Join(lines, lineBreak), true
}

func otherDER(source *rand.ChaCha8, der []byte) ([]byte, error) {
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return x509.MarshalPKCS1PrivateKey(otherRSA(source, key)), nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return x509.MarshalECPrivateKey(otherECDSA(source, key))
	}
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		return nil, err
	}
	switch like := key.(type) {
	case *rsa.PrivateKey:
		return x509.MarshalPKCS8PrivateKey(otherRSA(source, like))
	case *ecdsa.PrivateKey:
		return x509.MarshalPKCS8PrivateKey(otherECDSA(source, like))
	case ed25519.PrivateKey:
		return x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(randomBytes(source, ed25519.SeedSize)))
	}
	return nil, x509.ErrUnsupportedAlgorithm
}

func randomBytes(source *rand.ChaCha8, size int) []byte {
	b := make([]byte, size)
	_, _ = source.Read(b) // it never fails
	return b
}

func otherECDSA(source *rand.ChaCha8, like *ecdsa.PrivateKey) *ecdsa.PrivateKey {
	for {
		scalar := randomBytes(source, (like.Params().BitSize+7)/8)
		scalar[0] = 0 // which keeps it below the curve's order
		if key, err := ecdsa.ParseRawPrivateKey(like.Curve, scalar); err == nil {
			return key
		}
	}
}

// otherRSA finds its own primes, because rsa.GenerateKey never gives the same key twice. The key guards nothing.
func otherRSA(source *rand.ChaCha8, like *rsa.PrivateKey) *rsa.PrivateKey {
	const exponent, leastBytes, mostBytes = 65537, 128, 512
	one, size := big.NewInt(1), min(max(like.Size(), leastBytes), mostBytes)/2
	prime := func() *big.Int {
		for {
			b := randomBytes(source, size)
			b[0], b[size-1] = b[0]|0xc0, b[size-1]|1
			if p := new(big.Int).SetBytes(b); p.ProbablyPrime(0) {
				return p
			}
		}
	}
	for {
		p, q := prime(), prime()
		totient := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
		if d := new(big.Int).ModInverse(big.NewInt(exponent), totient); d != nil {
			key := &rsa.PrivateKey{PublicKey: rsa.PublicKey{N: new(big.Int).Mul(p, q), E: exponent}, D: d, Primes: []*big.Int{p, q}}
			key.Precompute()
			return key
		}
	}
}
