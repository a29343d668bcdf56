package verifier

import (
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

func TestLinksThatLeaveAProduct(t *testing.T) {
	for links, want := range map[string]string{
		"out/a=b out/d/c=../a out/e=.":     proof.Accept,
		"out/a=/etc/passwd":                proof.Reject,
		"out/a=../beside":                  proof.Reject,
		"out/a=..":                         proof.Reject,
		"out/d/up=.. out/a=d/up/../beside": proof.Reject, // inside, if read as text
		"out/a=b out/b=a":                  proof.Reject,
	} {
		r := Result{Product: "out"}
		for link := range strings.FieldsSeq(links) {
			name, target, _ := strings.Cut(link, "=")
			r.Entries = append(r.Entries, proof.Entry{Path: name, Type: "link", Target: target})
		}
		if got := Structure(r, contract.Limits{}); got.Verdict != want {
			t.Errorf("%s: %+v", links, got)
		}
	}
	listed := Structure(Result{Entries: []proof.Entry{{Path: "python", Type: "link", Target: "/usr/bin/python3"}}}, contract.Limits{})
	if listed.Verdict != proof.Accept || len(listed.Reasons) != 1 {
		t.Errorf("in a workspace: %+v", listed)
	}
}

func TestOnlyStatusZeroAccepts(t *testing.T) {
	for ending, want := range map[Ending]string{
		{Code: 0}: proof.Accept, {Code: 1}: proof.Reject, {Code: 125}: proof.Reject,
		{Code: 127}: proof.Indeterminate, {Code: 137}: proof.Indeterminate, {Code: 0, Limit: "time"}: proof.Indeterminate,
	} {
		if got := Judge(ending).Verdict; got != want {
			t.Errorf("%+v: %s", ending, got)
		}
	}
}

func TestWhenTheResultMayJudgeItself(t *testing.T) {
	inView := func(name string) bool { return strings.HasSuffix(name, "check.sh") }
	for run, want := range map[string]bool{
		"sh|check.sh": true, "sh|-c|. ./check.sh; true": true, "bash|-o|errexit|check.sh": true, "env|sh|check.sh": true,
		"grep|ok|check.sh": false, "python3|/opt/judge.py|check.sh": false, "sh|-c|true": false,
	} {
		if RunsResultCode(contract.Verifier{Run: strings.Split(run, "|")}, inView) != want {
			t.Errorf("%s: want %v", run, want)
		}
	}
}
