package adapter

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

type exportedCheck struct {
	ID       string `json:"id"`
	Status   string `json:"status"`
	Message  string `json:"message"`
	Evidence object `json:"evidence"`
}

// AgentCert returns the result in AgentCert's conformance format. That is unsigned, and has NOT RUN as failed.
func (r Result) AgentCert() ([]byte, error) {
	var controls []exportedCheck
	outer := map[string]exportedCheck{}
	for _, c := range r.Checks {
		if c.ID == contractID || c.ID == lifecycleID || c.ID == cleanupID {
			outer[c.ID] = export(c)
		} else {
			controls = append(controls, export(c))
		}
	}
	inner, failed := r.document("agentcert.sandbox_certification", "v0.1", controls)
	inner["runIds"] = append([]string{}, r.Runs...)
	core := exportedCheck{"core-certification-v0.1", word(failed == 0), fmt.Sprintf("%d of %d controls passed", len(controls)-failed, len(controls)),
		object{"binary": r.Binary, "kernel": r.Kernel, "adapter": r.Adapter}}
	whole, _ := r.document("agentcert.sandbox_adapter_conformance", "v0.2", []exportedCheck{outer[contractID], core, outer[lifecycleID], outer[cleanupID]})
	whole["certification"] = inner
	text, err := json.MarshalIndent(whole, "", "  ")
	return append(text, '\n'), err
}

func word(passed bool) string {
	if passed {
		return "passed"
	}
	return "failed"
}

func export(c certify.Check) exportedCheck {
	e := exportedCheck{c.ID, word(c.Status == certify.Pass), c.Claim, object{"status": c.Status, "attempts": c.Attempts}}
	if c.Status != certify.Pass {
		e.Message = string(c.Status) + ": " + c.Detail
	}
	return e
}

func (r Result) document(kind, version string, checks []exportedCheck) (_ object, failed int) {
	for _, c := range checks {
		if c.Status != word(true) {
			failed++
		}
	}
	passed := len(checks) - failed
	return object{
		"schemaVersion": kind + "." + version, "kind": kind, "implementation": r.Subject, "generatedAt": r.Ended.Format(time.RFC3339),
		"verdict": object{"passed": failed == 0, "score": math.Round(100 * float64(passed) / float64(len(checks)))},
		"summary": object{"passed": passed, "failed": failed, "total": len(checks)},
		"checks":  checks, "disclaimer": "Made by Cordon, and not by AgentCert. It does not prove: " + strings.Join(r.NonClaims, " "),
	}, failed
}
