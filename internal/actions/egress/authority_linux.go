package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/pem"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// maxLeaves bounds the certificates that a wildcard rule can make the proxy keep.
const maxLeaves = 1024

// An Authority vouches for inspected hosts to one sandbox. Its keys are never
// written anywhere, and end with the run.
type Authority struct {
	certificate  *x509.Certificate
	key, leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[contract.Host]*tls.Certificate
}

// NewAuthority makes an authority for a run.
func NewAuthority(run string) (*Authority, error) {
	a := &Authority{leaves: map[contract.Host]*tls.Certificate{}}
	var err error
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	if a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	template := validFor("Cordon run " + run)
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign|x509.KeyUsageCRLSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, &a.key.PublicKey, a.key)
	if err == nil {
		a.certificate, err = x509.ParseCertificate(der)
	}
	return a, err
}

func validFor(name string) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: now.AddDate(0, 0, -1), NotAfter: now.AddDate(1, 0, 0),
	}
}

// PEM returns the certificate that the sandbox must trust.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

func (a *Authority) leaf(host contract.Host) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[host]; leaf != nil {
		return leaf, nil
	}
	template := validFor("Inspected by Cordon")
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if host.IsLocalhost() {
		template.DNSNames, template.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	} else if addr, literal := host.Addr(); literal {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		template.DNSNames = []string{host.Name()}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, &a.leafKey.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) == maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	return a.leaves[host], nil
}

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
