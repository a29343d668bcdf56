package page

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"strings"
	"unicode"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/base/safetext"
)

//go:embed page.html
var layout string

// HTML returns one page that loads nothing and runs nothing.
func (d Document) HTML() ([]byte, error) {
	t, err := template.New("page").Funcs(template.FuncMap{
		"text":  func(text string) string { return safetext.Text(text, "\n\t") },
		"class": func(s certify.Status) string { return strings.ToLower(string(s)) },
		"add":   func(a, b int) int { return a + b },
	}).Parse(layout)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = t.Execute(&out, d)
	return out.Bytes(), err
}

// Escape makes any text one line of Markdown that no renderer takes for markup or a link.
func Escape(text string) string {
	var out strings.Builder
	text = safetext.Text(strings.Join(strings.Fields(text), " "), "")
	for i, r := range text {
		leads := i == 0 && (r == '-' || r == '+' || r == '=') || (r == '.' || r == ')') && strings.TrimFunc(text[:i], unicode.IsDigit) == ""
		links := r == ':' && strings.HasPrefix(text[i:], "://") || r == '.' && strings.HasSuffix(strings.ToLower(text[:i]), "www")
		if leads || links || strings.ContainsRune("\\`*_[]<>|#&~!$@", r) {
			out.WriteByte('\\')
		}
		out.WriteRune(r)
	}
	return out.String()
}

// Markdown returns the same document, with the drawings left to their tables.
func (d Document) Markdown() []byte {
	var out bytes.Buffer
	fmt.Fprintf(&out, "# Adoption packet: %s\n\nRevision %s, as of %s.\n\n", Escape(d.Workload), Escape(d.Revision), d.Date)
	if d.Fictional {
		out.WriteString("**This packet is fictional.** It is an example, and describes no real deployment.\n\n")
	}
	out.WriteString("| Claim | Holds | Meaning | It lacks |\n|---|---|---|---|\n")
	for _, c := range d.Claims {
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", c.Name, map[bool]string{true: "**yes**", false: "no"}[c.Holds], c.Meaning, Escape(strings.Join(c.Lacks, "; ")))
	}
	for _, part := range d.Parts {
		fmt.Fprintf(&out, "\n%s %s\n", map[bool]string{true: "###", false: "##"}[part.Minor], part.Title)
		if part.Intro != "" && part.Map == nil {
			fmt.Fprintf(&out, "\n%s\n", Escape(part.Intro))
		}
		if len(part.Facts)+len(part.Items) > 0 {
			out.WriteByte('\n')
		}
		for _, fact := range part.Facts {
			fmt.Fprintf(&out, "- **%s:** %s\n", fact[0], Escape(fact[1]))
		}
		for _, item := range part.Items {
			fmt.Fprintf(&out, "- %s\n", Escape(item))
		}
		if part.Head != nil {
			fmt.Fprintf(&out, "\n| %s |\n|%s\n", strings.Join(part.Head, " | "), strings.Repeat("---|", len(part.Head)))
		}
		for _, row := range part.Rows {
			for _, c := range row {
				fmt.Fprintf(&out, "| %s ", c.markdown())
			}
			out.WriteString("|\n")
		}
	}
	return out.Bytes()
}

func (c Cell) markdown() string {
	text := Escape(cmp.Or(c.Text, c.Code))
	if c.Text != "" && c.Code != "" {
		text += " (" + Escape(c.Code) + ")"
	}
	if c.Status != "" {
		text = "**" + c.Status.Words() + "**"
	}
	if c.Note != "" {
		text += " (" + Escape(c.Note) + ")"
	}
	return text
}
