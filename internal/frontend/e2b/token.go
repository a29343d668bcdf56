package e2b

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const (
	keyHeader     = "X-Api-Key"
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
	namePrefix    = "sha256:" // of every token's name
	sealSize      = 20

	// maxSearched bounds the sandboxes among which a signed URL that names none is looked for.
	maxSearched = 10_000
)

// What a token for one sandbox opens.
const (
	forAccess  = "access" // its processes and files
	forTraffic = "traffic"
)

func unauthenticated(reason, fix string) error {
	return gate.Refuse(policy.Unauthenticated, reason, fix)
}

// token needs no storing: it is the name of the caller's token, with a seal that binds it to a sandbox.
func (s *Service) token(purpose, sandbox, tokenName string) string {
	seal := hmac.New(sha256.New, s.Key)
	fmt.Fprintf(seal, "%q", []string{purpose, sandbox, tokenName})
	return strings.TrimPrefix(tokenName, namePrefix) + "." + hex.EncodeToString(seal.Sum(nil)[:sealSize])
}

// admitKey takes a request that has one of Cordon's tokens, or a JWT.
func (x *Request) admitKey() (err error) {
	key := x.r.Header.Get(keyHeader)
	if bearer, ok := strings.CutPrefix(x.r.Header.Get("Authorization"), "Bearer "); ok && key == "" {
		key = bearer
	}
	if x.key, err = x.host.TokenName(strings.TrimSpace(key)); err != nil {
		return err
	}
	x.by, err = x.host.Admit(x.key, "")
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok && refusal.Decision.Code == policy.Unauthenticated {
		return unauthenticated(refusal.Decision.Reason, "set E2B_API_KEY to a token from cordon grant")
	}
	return err
}

// admitToken takes a request that has a token for its sandbox.
func (x *Request) admitToken(purpose, token string) (err error) {
	name, _, _ := strings.Cut(token, ".")
	if !hmac.Equal([]byte(token), []byte(x.token(purpose, x.id, namePrefix+name))) {
		return unauthenticated("the "+purpose+" token is not one for this sandbox", "connect to the sandbox for a new one")
	}
	x.by, err = x.host.Admit(namePrefix+name, x.id)
	return err
}

// admitInside takes a request for a sandbox's processes or files.
func (x *Request) admitInside() error {
	if x.r.URL.Path == "/files" && x.r.URL.Query().Has("signature") {
		return x.admitSigned()
	} else if token := x.r.Header.Get(accessHeader); token != "" {
		return x.admitToken(forAccess, token)
	}
	return x.admitKey()
}

// admitSigned takes a URL that an SDK has signed with an access token, for one path and either reading or writing.
func (x *Request) admitSigned() (err error) {
	query, operation, expiry := x.r.URL.Query(), "write", ""
	if x.r.Method == http.MethodGet || x.r.Method == http.MethodHead {
		operation = "read"
	}
	if query.Has("signature_expiration") {
		seconds, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
		if err != nil || time.Now().Unix() > seconds {
			return unauthenticated("the signed URL has expired", "")
		}
		expiry = ":" + strconv.FormatInt(seconds, 10)
	}
	if user := query.Get("username"); len(query["path"]) > 1 || strings.Contains(user, ":") { // the signed text must have one reading
		return unauthenticated("the URL's signature is wrong", "")
	}
	if x.id == "" { // anybody can ask for this, so it takes at most one processor
		x.searching.Lock()
		defer x.searching.Unlock()
	}
	keys, err := x.Sandboxes.Keys(x.id, maxSearched)
	if err != nil {
		return err
	}
	given := []byte(strings.ReplaceAll(query.Get("signature"), " ", "+"))
	for id, names := range keys {
		for _, name := range names {
			sum := sha256.Sum256([]byte(strings.Join([]string{query.Get("path"), operation, query.Get("username"), x.token(forAccess, id, name)}, ":") + expiry))
			if hmac.Equal(given, []byte("v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))) {
				x.id = id
				x.r.Header.Set(idHeader, id) // so that the gateway that has it need not search
				x.by, err = x.host.Admit(name, id)
				return err
			}
		}
	}
	return unauthenticated("the URL's signature is wrong, or its sandbox is gone", "")
}
