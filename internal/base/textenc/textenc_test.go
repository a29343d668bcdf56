package textenc

import "testing"

func TestTextAndBack(t *testing.T) {
	for raw, want := range map[string]string{
		"": "", "a": "a", "aé": "aé", "\xef\xbb\xbfa": "a",
		"a\x00b\x00": "a\x00b\x00", "\x00a\xe9": "\x00a\xe9",
		"\xff\xfea\x00=\xd8\x00\xde": "a😀", "\xfe\xff\x00a\xd8=\xde\x00": "a😀",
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
		"\xff\xfea\x00b": "damaged UTF-16", "\xff\xfea\x00=\xd8": "damaged UTF-16",
	} {
		if _, err := Text([]byte(raw)); err == nil || err.Error() != want {
			t.Errorf("%q gives %v", raw, err)
		}
	}
}
