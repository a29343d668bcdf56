package egress

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

const maxShown = 2048

// waiting ends when the client goes away or the workload ends.
func (x *exchange) waiting() (context.Context, func()) {
	ctx, cancel := context.WithCancel(x.era)
	stop, stopAtEnd := context.AfterFunc(x.in.Context(), cancel), context.AfterFunc(x.proxy.draining, cancel)
	return ctx, func() {
		stop()
		stopAtEnd()
		cancel()
	}
}

// describe reads the whole request, so that what is approved is what is sent.
func (x *exchange) describe(context.Context) (review proof.Review, err error) {
	in := x.in
	if x.spool == nil {
		if x.spool, err = x.proxy.spooler.take(x.requestBody, in.ContentLength); err != nil {
			return review, err
		}
	}
	at := x.scheme + "://" + x.endpoint.String() + x.path
	whole := at
	if x.query != "" || in.URL.ForceQuery {
		whole += "?" + x.query
	}
	args := map[string]any{
		"method": in.Method, "url": exact(whole), "host": exact(in.Host), "headers": exactHeader(in.Header),
		"body": map[string]any{"size": x.spool.size, "digest": x.spool.digest},
	}
	if len(in.Trailer) > 0 {
		args["trailers"] = exactHeader(in.Trailer)
	}
	review = proof.Review{
		Proposal: proof.Proposal{Args: canon.Encode(args)},
		What:     "Send " + in.Method + " " + printable(at) + ", once",
		Target:   x.endpoint.String(),
		Undo:     "Cordon cannot undo it.",
		Denial:   "Nothing is sent. The agent gets status 403 with your reason.",
	}
	if x.query != "" {
		review.Details = []string{"query: " + printable(x.query)}
	}
	switch {
	case x.webSocket:
		review.What = "Open a WebSocket to " + printable(at)
		review.Details = append(review.Details, "Messages then pass both ways with no further approval.")
	case x.isPush():
		review.What = "Push to " + printable(strings.TrimSuffix(at, receivePack))
		review.Details = append(review.Details, describePush(x.spool.reader(), in.Header)...)
	default:
		review.Details = append(review.Details, x.spool.describe()...)
	}
	return review, nil
}

func (s *spool) describe() []string {
	if s.size == 0 {
		return nil
	}
	start, _ := io.ReadAll(io.LimitReader(s.reader(), maxShown))
	if s.size <= maxShown && safetext.IsText(start) {
		return []string{"body: " + string(start)}
	}
	return []string{fmt.Sprintf("body: %d bytes, too long to show or not text", s.size)}
}

func printable(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// exact keeps apart the byte strings that JSON would spell alike.
func exact(s string) any {
	if utf8.ValidString(s) {
		return s
	}
	return map[string]any{"base64": base64.StdEncoding.EncodeToString([]byte(s))}
}

func exactHeader(header http.Header) map[string]any {
	all := map[string]any{}
	for name, values := range header {
		list := make([]any, len(values))
		for i, value := range values {
			list[i] = exact(value)
		}
		all[strings.ToLower(name)] = list
	}
	return all
}
