package secret

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

func basic(text string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(text)) }

func TestPlaces(t *testing.T) {
	f := newFixture(t, contract.FromEnv, "V", "query:key", "header:cookie")
	second := f.secret
	second.Name, second.From.Value = "SECOND", "W"
	check(t, f.open(second))
	p, escaped := f.Placeholders()["KEY"], escape(madeUp)
	const foreign, same = "foreign", "same"
	for _, c := range []struct{ name, text, want string }{ // no name: the query
		{"Authorization", "Bearer " + p, "Bearer " + madeUp},
		{"Authorization", f.Placeholders()["SECOND"], "a-second-made-up-value"},
		{"Authorization", `Token token="` + p + `"`, `Token token="` + madeUp + `"`},
		{"Authorization", basic("me@example.test:" + p), basic("me@example.test:" + madeUp)},
		{"Authorization", basic(p + ":x-oauth-basic"), basic(madeUp + ":x-oauth-basic")},
		{"Authorization", basic(p + ":a-long-foreign-password"), foreign},
		{"Authorization", "Bearer their-own", foreign},
		{"Authorization", "Bearer " + p + ", Bearer their-own", foreign},
		{"Authorization", "their-own-very-long-key " + p, foreign},
		{"Authorization", "", same},
		{"Cookie", "session=" + p, "session=" + madeUp},
		{"Cookie", "a=" + p + "; session=their-own", foreign},
		{"X-Api-Key", "their-own", foreign},
		{"X_api_key", "their-own", foreign},
		{"X-Api-Key", p, same},
		{"User-Agent", p, same},
		{"", "a=%2f+&key=" + p + "&&key=" + p + "&b=" + p, "a=%2f+&key=" + escaped + "&&key=" + escaped + "&b=" + p},
		{"", "k%65y=%63" + p[1:], "k%65y=" + escaped},
		{"", "key=" + p + "&KEY[]=their-own", foreign},
		{"", "a=1;access_token=their-own", foreign},
		{"", "comment=x;key=" + p, same},
		{"", "key=&q=sk-looks-like-a-key", same},
	} {
		header, query := http.Header{c.name: {c.text}}, ""
		if c.name == "" {
			header, query = nil, c.text
		}
		d := f.Judge(f.api, header, query, true, false)
		got, names, r, err := f.Attach(t.Context(), f.api, header, query)
		got += strings.Join(header[c.name], "")
		if c.want == foreign {
			if d.Code != policy.ForeignCredential || err == nil || strings.Contains(d.Reason+d.Fix, "their-own") {
				t.Errorf("%s %s: %+v, %v", c.name, c.text, d, err)
			}
		} else if !d.Allowed() || err != nil || got != strings.Replace(c.want, same, c.text, 1) || (len(names) == 0) != (c.want == same) {
			t.Errorf("%s %s: sent %q with %v: %+v, %v", c.name, c.text, got, names, d, err)
		} else if c.name != "" && r.String(got) != c.text {
			t.Errorf("%s would come back as %s", c.text, r.String(got))
		}
	}
}

func TestOnlyBoundEndpointsOverTLS(t *testing.T) {
	f := newFixture(t, contract.FromEnv, "V")
	for _, c := range []struct{ optIn, tls, loopback, allowed bool }{
		{false, true, false, true}, {false, false, true, false}, {true, false, false, false}, {true, false, true, true},
	} {
		f.secret.PlainHTTP = c.optIn
		check(t, f.open())
		d := f.Judge(f.api, http.Header{"Authorization": {f.Placeholders()["KEY"]}}, "", c.tls, c.loopback)
		if d.Allowed() != c.allowed || !c.allowed && d.Code != policy.InsecureSecret {
			t.Errorf("%+v: %+v", c, d)
		}
	}
	f.sends(madeUp)
	f.api.Port++
	f.sends(f.Placeholders()["KEY"])
	if f.Bound(f.api) || !f.Judge(f.api, http.Header{"Authorization": {"their-own"}}, "", false, false).Allowed() {
		t.Error("another port counts as bound")
	}
}

// FuzzRequest reads what would be sent with the standard library's parsers.
func FuzzRequest(f *testing.F) {
	f.Add("Bearer @", "key=@&a=@;key=@", false)
	f.Add("me:@", "key=a%3d@&key=%@", true)
	x := newFixture(f, contract.FromEnv, "V", "query:key")
	check(f, x.open())
	p := x.Placeholders()["KEY"]
	f.Fuzz(func(t *testing.T, text, query string, encode bool) {
		text, query = strings.ReplaceAll(text, "@", p), strings.ReplaceAll(query, "@", p)
		if x.Conceal(text+query) != text+query {
			return
		} else if encode {
			text = basic(text)
		}
		request := http.Request{Header: http.Header{"Authorization": {text}, "Other": {text}}}
		d := x.Judge(x.api, request.Header, query, true, false)
		sent, names, _, err := x.Attach(t.Context(), x.api, request.Header, query)
		if d.Allowed() != (err == nil) || request.Header.Get("Other") != text {
			t.Fatalf("%+v, %v, %v", d, err, request.Header)
		} else if err != nil {
			return
		}
		if len(names) == 0 && (sent != query || request.Header.Get("Authorization") != text) || strings.Count(sent, "&") != strings.Count(query, "&") {
			t.Fatalf("changed to %q, %v", sent, request.Header)
		}
		if user, password, ok := request.BasicAuth(); ok && user+password != "" && user != madeUp && password != madeUp {
			t.Fatalf("%q:%q passed", user, password)
		}
		values, _ := url.ParseQuery(sent)
		for key, list := range values {
			if key != "key" && slices.ContainsFunc(list, func(v string) bool { return strings.Contains(v, madeUp) }) ||
				key == "key" && slices.ContainsFunc(list, func(v string) bool { return !isBlank(strings.Trim(v, " \t")) && x.Conceal(v) == v }) {
				t.Fatalf("%q was sent as %q", query, sent)
			}
		}
	})
}

func BenchmarkAttach(b *testing.B) {
	f := newFixture(b, contract.FromEnv, "V")
	check(b, f.open())
	text, header := basic("me:"+f.Placeholders()["KEY"]), http.Header{"Accept": {"*/*"}, "Authorization": {""}, "User-Agent": {"test"}}
	for b.Loop() {
		header["Authorization"][0] = text
		_, _, _, err := f.Attach(b.Context(), f.api, header, "a=1")
		check(b, err)
	}
}
