package disks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signing "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/cordon-run/cordon/internal/base/wait"
)

// BucketVariable names the bucket, as s3://BUCKET/PREFIX.
const BucketVariable = "CORDON_BUCKET"

const (
	requestWithin = time.Minute
	attempts      = 4
	maxObject     = 2 * chunkSize
)

// A Bucket is a part of an S3-compatible store. It is safe for concurrent use.
type Bucket struct {
	base        url.URL // of the bucket
	prefix      string
	region      string
	credentials aws.Credentials
	signer      *signing.Signer
	client      *http.Client
}

// OpenBucket goes by BucketVariable and the usual AWS variables, and returns nil if there is no bucket. It sends nothing.
func OpenBucket(getenv func(string) string) (*Bucket, error) {
	location := getenv(BucketVariable)
	if location == "" {
		return nil, nil
	}
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.User != nil || u.RawQuery != "" || strings.ContainsFunc(u.Path, needsEscape) {
		return nil, errors.New("$" + BucketVariable + " must be s3://BUCKET or s3://BUCKET/PREFIX, with letters, digits and ._-/ in the prefix")
	}
	b := &Bucket{
		prefix: strings.Trim(u.Path, "/"), region: cmp.Or(getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION"), "us-east-1"), signer: signing.NewSigner(),
		credentials: aws.Credentials{AccessKeyID: getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: getenv("AWS_SESSION_TOKEN")},
		client:      &http.Client{Timeout: requestWithin, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}
	if !b.credentials.HasKeys() {
		return nil, errors.New("$" + BucketVariable + " needs $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY")
	}
	b.base = url.URL{Scheme: "https", Host: u.Host + ".s3." + b.region + ".amazonaws.com", Path: "/"}
	if endpoint := cmp.Or(getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL")); endpoint != "" {
		at, err := url.Parse(endpoint)
		if err != nil || at.Scheme != "http" && at.Scheme != "https" || at.Host == "" || at.User != nil {
			return nil, errors.New("$AWS_ENDPOINT_URL must be an http or https URL with no login")
		}
		b.base = url.URL{Scheme: at.Scheme, Host: at.Host, Path: path.Join("/", at.Path, u.Host)}
	}
	return b, nil
}

func needsEscape(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-/", r)
}

// Check fails unless the bucket can be listed.
func (b *Bucket) Check(ctx context.Context) error {
	_, err := b.send(ctx, http.MethodGet, "", url.Values{"list-type": {"2"}, "max-keys": {"1"}, "prefix": {b.prefix}}, nil)
	return err
}

func (b *Bucket) key(name string) string { return path.Join(b.prefix, name) }

// RemoveAll deletes every object of an archive.
func (b *Bucket) RemoveAll(ctx context.Context, archive string) error {
	for query := (url.Values{"list-type": {"2"}, "prefix": {b.key(archive) + "/"}}); ; {
		text, err := b.send(ctx, http.MethodGet, "", query, nil)
		if err != nil {
			return err
		}
		var page struct {
			Keys []string `xml:"Contents>Key"`
			Next string   `xml:"NextContinuationToken"`
		}
		if err := xml.Unmarshal(text, &page); err != nil {
			return fmt.Errorf("read the bucket's listing: %w", err)
		}
		for _, key := range page.Keys {
			if _, err := b.send(ctx, http.MethodDelete, key, nil, nil); err != nil {
				return err
			}
		}
		if page.Next == "" {
			return nil
		}
		query.Set("continuation-token", page.Next)
	}
}

// send tries again after a failure that may pass. Each request here can be repeated, as no object is ever written with other bytes.
func (b *Bucket) send(ctx context.Context, method, key string, query url.Values, body []byte) (answer []byte, err error) {
	to := b.base
	to.Path, to.RawQuery = path.Join(to.Path, key), query.Encode()
	for attempt := 1; ; attempt++ {
		var status int
		status, answer, err = b.sendOnce(ctx, method, to.String(), body)
		if err == nil && (status/100 == 2 || status == http.StatusNotFound && method == http.MethodDelete) {
			return answer, nil
		}
		passing := err != nil || status >= 500 || status == http.StatusTooManyRequests
		if err == nil {
			var said struct{ Code string }
			_ = xml.Unmarshal(answer, &said) // the status is enough
			err = fmt.Errorf("%s %s: status %d %.60q", method, to.Path, status, said.Code)
		}
		if !passing || attempt == attempts || !wait.For(ctx, time.Duration(attempt*attempt)*100*time.Millisecond) {
			return nil, fmt.Errorf("the bucket: %w", err)
		}
	}
}

func (b *Bucket) sendOnce(ctx context.Context, method, to string, body []byte) (status int, answer []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, to, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	sum := sha256.Sum256(body)
	digest := hex.EncodeToString(sum[:])
	request.Header.Set("X-Amz-Content-Sha256", digest)
	if err := b.signer.SignHTTP(ctx, b.credentials, request, digest, "s3", b.region, time.Now()); err != nil {
		return 0, nil, err
	}
	response, err := b.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(io.LimitReader(response.Body, maxObject))
	return response.StatusCode, answer, err
}
