package packet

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
var page string

// HTML returns one page that loads nothing and runs nothing.
func (p *Packet) HTML(r *Result) ([]byte, error) {
	t, err := template.New("page").Funcs(template.FuncMap{
		"text":  func(text string) string { return safetext.Text(text, "\n\t") },
		"class": func(s certify.Status) string { return strings.ToLower(string(s)) },
		"add":   func(a, b int) int { return a + b },
	}).Parse(page)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = t.Execute(&out, p.document(r))
	return out.Bytes(), err
}

// markdown makes any text one line that no renderer takes for markup or a link.
func markdown(text string) string {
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
func (p *Packet) Markdown(r *Result) []byte {
	d := p.document(r)
	var out bytes.Buffer
	fmt.Fprintf(&out, "# Adoption packet: %s\n\nRevision %s, as of %s.\n\n", markdown(d.Workload), markdown(d.Revision), d.Date)
	if d.Fictional {
		out.WriteString("**This packet is fictional.** It is an example, and describes no real deployment.\n\n")
	}
	out.WriteString("| Claim | Holds | Meaning | It lacks |\n|---|---|---|---|\n")
	for _, c := range d.Claims {
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", c.Name, map[bool]string{true: "**yes**", false: "no"}[c.Holds], c.Meaning, markdown(strings.Join(c.Lacks, "; ")))
	}
	for _, part := range d.Parts {
		fmt.Fprintf(&out, "\n%s %s\n", map[bool]string{true: "###", false: "##"}[part.Minor], part.Title)
		if part.Intro != "" && part.Map == nil {
			fmt.Fprintf(&out, "\n%s\n", markdown(part.Intro))
		}
		if len(part.Facts)+len(part.Items) > 0 {
			out.WriteByte('\n')
		}
		for _, fact := range part.Facts {
			fmt.Fprintf(&out, "- **%s:** %s\n", fact[0], markdown(fact[1]))
		}
		for _, item := range part.Items {
			fmt.Fprintf(&out, "- %s\n", markdown(item))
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

func (c cell) markdown() string {
	text := markdown(cmp.Or(c.Text, c.Code))
	if c.Text != "" && c.Code != "" {
		text += " (" + markdown(c.Code) + ")"
	}
	if c.Status != "" {
		text = "**" + c.Status.Words() + "**"
	}
	if c.Note != "" {
		text += " (" + markdown(c.Note) + ")"
	}
	return text
}
