package egress

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"strconv"
)

// Roots are certificates for a sandbox to trust, in DER.
type Roots [][]byte

// ParseRoots takes the certificates from PEM texts, and nothing else that they hold.
func ParseRoots(texts ...[]byte) (roots Roots) {
	for _, text := range texts {
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				roots = append(roots, block.Bytes)
			}
		}
	}
	return roots
}

// PEM is the form that OpenSSL and nearly everything else reads.
func (roots Roots) PEM() (text []byte) {
	for _, der := range roots {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

// JKS is the form of Java's cacerts, under its customary password.
func (roots Roots) JKS() []byte {
	const magic, version, trustedEntry = 0xfeedfeed, 2, 2
	order := binary.BigEndian
	text := func(out []byte, s string) []byte { return append(order.AppendUint16(out, uint16(len(s))), s...) }
	out := order.AppendUint32(order.AppendUint32(order.AppendUint32(nil, magic), version), uint32(len(roots)))
	for i, der := range roots {
		out = text(order.AppendUint32(out, trustedEntry), "root-"+strconv.Itoa(i))
		out = text(order.AppendUint64(out, 0), "X.509")
		out = append(order.AppendUint32(out, uint32(len(der))), der...)
	}
	sum := sha1.New()
	for _, c := range "changeit" {
		sum.Write([]byte{0, byte(c)})
	}
	sum.Write([]byte("Mighty Aphrodite")) // the format's fixed salt
	sum.Write(out)
	return sum.Sum(out)
}
