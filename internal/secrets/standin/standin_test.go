package standin

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"os"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/cordon-run/cordon/internal/secrets/redact"
)

const random = "Zk3q9Qw7Lm2Xv8Rt5YpB4nHc"

func conceal(t testing.TB, path, text string, held ...*redact.Redactor) (string, []Record) {
	t.Helper()
	shown, records, err := Concealer{Key: func() (Key, error) { return Key{1}, nil }, Held: held}.Conceal(path, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	restored := shown
	for _, r := range records {
		restored = bytes.ReplaceAll(restored, []byte(r.Text), r.ValueIn([]byte(text)))
	}
	if string(restored) != text {
		t.Fatalf("%q was shown as %q, and restored as %q", text, shown, restored)
	}
	return string(shown), records
}

func TestStandInKeepsTheForm(t *testing.T) {
	for value, form := range map[string]string{
		"sk_live_" + random:                                     `sk_live_cordon[a-z0-9]{18}`,
		"9f86d081884c7d659a2feaa0c55ad015":                      `[0-9a-f]{32}`,
		"3f2b8c1e-7a4d-4e9b-b1c6-5d8e2f7a9c04":                  `[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-8[0-9a-f]{3}-[0-9a-f]{12}`,
		"base64:" + random + "7uJd0sWe6TgV1aKx2Mo=":             `base64:cordon[a-z0-9]{36}A=`,
		"0x" + strings.Repeat("9f86D081884c7d65", 4):            `0x[0-9a-f]{64}`,
		"9f86d081884c7d659a2f,eaa0c55ad015a3bf4f1b":             `[0-9a-f]{20},[0-9a-f]{20}`,
		"sk_live_" + random + ",sk_test_" + random:              `sk_live_\w{24},sk_test_\w{24}`,
		"deploy:made-up-1":                                      `\w{12}:\w{12}`,
		`made\:up-1`:                                            `\w{12}`,
		"Summer2024!":                                           `c[a-z0-9]{11}`,
		"eyJhbGciOiJIUzI1NiJ9.eyJyb2xlIjoiYWRtaW4ifQ." + random: `eyJhbGciOiJIUzI1NiJ9\.eyJ[\w-]+\.\w{43}`,
	} {
		shown, _ := conceal(t, ".env", "PORT=3000\nAPP_SECRET="+value+"\n")
		if strings.Contains(shown, value) || !regexp.MustCompile(`^PORT=3000\nAPP_SECRET=`+form+`\n$`).MatchString(shown) {
			t.Errorf("%s became %q", value, shown)
		}
	}
}

func TestOneValueHasOneStandInForEachKey(t *testing.T) {
	env, _ := conceal(t, ".env", "API_KEY="+random+"\n# it was once "+random+" too")
	settings, records := conceal(t, "config.json", `{"apiKey": "`+random+`"}`)
	if strings.Count(env, records[0].Text) != 2 || strings.Contains(env+settings, random) {
		t.Errorf("%q and %q", env, settings)
	}
	if f := (Found{Value: random}); (Key{1}).standIn(f) == (Key{2}).standIn(f) {
		t.Error("two keys gave one stand-in")
	}
}

func TestOtherFilesLoseOnlyWhatIsCertain(t *testing.T) {
	token := "ghp_" + random + "7uJd0sWe6TgV"
	shown, _ := conceal(t, "rows.csv", "id,"+random+"\nnote,"+token+"\n")
	if !strings.Contains(shown, "id,"+random) || strings.Contains(shown, token) {
		t.Error(shown)
	}
	if binary := "\x00\x01" + token; len(Concealer{}.Find("picture.png", []byte(binary))) > 0 {
		t.Error("a binary file would be changed")
	}
}

func TestHeldValueBecomesItsPlaceholder(t *testing.T) {
	const placeholder = "cordon-0123456789abcdefg"
	held := redact.New(redact.Pair{Name: "KEY", Real: []byte(random), Stand: []byte(placeholder)})
	basic := func(password string) string {
		return base64.StdEncoding.EncodeToString([]byte("x-access-token:" + password))
	}
	shown, records := conceal(t, ".git/config", "[http]\n\textraheader = AUTHORIZATION: basic "+basic(random)+"\n# "+random, held)
	if want := "[http]\n\textraheader = AUTHORIZATION: basic " + basic(placeholder) + "\n# " + placeholder; shown != want || !records[0].Held {
		t.Errorf("got %q, want %q", shown, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const line = "API_KEY=" + random
	for name, text := range map[string]string{
		".env": "\ufeff" + line + "\r\n", ".env~": line, "#.env#": line, ".npmrc.bak": "_authToken=" + random, "prod.env": "# caf\xe9\n" + line,
		".env.swp": "b0VIM 9.0\x00\x00\x00PORT=1\x00" + line + "\x00",
	} {
		if shown, _ := conceal(t, name, text); strings.Contains(shown, random) || len(shown) != len(text) {
			t.Errorf("%s became %q", name, shown)
		}
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		wide := unicode.UTF16(order, unicode.UseBOM)
		text, _ := wide.NewEncoder().String("NAME=é\r\n" + line + "\r\n")
		shown, _ := conceal(t, ".env", text)
		shown, _ = wide.NewDecoder().String(shown)
		if !regexp.MustCompile("^NAME=é\r\nAPI_KEY=cordon\\w{18}\r\n$").MatchString(shown) {
			t.Errorf("UTF-16 became %q", shown)
		}
	}
}

func TestPrivateKeyBecomesAnotherThatWorks(t *testing.T) {
	rsaKey, _ := rsa.GenerateKey(rand.Reader, 2048)
	ecKey, _ := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	_, edKey, _ := ed25519.GenerateKey(rand.Reader)
	for _, key := range []any{rsaKey, ecKey, edKey} {
		der, _ := x509.MarshalPKCS8PrivateKey(key)
		text := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
		account, _ := json.Marshal(map[string]string{"private_key": text})
		shown, _ := conceal(t, "server.pem", text)
		inJSON, _ := conceal(t, "project-1234.json", string(account))
		var fields map[string]string
		if err := json.Unmarshal([]byte(inJSON), &fields); err != nil {
			t.Fatal(err)
		}
		for _, text := range []string{shown, fields["private_key"]} {
			block, _ := pem.Decode([]byte(text))
			other, err := x509.ParsePKCS8PrivateKey(block.Bytes)
			if err != nil || bytes.Equal(block.Bytes, der) || reflect.TypeOf(other) != reflect.TypeOf(key) {
				t.Errorf("%T became %T: %v", key, other, err)
			}
		}
	}
}

func TestSuccessorIsTheOneValueOfThatName(t *testing.T) {
	_, records := conceal(t, ".env", "API_KEY="+random)
	const next = "Hc4nBpY5tR8vX2mL7wQ9q3kZ"
	for text, want := range map[string]string{"API_KEY=" + next: next, "OTHER_KEY=" + next: "", "API_KEY=" + next + "\nAPI_KEY=1" + next: ""} {
		if got := records[0].SuccessorIn([]byte(text)); string(got) != want || records[0].ValueIn([]byte(text)) != nil {
			t.Errorf("%q has the successor %q", text, got)
		}
	}
}

func TestWhichFilesAreSettings(t *testing.T) {
	for want, names := range map[bool]string{
		true:  ".env a/.env.local prod.env .envrc .dev.vars .npmrc .git/config appsettings.Development.json local.yaml prod.tfvars secrets/db docker-compose.override.yml",
		false: "main.go env.ts .env.d.ts package.json data.json tsconfig.json keyboard.txt README",
	} {
		for name := range strings.FieldsSeq(names) {
			if IsSettings(name) != want {
				t.Errorf("IsSettings(%q) is not %v", name, want)
			}
		}
	}
}

func TestFirstRunsAgreeOnTheKey(t *testing.T) {
	dir := t.TempDir()
	var keys [8]Key
	var runs sync.WaitGroup
	for i := range keys {
		runs.Go(func() { keys[i], _ = KeyFor(dir, "/project") })
	}
	runs.Wait()
	other, _ := KeyFor(dir, "/other")
	for _, key := range keys {
		if key != keys[0] || key == other || key == (Key{}) {
			t.Fatal("the keys differ within a workspace, or agree between two")
		}
	}
	if err := os.Truncate(dir+"/"+keyFile, 0); err != nil {
		t.Fatal(err)
	}
	if key, err := KeyFor(dir, "/project"); err != nil || key == keys[0] {
		t.Errorf("an empty key was not replaced: %v", err)
	}
}

func FuzzConcealIsUndone(f *testing.F) {
	f.Add("API_KEY=" + random + "\nURL=https://u:" + random + "x@h.test/\n")
	f.Add("\xff\xfeK\x00=\x00")
	f.Fuzz(func(t *testing.T, text string) {
		conceal(t, ".env", text)
		conceal(t, "notes.md", text)
	})
}
