package credential

import (
	"encoding/json"
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

const (
	random = "Z3k9Qw7Lm2Xv8Rt5YpB4"
	issued = "ghp_" + random
)

func mark(text string, found []Finding) string {
	return Replace(text, found, func(_ Finding, value string) string { return "«" + value + "»" })
}

func standIn(text string, found []Finding) string {
	return Replace(text, found, func(Finding, string) string { return "standIn1" })
}

func TestFindingsSayNameAndPrefix(t *testing.T) {
	got := InFile("app/.env", []byte("A=1\nexport GH="+issued+"\nURL=https://a.test/?sig="+random))
	if want := []Finding{{14, 38, "GH", 4}, {63, 83, "sig", 0}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestInValue(t *testing.T) {
	for _, c := range [][2]string{
		{"DB_PASSWORD", "«Summer2024!»"}, {"DB_PASSWORD", "${X}"}, {"PWD", "/home/me"}, {"pwd", "allow"}, {"auth", "oauth"},
		{"passphrase", "optional; leave empty if not used."}, {"password", "proxypass"}, // from Maven's own settings.xml
		{"sort_key", "last_modified_time"}, {"Authorization", "Bearer «made-up-1»"}, {"client_id", random}, {"client_id", "«" + issued + "»"},
		{"", "«" + random + "»"}, {"URL", "postgres://u:made-up@localhost/db"}, {"URL", "postgres://u:«made-up»@localhost.corp.test/db"},
		{"URL", "postgres://u:«" + issued + "»@localhost/db"}, {"URL", "postgres://u:«a/b#c»@db.test/db"},
	} {
		value := unmark("", c[1]).text
		if got := mark(value, InValue(c[0], value)); got != c[1] {
			t.Errorf("%s: got %s, want %s", c[0], got, c[1])
		}
	}
}

func TestDatabasePasswordsDependOnTheHost(t *testing.T) {
	for _, c := range [][2]string{
		{".env", "MYSQL_DSN=app:«Zk29fjQp0Lm3vB»@tcp(HOST:3306)/app"},
		{".env", "MYSQL_DSN=app:«" + random + "»@tcp(HOST)/app"},
		{".env", "MIGRATE=mysql://app:«made-up»@tcp(HOST:3306)/app"},
		{"a.md", `sql.Open("mysql", "app:«p@ss:1»@tcp(HOST)/app")`},
		{".env", `D_DSN="host=HOST user=app password=«correcthorse» dbname=app"`},
		{".env", `D_DSN="password='«correct horse»' host=HOST"`},
		{"a.json", `{"Main": "Data Source=HOST,1433; User Id=app; Password=«correct&horse»;"}`},
		{"a.json", `{"Main": "Server=HOST;Uid=app;Pwd=«horses»"}`},
		{".env", "D=jdbc:sqlserver://HOST;user=app;password=«correcthorse»"},
		{"wp-config.php", "<?php\ndefine( 'DB_PASSWORD', '«Zk29fjQp0Lm3vB»' );\n// define('DB_HOST', 'db.test');\ndefine(\"DB_HOST\", \"HOST\");"},
		{".env", "POSTGRES_PASSWORD=«dev12345x»\nDATABASE_URL=postgres://app:${POSTGRES_PASSWORD}@HOST/app"},
		{".env", "H=HOST\nPG_PASSWORD=«dev12345x»\nDSN=app:$PG_PASSWORD@tcp(${H}:3306)/app"},
		{".env", "PG_PASSWORD=«dev12345x»\nA=postgres://a:${PG_PASSWORD}@HOST/a\nB=postgres://a:${PG_PASSWORD}@localhost/a"},
		{"database.yml", "default: &default\n  host: HOST\ntest:\n  <<: *default\n  password: «dev12345x»"},
		{"database.yml", "development: &dev\n  password: «dev12345x»\ntest:\n  <<: *dev\n  host: HOST"},
	} {
		for host, want := range map[string]string{"db.prod.test": c[1], "localhost": unmark("", c[1]).text} {
			want = strings.NewReplacer("DB_HOST", "DB_HOST", "HOST", host).Replace(want)
			text := unmark("", want).text
			if got := mark(text, InFile(c[0], []byte(text))); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		}
	}
}

func TestPasswordsWithNoHost(t *testing.T) {
	for _, c := range [][2]string{
		{"config/database.yml", "default: &default\n  pool: 5\ndevelopment:\n  <<: *default\n  password: dev12345x\n" +
			"test:\n  primary:\n    password: dev12345y\nproduction:\n  <<: *default\n  password: «made-up-1»"},
		{"database.yml", "development: &dev\n  password: «made-up-1»\nproduction:\n  <<: *dev"},
		{"database.yml", "test:\n  <<: [*a, *b]\n  password: «made-up-1»"},
		{"mail.yml", "development:\n  password: «made-up-1»"},
		{"a.py", "connect(host=name, password=chosen)\nconnect(password=chosen, host=name)"},
	} {
		text := unmark("", c[1]).text
		if got := mark(text, InFile(c[0], []byte(text))); got != c[1] {
			t.Errorf("got  %s\nwant %s", got, c[1])
		}
	}
}

func TestInArguments(t *testing.T) {
	for _, want := range []string{
		"curl|-u|me:«made-up»|-H|Authorization: Bearer «made-up-1»|https://a.test/hook/«" + random + "»",
		"tool|--password|«made-up»|--token=«made-up-1»|--key|name|--secret|--verbose|«" + random + "»",
		"env|API_KEY=«made-up-1»|sh|-c|run --api-key «made-up-2» && make",
		"mysql|-h|db.test|-p«made-up»", "mysql|-h|localhost|-pmade-up", "docker|run|-u|1000:1000|-p8080:80",
		"npm|config|set|//r.test/:_authToken|«3f2b8c1e-9a4d-4e7b-b1c6-5d8e2f0a7c93»", "aws|configure|set|aws_secret_access_key|«made-up-1»",
		"git|config|--global|github.token|«made-up-1»", "git|config|user.name|Test",
		"git|checkout|9f86d081884c7d659a2feaa0c55ad015a3bf4f1b|--|src/v2/HTTP2Client.go",
	} {
		args := strings.Split(unmark("", want).text, "|")
		for i, found := range InArguments(args) {
			args[i] = mark(args[i], found)
		}
		if got := strings.Join(args, "|"); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestWindowsFilesGiveTheSameFindings(t *testing.T) {
	values := func(name, text string) (list []string) {
		for _, f := range InFile(name, []byte(text)) {
			list = append(list, text[f.Start:f.End])
		}
		return list
	}
	for _, s := range readSamples(t, "tuning", 0) {
		if got, want := values(s.name, "\uFEFF"+strings.ReplaceAll(s.text, "\n", "\r\n")), values(s.name, s.text); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", s.name, got, want)
		}
	}
}

func TestYAMLAndXMLStayValid(t *testing.T) {
	for _, s := range readSamples(t, "tuning", 0) {
		replaced := []byte(standIn(s.text, InFile(s.name, []byte(s.text))))
		var err error
		if strings.HasSuffix(s.name, ".yaml") || s.name == ".kube/config" {
			err = yaml.Unmarshal(replaced, new(any))
		} else if s.text[0] == '<' {
			err = xml.Unmarshal(replaced, new(struct{}))
		}
		if err != nil {
			t.Errorf("%s: %v", s.name, err)
		}
	}
}

var formats = []string{"a.json", "a.toml", "a.yaml", ".env", ".envrc", ".npmrc", ".netrc", ".pgpass", "a.xml", "config", "a.md", "a.php", "database.yml"}

func FuzzInFile(f *testing.F) {
	for _, s := range readSamples(f, "tuning", 0) {
		f.Add(s.text[:min(len(s.text), 600)])
	}
	f.Add(`{"password": 123456, "a": "\u0041` + random + `\\"}`)
	f.Fuzz(func(t *testing.T, text string) {
		InArguments(strings.Fields(text))
		Kind(text)
		for _, name := range formats {
			end := 0
			for _, found := range InFile(name, []byte(text)) {
				if found.Start < end || found.End <= found.Start+found.Prefix || found.End > len(text) {
					t.Fatalf("%s: %v after %d", name, found, end)
				}
				end = found.End
			}
		}
		inside, _ := json.Marshal(map[string][]string{"args": {text}, text: nil})
		for _, data := range [][]byte{[]byte(text), inside} {
			if got := standIn(string(data), InFile("a.json", data)); json.Valid(data) && !json.Valid([]byte(got)) {
				t.Errorf("%s became %s", data, got)
			}
		}
	})
}

// BenchmarkRepeated shows that no input costs much more than another of its size.
func BenchmarkRepeated(b *testing.B) {
	for _, unit := range []string{
		"a", "a.", "a/", "a=", "token=", "token:", "token=\"", "id=", "key='a ", "--token ", "-u ", "a://", "a://a:", "sk-", "eyJ.", "[", "{a:", "- ", "a: |\n", "a: '\n", "<a ", "<a>",
		"a=\"\n", "a=<<b\n", "/*", "\\", "host=", "@tcp(", "host=a pwd=b,", "define('", "Bearer ", pemBegin, pemBegin + "PRIVATE KEY-----\n", "a=" + pemBegin + "\n", "\r", "a=b\r",
	} {
		b.Run(unit, func(b *testing.B) {
			data := []byte(strings.Repeat(unit, 256<<10/len(unit)))
			b.SetBytes(int64(len(data) * len(formats)))
			for b.Loop() {
				for _, name := range formats {
					InFile(name, data)
				}
			}
		})
	}
}

func BenchmarkInFile(b *testing.B) {
	samples, size := readSamples(b, "tuning", 0), 0
	for _, s := range samples {
		size += len(s.text)
	}
	b.SetBytes(int64(size))
	for b.Loop() {
		for _, s := range samples {
			InFile(s.name, []byte(s.text))
		}
	}
}
