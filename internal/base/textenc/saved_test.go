package textenc

import "testing"

func TestTextAndBack(t *testing.T) {
	for raw, want := range map[string]string{
		"": "", "a": "a", "aé": "aé", "\xef\xbb\xbfa": "\uFEFFa",
		"a\x00\xe9\x00": "aé", "\x00a\x00\xe9": "aé",
		"\xff\xfea\x00=\xd8\x00\xde": "\uFEFFa😀", "\xfe\xff\x00a\xd8=\xde\x00": "\uFEFFa😀",
	} {
		if got, err := Text([]byte(raw)); got != want || err != nil {
			t.Errorf("%q reads as %q, %v", raw, got, err)
		}
		if got := Like([]byte(raw), want); string(got) != raw {
			t.Errorf("%q is written back as %q", raw, got)
		}
	}
}

func TestWhatIsNotText(t *testing.T) {
	for raw, want := range map[string]string{
		"\xff\xfe\x00\x00a\x00\x00\x00": "UTF-32 or not text", "\x00\x00\x00a": "UTF-32 or not text",
		"a\x00b": "damaged UTF-16", "a\x00=\xd8": "damaged UTF-16",
	} {
		if _, err := Text([]byte(raw)); err == nil || err.Error() != want {
			t.Errorf("%q gives %v", raw, err)
		}
	}
}
