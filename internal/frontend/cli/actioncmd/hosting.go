package actioncmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/e2b"
	"github.com/cordon-run/cordon/internal/frontend/peer"
	"github.com/cordon-run/cordon/internal/runs/disks"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// hosting is what serve is told about sandboxes that outlast it.
type hosting struct {
	peer, domain string
	templates    []string
	private      bool
}

func (h *hosting) flags(command *cobra.Command, o *fleet.Options) {
	flags := command.Flags()
	flags.StringArrayVar(&h.templates, "template", nil, "offer sandboxes under another contract too, as `NAME=FILE`")
	flags.Var(&o.Quotas, "quota", "bound each tenant's sandboxes, or one's, as `[TENANT:]sandboxes=N,memory=SIZE,cpu=TIME,stored=N`")
	flags.StringVar(&h.domain, "sandbox-domain", "", "serve a sandbox's ports at PORT-ID.`DOMAIN` (default: localhost and the port of --listen)")
	flags.StringVar(&h.peer, "peer", "", "the `ADDR` at which other gateways reach this one (default: a free port at the address of --listen)")
	flags.BoolVar(&h.private, "private", false, "share no sandbox with other gateways, and end them all with this one")
	command.MarkFlagsMutuallyExclusive("private", "peer")
	flags.DurationVar(&o.CheckpointEvery, "checkpoint-every", fleet.DefaultCheckpointEvery, "how often a running sandbox's files are saved to $"+disks.BucketVariable)
}

func (h *hosting) templateFiles() (map[string]string, error) {
	files := map[string]string{}
	for _, text := range h.templates {
		name, file, _ := strings.Cut(text, "=")
		if name == "" || file == "" || name == fleet.BaseTemplate || files[name] != "" {
			return nil, &statedir.InputError{Msg: fmt.Sprintf("--template %.200q must be NAME=FILE, with a name of its own; %s is the served contract", text, fleet.BaseTemplate)}
		}
		files[name] = file
	}
	return files, nil
}

// openBucket returns nil if none is named.
func openBucket(ctx context.Context) (*disks.Bucket, error) {
	bucket, err := disks.OpenBucket(os.Getenv)
	if bucket != nil {
		err = bucket.Check(ctx)
	}
	if err != nil {
		return nil, &statedir.InputError{Msg: "the bucket cannot be used: " + err.Error()}
	}
	return bucket, nil
}

// listenForPeers returns a listener, and the address by which others find it.
func (h *hosting) listenForPeers(main net.Addr, shared bool) (net.Listener, string, error) {
	host, _, _ := net.SplitHostPort(main.String())
	if !shared { // every gateway of an embedded store is on this machine
		host = "127.0.0.1"
	}
	l, err := net.Listen("tcp", cmp.Or(h.peer, net.JoinHostPort(host, "0")))
	if err != nil {
		return nil, "", &statedir.InputError{Msg: "--peer: " + err.Error(), Hint: "give HOST:PORT, with an address of this machine"}
	}
	at := l.Addr().(*net.TCPAddr)
	if !at.IP.IsUnspecified() {
		return l, at.String(), nil
	}
	name, err := os.Hostname()
	return l, net.JoinHostPort(name, fmt.Sprint(at.Port)), err
}

// start gives s its sandboxes, which the caller closes.
func (h *hosting) start(ctx context.Context, v *service.Service, s *serving, main net.Addr) (err error) {
	_, port, _ := net.SplitHostPort(main.String())
	domain := cmp.Or(h.domain, "localhost:"+port)
	if u, err := url.Parse("//" + domain); err != nil || u.Host != domain || strings.Contains(domain, "*") || net.ParseIP(u.Hostname()) != nil {
		return &statedir.InputError{Msg: "--sandbox-domain must be a name, with a port if need be, such as sandboxes.example.com"}
	} else if s.boxes.CheckpointEvery < 100*time.Millisecond {
		return &statedir.InputError{Msg: "--checkpoint-every must be at least 100ms"}
	}
	files, err := h.templateFiles()
	if err != nil {
		return err
	} else if err := v.LoadTemplates(files); err != nil {
		return err
	} else if h.private {
		s.options.Sandboxes = fleet.Private(v, s.boxes)
	} else if err := h.share(ctx, v, s, main); err != nil {
		return err
	}
	s.options.E2B = &e2b.Service{Sandboxes: s.options.Sandboxes, Domain: domain, Key: v.Store.Derive("sandbox tokens")}
	return nil
}

// share gives s sandboxes that every gateway of this contract can reach.
func (h *hosting) share(ctx context.Context, v *service.Service, s *serving, main net.Addr) (err error) {
	if s.boxes.Bucket, err = openBucket(ctx); err != nil {
		return err
	} else if s.options.Peers, err = peer.NewLink(v.Store.Derive("gateways")); err != nil {
		return err
	}
	l, address, err := h.listenForPeers(main, v.Store.Shared())
	if err != nil {
		return err
	} else if s.options.Sandboxes, err = fleet.Shared(v, s.boxes, address); err != nil {
		return errors.Join(err, l.Close())
	}
	s.options.PeerListener = s.options.Peers.Listen(l)
	return nil
}
