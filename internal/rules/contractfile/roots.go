package contractfile

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/textenc"
)

func (f *file) addCAFile(s string) error {
	p, err := f.resolve(s)
	if err != nil || slices.Contains(f.Network.CAFiles, p.abs) {
		return err
	}
	if len(f.roots) >= maxFiles {
		return problem(fmt.Sprintf("network.ca_files is over the limit of %d files", maxFiles), "put several certificates in one file")
	}
	var roots string
	if err := f.embed(&roots, "roots:", s, readRoots); err != nil {
		return err
	}
	f.Network.CAPEM = append(f.Network.CAPEM, roots...)
	return f.addPath("network.ca_files", &f.Network.CAFiles, s)
}

// readRoots returns a file's certificates in one spelling, and nothing else
// of it: such a file may hold a private key too.
func readRoots(path string) ([]byte, error) {
	file, _, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxCASize+1))
	if err != nil {
		return nil, unreadable(err)
	} else if len(raw) > maxCASize {
		return nil, problem(fmt.Sprintf("it is over the size limit of %d MiB", maxCASize>>20), "keep only the roots that are needed")
	}
	text, _ := textenc.Text(raw) // what is not text holds no PEM
	var roots []byte
	for block, rest := pem.Decode([]byte(strings.ReplaceAll(text, "\uFEFF", ""))); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	if roots == nil {
		return nil, problem("it holds no PEM certificate", "convert a binary one with: openssl x509 -inform der -in FILE")
	}
	return roots, nil
}
