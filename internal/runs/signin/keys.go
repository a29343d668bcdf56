package signin

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/notify"
)

const (
	fetchWithin = 5 * time.Second
	fetchRest   = 5 * time.Second // after any attempt, so that made-up key ids cannot flood the issuer
	keysFresh   = 5 * time.Minute
	keysUsable  = time.Hour // while the issuer does not answer
	maxDocument = 1 << 20
	maxKeys     = 100
	minRSABits  = 2048
)

var errNoKeys = errors.New("the issuer's keys cannot be had")

// A keySource says where keys come from. Entries with the same one share a keySet, also across reloads.
type keySource struct{ issuer, url, text, roots string }

func sourceOf(i contract.Issuer) keySource { return keySource{i.URL, i.KeysURL, i.Keys, i.Roots} }

// A keySet holds an issuer's public keys, and fetches them once at a time.
type keySet struct {
	keySource
	tell func(string)

	mu             sync.Mutex // guards the rest
	keys           []jose.JSONWebKey
	fetched, tried time.Time
	fetching       chan struct{} // closed when the fetch that is under way ends
	fault          string
}

// get returns the keys that could have made a signature with this key id. It waits for a fetch only if it has none.
func (s *keySet) get(id string) ([]jose.JSONWebKey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.matching(id)
	if (len(found) == 0 || time.Since(s.fetched) > keysFresh) && s.fetching == nil && time.Since(s.tried) > fetchRest {
		s.fetching = make(chan struct{})
		go s.refresh()
	}
	if done := s.fetching; len(found) == 0 && done != nil {
		s.mu.Unlock()
		<-done
		s.mu.Lock()
		found = s.matching(id)
	}
	if len(found) == 0 && s.fault != "" {
		return nil, errNoKeys
	}
	return found, nil
}

func (s *keySet) matching(id string) []jose.JSONWebKey {
	if time.Since(s.fetched) > keysUsable {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.keys), func(key jose.JSONWebKey) bool { return id != "" && key.KeyID != id })
}

func (s *keySet) refresh() {
	keys, err := s.load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.keys, s.fetched, s.fault = keys, time.Now(), ""
	} else if err.Error() != s.fault {
		s.fault = err.Error()
		s.tell(fmt.Sprintf("the keys of the issuer %s cannot be had: %s", s.issuer, s.fault))
	}
	close(s.fetching)
	s.tried, s.fetching = time.Now(), nil
}

func (s keySource) load() (keys []jose.JSONWebKey, err error) {
	var set struct{ Keys []json.RawMessage }
	if s.text != "" {
		err = json.Unmarshal([]byte(s.text), &set)
	} else {
		err = s.fetch(&set)
	}
	if err != nil {
		return nil, err
	} else if len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("it has over %d keys", maxKeys)
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || !key.IsPublic() || key.Use != "" && key.Use != "sig" {
			continue // a set may have keys for other uses, and of kinds that are not known here
		} else if public, ok := key.Key.(*rsa.PublicKey); !ok || public.N.BitLen() >= minRSABits {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (s keySource) fetch(set any) error {
	var roots *x509.CertPool
	if s.roots != "" {
		roots = x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(s.roots))
	}
	client := notify.OutboundClient(roots, fetchWithin)
	defer client.CloseIdleConnections()
	if s.url != "" {
		return getJSON(client, s.url, set)
	}
	var found struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	if err := getJSON(client, strings.TrimSuffix(s.issuer, "/")+"/.well-known/openid-configuration", &found); err != nil {
		return fmt.Errorf("discovery: %w", err)
	} else if found.Issuer != s.issuer {
		return fmt.Errorf("its discovery document is that of the issuer %.200q", found.Issuer)
	} else if u, err := notify.ParseOutbound(found.Keys, false); err != nil || u.Scheme != "https" && strings.HasPrefix(s.issuer, "https:") {
		return errors.New("its discovery document has no https URL as jwks_uri")
	}
	return getJSON(client, found.Keys, set)
}

func getJSON(client *http.Client, url string, into any) error {
	response, err := client.Get(url)
	if err != nil {
		return notify.WithoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("HTTP status %d", response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocument+1))
	if err != nil {
		return err
	} else if len(body) > maxDocument {
		return errors.New("the answer is over the limit of 1 MiB")
	}
	return json.Unmarshal(body, into)
}
