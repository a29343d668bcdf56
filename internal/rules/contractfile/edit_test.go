package contractfile

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func TestAddAllowKeepsTheRest(t *testing.T) {
	// What is between « and » is added, and what is between ‹ and › is removed.
	for _, marked := range []string{
		"version: 1«\nnetwork:\n  allow:\n    - b.test»\n\n# the end\n",
		"version: 1\nfiles:\n    hide: [.env]«\nnetwork:\n    allow:\n        - b.test»\n",
		"---\nversion: 1\nnetwork: # café«\n  allow:\n    - b.test»\nname: x\n...\n",
		"version: 1\nnetwork:‹ ~› # none«\n  allow:\n    - b.test»\n",
		"version: 1\nnetwork:\n  allow:‹ null›«\n    - b.test»\n  unlisted: ask\n",
		"version: 1\nnetwork:\n   unlisted: ask«\n   allow:\n      - b.test»\n\nname: x\n",
		"version: 1\nnetwork:\n  allow:\n  - 'a.test' # why\n\n  - host: c.test\n    port: 1«\n  - b.test»\n  # next\n  unlisted: ask\n",
		"version: 1\n\"network\":\n  allow: &a\n    # first\n    - a.test«\n    - b.test»\n",
		"version: 1\nnetwork:\n  allow: [«b.test»] # none\n",
		"version: 1\nnetwork:\n  allow: [\n    a.test, # not ]\n    {host: c.test, paths: [\"/]\"]},« b.test,»\n  ]\n",
		"version: 1\nnetwork: {«allow: [b.test]»}\n",
		"version: 1\nnetwork: {unlisted: \"ask\", allow: [a.test:80«, b.test» ]}\n",
		"version: 1\nnetwork: {allow:‹ null›« [b.test]», unlisted: ask}\n",
		"# json\n{\"version\": 1, \"name\": \"é\"«, network: {allow: [b.test]}»}\n",
	} {
		without := func(open, shut string) string {
			text := marked
			if head, rest, ok := strings.Cut(text, open); ok {
				_, tail, _ := strings.Cut(rest, shut)
				text = head + tail
			}
			return strings.NewReplacer("«", "", "»", "", "‹", "", "›", "").Replace(text)
		}
		for _, form := range []func(string) string{
			func(s string) string { return s },
			func(s string) string { return strings.TrimSuffix(s, "\n") },
			func(s string) string { return "\uFEFF" + strings.ReplaceAll(s, "\n", "\r\n") },
			func(s string) string { return encodeUTF16("\uFEFF"+s, binary.BigEndian) },
			func(s string) string { return encodeUTF16("\uFEFF"+s, binary.LittleEndian) },
		} {
			before, want := form(without("«", "»")), form(without("‹", "›"))
			got, err := AddAllow([]byte(before), "b.test")
			again, _ := AddAllow(got, "B.test:443")
			if err != nil || string(got) != want || string(again) != want {
				t.Errorf("from %q\ngot  %q, %v\nwant %q", before, got, err, want)
			}
		}
	}
}

func TestAddAllowToTheStarter(t *testing.T) {
	for _, file := range [][]byte{contract.Draft{}.Text("x"), []byte(v1 + "network: {allow: []}")} {
		var err error
		for _, spec := range []string{"*.a.test", "[2001:db8::1]:80", "udp://b.test:53"} {
			if file, err = AddAllow(file, spec); err != nil {
				t.Fatal(err)
			}
		}
		var got []string
		for _, rule := range mustLoadText(t, string(file)).Network.Allow {
			got = append(got, rule.String())
		}
		equal(t, got, []string{"*.a.test:443", "[2001:db8::1]:80", "udp://b.test:53"})
	}
}

func TestAddAllowRefuses(t *testing.T) {
	for _, file := range []string{v1 + "network: 3", v1 + "network:\n  allow: &a [a.test]\n  no_proxy: *a", v1 + "commands: &a [x]\nnetwork:\n  allow: *a", "[a]"} {
		_, err := AddAllow([]byte(file), "b.test")
		refused(t, err, "by hand")
	}
	_, err := AddAllow([]byte(v1), "https://b.test/x")
	refused(t, err, "is not HOST")
}

func TestAddPublishWritesANumber(t *testing.T) {
	for before, want := range map[string]string{
		v1:                                      v1 + "network:\n  publish:\n    - 3000\n",
		v1 + "network: {publish: [80]} # why\n": v1 + "network: {publish: [80, 3000]} # why\n",
		v1 + "network: {publish: [3000]}\n":     v1 + "network: {publish: [3000]}\n",
	} {
		if got, err := AddPublish([]byte(before), 3000); err != nil || string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
