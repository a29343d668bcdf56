package invoke

import (
	"crypto/x509"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// A Remote is what a command's flags say about a cordon serve that it calls.
type Remote struct {
	flag                       string // that has the address
	address, tokenFile, caFile string
	insecure                   bool
}

// Flags adds them. The address comes with the flag named, and whose says what kind of token is needed.
func (r *Remote) Flags(command *cobra.Command, flag, whose string) {
	r.flag = flag
	flags := command.Flags()
	flags.StringVar(&r.address, flag, "", "the `URL` of a cordon serve")
	flags.StringVar(&r.tokenFile, "token-file", "", "the `FILE` with "+whose+" token")
	flags.StringVar(&r.caFile, "ca-file", "", "trust the certificates in `FILE`, in place of the system's")
	flags.BoolVar(&r.insecure, "insecure-http", false, "allow plain HTTP off loopback, where the token can be read in transit")
}

// Open returns all that a request needs. Without --token-file, the token comes from the variable.
func (r *Remote) Open(variable string, timeout time.Duration) (address *url.URL, token string, client *http.Client, err error) {
	if address, err = notify.ParseOutbound(r.address, r.insecure); err != nil {
		return nil, "", nil, &statedir.InputError{Msg: "--" + r.flag + ": " + err.Error()}
	} else if token, err = ReadCredential("token-file", r.tokenFile, variable); err != nil {
		return nil, "", nil, err
	}
	var roots *x509.CertPool
	if r.caFile != "" {
		text, err := ReadSaved("ca-file", r.caFile, 4<<20)
		roots = x509.NewCertPool()
		if err != nil {
			return nil, "", nil, err
		} else if !roots.AppendCertsFromPEM(text) {
			return nil, "", nil, &statedir.InputError{Msg: "--ca-file " + r.caFile + " holds no PEM certificate"}
		}
	}
	return address, token, notify.OutboundClient(roots, timeout), nil
}
