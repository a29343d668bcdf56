package secret

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	maxLoginFile   = 4 << 20
	renewMargin    = 5 * time.Minute
	refreshTimeout = 30 * time.Second
	// refreshPause follows each attempt, since a workload can bring about a 401 at will.
	refreshPause = 10 * time.Second
)

// A login is an agent CLI's subscription. Its fields change under the source's turn.
type login struct {
	provider
	isClaude bool
	path     string
	programs string // the caller's PATH

	rejected value     // a token that the server no longer takes
	tried    time.Time // the last attempt to refresh
	issued   time.Time // the last that succeeded
}

func (l *login) again(why string) error {
	return &Error{Msg: why, Hint: "log in on the host with: " + l.command}
}

// read waits a moment for a CLI that is writing the file in place.
func (l *login) read() (file object, s *stamp, err error) {
	for range 5 {
		var raw []byte
		if raw, s, err = readFile(l.path, maxLoginFile); err != nil {
			return nil, nil, l.again(l.path + ": " + err.Error())
		}
		if json.Unmarshal(bytes.TrimPrefix(raw, []byte("\ufeff")), &file) == nil {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	if l.tokens(file).text(l.accessKey) == "" {
		return nil, nil, l.again(l.path + " holds no subscription login")
	}
	return file, s, nil
}

// renewAt is a little before a token ends, and for a short-lived one halfway.
func (l *login) renewAt(tokens object) time.Time {
	end := l.expiry(tokens)
	if end.IsZero() {
		return end
	}
	return end.Add(-max(min(renewMargin, end.Sub(l.issued)/2), 0))
}

func (l *login) isRejected(tokens object) bool {
	return l.rejected.text != nil && l.rejected.reveal() == tokens.text(l.accessKey)
}

func (l *login) expired(tokens object, now time.Time) bool {
	end := l.expiry(tokens)
	return !end.IsZero() && !now.Before(end)
}

func (l *login) due(tokens object, now time.Time) bool {
	at := l.renewAt(tokens)
	return l.isRejected(tokens) || !at.IsZero() && !now.Before(at)
}

// load reads the login file into r, and has all its tokens redacted.
func (src *source) load(r *reading) (tokens object, err error) {
	l := src.login
	file, s, err := l.read()
	if err != nil {
		return nil, err
	}
	tokens = l.tokens(file)
	src.set.learn(src, companion(tokens.text(l.refreshKey)), companion(tokens.text(l.idKey)))
	r.file, r.until = s, l.renewAt(tokens)
	r.value, err = src.hold([]byte(tokens.text(l.accessKey)))
	return tokens, err
}

func (src *source) resolveLogin(ctx context.Context, r, last *reading) error {
	if last == nil {
		return src.openLogin(r)
	}
	l, now := src.login, src.set.options.Now()
	if last.rejected.Load() && now.Sub(l.issued) >= refreshPause {
		l.rejected = last.value
	}
	tokens, err := src.load(r)
	if err != nil || !l.due(tokens, now) {
		return err
	}
	if failedJustNow := l.tried.After(l.issued) && now.Sub(l.tried) < refreshPause; !failedJustNow || l.expired(tokens, now) {
		err = src.refresh(ctx)
	} else if l.isRejected(tokens) {
		err = l.again("the server rejects the login, and it could not be refreshed")
	}
	// Even after a failure: the host's CLI may have got there first.
	tokens, loadErr := src.load(r)
	now = src.set.options.Now()
	if loadErr != nil || !l.due(tokens, now) {
		return loadErr
	} else if l.expired(tokens, now) || l.isRejected(tokens) {
		l.rejected = (value{})
		if err == nil {
			r.until = now.Add(retryAfter)
		}
		return err
	}
	r.until = now.Add(refreshPause)
	if l.expiry(tokens).Before(r.until) { // it serves a little longer
		r.until = l.expiry(tokens)
	}
	return nil
}

// openLogin refreshes nothing, as there is no gate yet. The first request does.
func (src *source) openLogin(r *reading) error {
	src.login = findLogin(src.from, src.set.options)
	if src.login == nil {
		return errors.New("the logins are claude, codex and gemini")
	}
	l, now := src.login, src.set.options.Now()
	tokens, err := src.load(r)
	if err != nil {
		return err
	} else if l.expired(tokens, now) && tokens.text(l.refreshKey) == "" {
		return l.again("the login has expired")
	}
	if l.standInPath != "" {
		src.standIn = l.standIn(tokens, src.placeholder, now)
	}
	return nil
}

// refresh spends the refresh token, which serves only once, so the new one must reach the host's file.
func (src *source) refresh(ctx context.Context) error {
	l, transport := src.login, src.set.transport.Load()
	if transport == nil {
		return errors.New("the login needs refreshing, and this run has no way out for that")
	}
	unlock, err := lockAll(ctx, l.locks())
	if err != nil {
		return err
	}
	defer unlock()
	tokens, err := src.load(&reading{})
	if err != nil || !l.due(tokens, src.set.options.Now()) {
		return err
	}
	spent := tokens.text(l.refreshKey)
	if spent == "" {
		return l.again("the login has no refresh token")
	}
	next, err := prepareReplacement(l.path) // while a failure still costs nothing
	if err != nil {
		return fmt.Errorf("a refreshed login could not be saved: %w", err)
	}
	defer next.discard()
	if err := ctx.Err(); err != nil {
		return err
	}
	l.tried = src.set.options.Now()
	answer, err := l.exchange(*transport, spent)
	if err != nil {
		return err
	}
	l.issued, l.rejected = l.tried, value{}
	if err := l.save(next, spent, answer); err != nil {
		return l.again("the refreshed login could not be saved: " + err.Error())
	}
	return nil
}

// exchange takes no context: once the request is sent, its answer is the only copy of the login.
func (l *login) exchange(transport http.RoundTripper, refreshToken string) (answer object, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), refreshTimeout)
	defer cancel()
	fields := map[string]string{"grant_type": "refresh_token", "refresh_token": refreshToken, "client_id": l.clientID}
	if l.clientSecret != nil {
		fields["client_secret"] = l.clientSecret(l.programs)
		if fields["client_secret"] == "" {
			return nil, l.again("the login has run out, and Cordon cannot refresh it without the npm package of " + l.command + " on PATH")
		}
	}
	body, _ := json.Marshal(fields)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.endpoint, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}, "User-Agent": {"cordon"}}
	response, err := transport.RoundTrip(request) // which follows no redirect
	if err != nil {
		return nil, fmt.Errorf("refresh the login at %s: %w", request.URL.Host, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, l.again(fmt.Sprintf("%s answered %d when asked to refresh the login", request.URL.Host, response.StatusCode))
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxLoginFile)).Decode(&answer) != nil || answer.text("access_token") == "" {
		return nil, l.again(request.URL.Host + " gave no token when asked to refresh the login")
	}
	return answer, nil
}

// save reads the file once more, as the CLI keeps other things in it too.
func (l *login) save(next *replacement, spent string, answer object) error {
	if l.isClaude {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if unlock, err := lockAll(ctx, []string{l.beside(".storage-write.lock")}); err == nil { // else the tokens matter more
			defer unlock()
		}
	}
	file, _, err := l.read()
	if err != nil || l.tokens(file).text(l.refreshKey) != spent { // the user has logged out, or in anew
		return err
	}
	l.merge(file, answer, l.issued)
	text, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return err
	}
	return next.commit(append(text, '\n'))
}
