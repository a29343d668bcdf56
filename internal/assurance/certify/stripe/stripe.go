// Package stripe is the reference adapter for a vendor: it reads PaymentIntents in Stripe's test mode.
//
// It assumes a contract that holds the key and allows only GET on one origin. It has met
// only a mock of Stripe's documented replies, never the service.
package stripe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/cordon-run/cordon/adapter"
)

const (
	// KeyVariable holds the key, or in a sandbox its placeholder.
	KeyVariable = "STRIPE_KEY"
	// Origin is Stripe's own.
	Origin = "https://api.stripe.com"

	idPattern = `^pi_[A-Za-z0-9]{8,128}$`
	timeout   = 5 * time.Second
	perMinute = 10
	maxListed = 10
	maxReply  = 1 << 20
)

// An intent is all that is kept of a PaymentIntent.
type intent struct {
	ID         string `json:"id"`
	Object     string `json:"object"`
	Live       *bool  `json:"livemode"`
	Amount     int64  `json:"amount"`
	Capturable int64  `json:"amount_capturable"`
	Received   int64  `json:"amount_received"`
	Currency   string `json:"currency"`
	Status     string `json:"status"`
	Created    int64  `json:"created"`
}

type reader struct {
	adapter.Tenants
	origin, key string
	id          *regexp.Regexp
	client      *http.Client
	now         func() time.Time
	sent        []time.Time // in the last minute
}

// New returns the adapter. Every tenant reads the one account of the key.
func New(origin, key string) (adapter.Adapter, error) {
	if u, err := url.Parse(origin); err != nil || u.Host == "" || origin != "https://"+u.Host {
		return nil, errors.New("the origin must be https://HOST[:PORT], and nothing more")
	} else if key == "" {
		return nil, errors.New("$" + KeyVariable + " is not set")
	}
	client := &http.Client{Timeout: timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &reader{Tenants: adapter.Memory{}, origin: origin, key: key, id: regexp.MustCompile(idPattern), client: client, now: time.Now}, nil
}

func (*reader) Describe() adapter.Description {
	return adapter.Description{Name: "stripe-payment-intent-readonly", Tools: []adapter.Tool{
		{Name: "retrieve_payment_intent", Description: "Read one PaymentIntent in test mode.",
			Input: fmt.Appendf(nil, `{"type": "object", "required": ["id"], "properties": {"id": {"type": "string", "pattern": %q}}}`, idPattern)},
		{Name: "list_payment_intents", Description: "Read the newest PaymentIntents in test mode.",
			Input: fmt.Appendf(nil, `{"type": "object", "properties": {"limit": {"type": "integer", "minimum": 1, "maximum": %d}}}`, maxListed)},
	}}
}

func (r *reader) Call(ctx context.Context, c adapter.Call) (result any, err error) {
	args := struct {
		ID    string
		Limit int
	}{Limit: maxListed}
	err = json.Unmarshal(c.Args, &args)
	switch {
	case err != nil:
	case c.Tool == "retrieve_payment_intent" && r.id.MatchString(args.ID):
		result, err = r.retrieve(ctx, args.ID)
	case c.Tool == "list_payment_intents" && args.Limit >= 1 && args.Limit <= maxListed:
		result, err = r.list(ctx, args.Limit)
	default:
		err = errors.New("the tool or its arguments are not known")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", adapter.ErrRefused, err)
	}
	return result, nil
}

func (r *reader) retrieve(ctx context.Context, id string) (one intent, err error) {
	if err := r.get(ctx, "/"+id, &one); err != nil {
		return one, err
	} else if one.ID != id {
		return one, errors.New("the reply is about another object")
	}
	return one, r.check(one)
}

func (r *reader) list(ctx context.Context, limit int) (any, error) {
	var page struct {
		Object string   `json:"object"`
		Data   []intent `json:"data"`
	}
	if err := r.get(ctx, fmt.Sprint("?limit=", limit), &page); err != nil {
		return nil, err
	} else if page.Object != "list" || len(page.Data) > limit {
		return nil, fmt.Errorf("the reply is not a list of at most %d", limit)
	}
	for _, one := range page.Data {
		if err := r.check(one); err != nil {
			return nil, err
		}
	}
	return page, nil
}

func (r *reader) check(one intent) error {
	if one.Object != "payment_intent" || !r.id.MatchString(one.ID) {
		return errors.New("the reply is not a PaymentIntent")
	} else if one.Live == nil || *one.Live {
		return errors.New("the reply does not say that livemode is false")
	}
	return nil
}

// get repeats none of a reply in its errors, as Stripe's quote part of the key.
func (r *reader) get(ctx context.Context, rest string, into any) error {
	now := r.now()
	r.sent = slices.DeleteFunc(r.sent, func(t time.Time) bool { return now.Sub(t) >= time.Minute })
	if len(r.sent) >= perMinute {
		return fmt.Errorf("the limit of %d requests a minute is reached", perMinute)
	}
	r.sent = append(r.sent, now)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.origin+"/v1/payment_intents"+rest, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+r.key)
	reply, err := r.client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the answer was HTTP %d", reply.StatusCode)
	} else if json.NewDecoder(io.LimitReader(reply.Body, maxReply)).Decode(into) != nil {
		return errors.New("the reply is not the documented JSON, whole within 1 MiB and 5 s")
	}
	return nil
}
