package proofs

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// pushAttempts allows for other pushes from this host, each of which outdates an anchor.
const pushAttempts = 8

// A Collector is a server that takes proofs and conformance reports.
type Collector struct {
	URL    *url.URL
	Token  string
	Client *http.Client
}

// Pushed is a collector's answer.
type Pushed struct {
	ID       string `json:"id"`
	Host     string `json:"host"`
	Tenant   string `json:"tenant"`
	Run      string `json:"run,omitempty"`
	Events   int64  `json:"events"`
	Anchored bool   `json:"anchored"`
	Replayed bool   `json:"replayed"`
}

// PushRun exports a run's proof and pushes it.
func PushRun(s *statedir.Dir, ctx context.Context, id string, disclose bool, to Collector) (Pushed, error) {
	scratch, err := os.MkdirTemp(s.Home, "push-") // not the shared temporary folder, which a contract may let a run read
	if err != nil {
		return Pushed{}, err
	}
	defer os.RemoveAll(scratch)
	dir := filepath.Join(scratch, "proof")
	if err := ExportRun(s, id, Export{Dir: dir, Disclose: disclose}); err != nil {
		return Pushed{}, err
	}
	return Push(s, ctx, os.DirFS(dir), to)
}

// Push sends a proof that this host has exported, anchored in its site log.
func Push(s *statedir.Dir, ctx context.Context, folder fs.FS, to Collector) (done Pushed, err error) {
	// First, so that nothing but a proof is ever sent.
	if _, err := proofdir.Verify(folder, proofdir.Options{Key: s.Store.PublicKey()}); err != nil {
		return done, &statedir.StateError{Msg: "the proof does not verify with this host's key: " + err.Error(), Hint: "push it from the host that made it; after a key rotation, export it again"}
	}
	for attempt := 1; ; attempt++ {
		done, err = pushOnce(s, ctx, folder, to)
		refused, _ := errors.AsType[*gate.Refusal](err)
		if refused == nil || attempt == pushAttempts || refused.Decision.Code != policy.Unavailable && refused.Decision.Code != policy.RateLimited {
			return done, err
		}
		if !wait.For(ctx, rand.N(time.Duration(attempt)*250*time.Millisecond)) {
			return done, err
		}
	}
}

func pushOnce(s *statedir.Dir, ctx context.Context, folder fs.FS, to Collector) (done Pushed, err error) {
	var known struct {
		Size      int64
		Ephemeral bool
	}
	if err := to.call(ctx, http.MethodGet, "v1/hosts/"+hex.EncodeToString(s.Store.PublicKey()), "", nil, &known); err != nil {
		return done, err
	}
	anchor := proofdir.Anchor{Key: proof.EncodeKey(s.Store.PublicKey())}
	if !known.Ephemeral {
		if anchor, err = makeAnchor(s, folder, known.Size); errors.Is(err, proofdir.ErrForeign) {
			return done, &statedir.StateError{Msg: err.Error(), Hint: "push it from the state folder in which it was made"}
		} else if err != nil {
			return done, fmt.Errorf("the site log: %w", err)
		}
	}
	packed, err := proofdir.Pack(folder, anchor)
	if err != nil {
		return done, &statedir.InputError{Msg: err.Error(), Hint: "push a shorter period, or one run at a time"}
	}
	if err = to.call(ctx, http.MethodPost, "v1/proofs", "application/zip", packed, &done); err == nil && done.ID == "" {
		err = errors.New("the server did not say that it kept the proof")
	}
	return done, err
}

func makeAnchor(s *statedir.Dir, folder fs.FS, from int64) (proofdir.Anchor, error) {
	_, sealed, err := proofdir.Identify(folder)
	if err != nil {
		return proofdir.Anchor{}, err
	}
	site, err := logSource(s, store.SiteLog)
	if errors.Is(err, proof.ErrUnsealed) {
		return proofdir.Anchor{}, proofdir.ErrForeign
	} else if err != nil {
		return proofdir.Anchor{}, err
	}
	return proofdir.Exporter{Key: s.Store.SigningKey(), Earlier: s.Store.PublicKeys()[1:]}.Anchor(site, sealed, from)
}

func (c Collector) call(ctx context.Context, method, path, mediaType string, body []byte, into any) error {
	request, err := http.NewRequestWithContext(ctx, method, c.URL.JoinPath(path).String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	if body != nil {
		request.Header.Set("Content-Type", mediaType)
	}
	response, err := c.Client.Do(request)
	if err != nil {
		return fmt.Errorf("reach the server: %w", notify.WithoutURL(err))
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	var refusal struct{ Code, Message, Fix string }
	switch {
	case err != nil:
		return fmt.Errorf("read the server's answer: %w", err)
	case response.StatusCode/100 == 2 && json.Unmarshal(text, into) == nil:
		return nil
	case json.Unmarshal(text, &refusal) == nil && refusal.Code == string(policy.Unauthenticated):
		return gate.Refuse(policy.Unauthenticated, refusal.Message, "the server's operator makes one with: cordon token create NAME --role uploader")
	case refusal.Code != "":
		return gate.Refuse(policy.Code(refusal.Code), refusal.Message, refusal.Fix)
	}
	return fmt.Errorf("the answer, with HTTP status %d, is not that of a Cordon server", response.StatusCode)
}
