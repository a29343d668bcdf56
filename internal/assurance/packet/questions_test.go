package packet

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

func TestFiveToolsTakeFewAnswers(t *testing.T) {
	r := newRig(t)
	r.dir = t.TempDir()
	text, _, _ := strings.Cut(governing, "tools:")
	text += "tools:\n"
	for i := range 5 {
		text += fmt.Sprintf("  tool%d: {target: shop, request: POST /%d, approve: %q}\n", i, i, []string{"true", "false", "1 < 2"}[i%3])
	}
	r.write("cordon.yaml", text)
	p := must(Draft(r.dir, must(contractfile.Load(r.dir+"/cordon.yaml", r.dir)), ""))
	must(p.Save())
	var asked []string
	for open := p.Questions(); len(open) > 0; open = p.Questions() {
		q := open[0]
		asked = append(asked, q.About+" "+q.Text)
		if len(asked) == 1 { // while the question waits
			r.edit(Boundary, "requester: #", "requester: support # mine\n#")
			r.edit(Boundary, "data_classification: #", "# also mine\ndata_classification: #")
		}
		answer, given := map[string]string{"risk_tier": "low", "objective": "1m", "path": r.dir, "approver": "bea"}[q.field.name]
		if !given {
			answer = `it's "so": #1`
		} else if q.field.name != "approver" && p.Answer(q, "nonsense") == nil {
			t.Errorf("%s takes any text", q.field.name)
		}
		if p.Answer(q, "?") == nil {
			t.Errorf("%s takes no answer for one", q.field.name)
		}
		must(0, p.Answer(q, answer))
	}
	if text := r.text(Boundary); !strings.Contains(text, "requester: support # mine") || !strings.Contains(text, "# also mine") {
		t.Error(text)
	}
	if len(asked) != 18-1 { // 11 for any workload, one for each tool and the secret, and one for the writes that nobody approves; less the edit
		t.Errorf("%d questions:\n%s", len(asked), strings.Join(asked, "\n"))
	}
	r.review()
	r.gatesAre("PPPPP", "NNNNN")
	if plan := must(r.load().Plan(nil)); plan.Approver != "bea" || plan.Triggers[5].Objective.Minutes() != 1 || plan.Checks[0] != `it's "so": #1` {
		t.Errorf("%+v", plan)
	}
	if why := r.load().records[Capability].row("tools", "tool2").at("unattended_because"); why == "" {
		t.Error("a write that is only sometimes approved has no reason")
	}
	r.edit(Boundary, `owner: "it's`, `owner: "another's`)
	r.gatesAre("FPFFF", "NNNNN") // each record that takes its owner from there
}

func TestCommentsStayWhereTheyWerePut(t *testing.T) {
	r := governed(t)
	written := map[string]int{}
	for _, k := range kinds {
		var text string
		for line := range strings.Lines(r.text(k.name)) {
			n := written[k.name]
			if !strings.Contains(line, "#") && strings.TrimSpace(line) != "" {
				line = fmt.Sprintf("# above %d;\n%s # beside %d;\n", n, strings.TrimSuffix(line, "\n"), n)
				written[k.name]++
			}
			text += line
		}
		r.write(k.file(), text+"\n# the end\n")
	}
	r.gatesAre("PPPPP", "NNNNN") // a comment is no answer
	r.edit("cordon", "tools: {pay:", "tools: {refund:")
	r.edit("cordon", "5m", "6m")
	r.init()
	r.review()
	for _, k := range kinds {
		text := r.text(k.name)
		for n := range written[k.name] {
			if above, beside := fmt.Sprintf("# above %d;", n), fmt.Sprintf("# beside %d;", n); strings.Count(text, above) != 1 || strings.Count(text, beside) != 1 {
				t.Fatalf("%s lost or doubled comment %d:\n%s", k.name, n, text)
			}
		}
		if !strings.Contains(text, "# above 0;\nworkload: helper # beside 0;\n") || !strings.Contains(text, "# the end") || strings.Count(text, "yaml-language-server") != 1 {
			t.Error(text)
		}
	}
	if again := r.init(); again != nil {
		t.Errorf("it rewrote %v", again)
	}
}
