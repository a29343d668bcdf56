package packet

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// An aspect is a part of the workload that can change by itself.
type aspect string

const (
	workload      aspect = "workload"
	permission    aspect = "permission"
	policy        aspect = "policy"
	runtime       aspect = "runtime"
	provider      aspect = "provider"
	configuration aspect = "configuration" // the contract's very text
)

// A Subject is what a packet is about, as it is now or was when it was exported.
type Subject struct {
	Contract  string            `json:"contract,omitempty"`  // resolved; empty if Cordon does not run the workload
	Artifacts map[string]string `json:"artifacts,omitempty"` // the digests of those that have a path
	// Binary and Kernel are what Cordon's own observations depend on.
	Binary string `json:"binary"`
	Kernel string `json:"kernel"`
}

// A Binding says which state of which workload was observed.
type Binding struct {
	Packet   string            `json:"packet,omitempty"` // tells apart two packets whose workloads share a name
	Workload string            `json:"workload"`
	Revision string            `json:"revision"`
	Basis    map[aspect]string `json:"basis"`
}

// terms is a resolved contract.
type terms object

func parseTerms(resolved string) (terms, error) {
	var t object // decoded as terms, the inner mappings would be terms too
	if err := yaml.Unmarshal([]byte(resolved), &t); err != nil {
		return nil, fmt.Errorf("read the resolved contract: %w", err)
	}
	return t, nil
}

func (t terms) section(name string) terms {
	section, _ := t[name].(object)
	return section
}

func (t terms) list(name string) []any {
	items, _ := t[name].([]any)
	return items
}

func (t terms) text(name string) string {
	if t[name] == nil {
		return ""
	} else if items := t.list(name); items != nil {
		words := make([]string, len(items))
		for i, item := range items {
			words[i] = fmt.Sprint(item)
		}
		return strings.Join(words, " or ")
	}
	return fmt.Sprint(t[name])
}

// aspectOf sorts a contract's keys. One that is not listed is a permission, which reopens the most.
var aspectOf = map[string]aspect{
	"name": workload, "limits": runtime, "waive": runtime,
	"budgets": policy, "verify": policy, "files.protect": policy,
	"targets": provider, "network.resolve": provider, "network.proxy": provider, "network.proxy_auth": provider, "network.no_proxy": provider, "network.ca_files": provider,
	"secrets.*.from": provider, "secrets.*.refresh": provider,
	"tools.*.allow": policy, "tools.*.approve": policy, "tools.*.approval": policy, "tools.*.cost": policy,
	"tools.*.observe": policy, "tools.*.expect": policy, "tools.*.undo": policy, "tools.*.why": policy, "tools.*.description": policy,
}

func (t terms) sort(into map[aspect]object, path, pattern string) {
	for key, value := range t {
		here, like := strings.TrimPrefix(path+"."+key, "."), strings.TrimPrefix(pattern+"."+key, ".")
		if pattern == "tools" || pattern == "secrets" {
			like = pattern + ".*"
		}
		inner, deeper := value.(object)
		if a, listed := aspectOf[like]; listed {
			into[a][here] = value
		} else if deeper && len(inner) > 0 {
			terms(inner).sort(into, here, like)
		} else {
			into[permission][here] = value
		}
	}
}

func digestOf(value any) string {
	text, _ := json.Marshal(value) // of what was parsed from YAML or JSON
	return proof.Digest(text)
}

// Binding returns the state of the workload.
func (p *Packet) Binding() Binding {
	desired := p.records[Desired]
	b := Binding{Packet: p.records[Boundary].at("packet"), Workload: p.records[Boundary].at("workload"), Revision: p.records[Boundary].at("revision"), Basis: map[aspect]string{}}
	parts := map[aspect]object{workload: {"workload": b.Workload, "revision": b.Revision}, permission: {}, policy: {}, runtime: {}, provider: {}, configuration: {}}
	for _, row := range desired.rows("artifacts") {
		parts[workload]["artifact "+row.at("id")] = row.at("digest") + p.Artifacts[row.at("id")]
	}
	p.terms.sort(parts, "", "")
	for line := range strings.Lines(p.Contract) { // a file of roots is there as its digest
		for _, file := range p.terms.section("network").list("ca_files") {
			if strings.HasPrefix(line, "# sha256:") && strings.HasSuffix(line, path.Base(fmt.Sprint(file))+"\n") {
				parts[provider][line] = true
			}
		}
	}
	parts[configuration]["contract"] = p.Contract
	if p.Contract == "" {
		parts[policy]["pin"] = desired.at("policy_revision")
	}
	for a, part := range parts {
		part["pinned"] = desired.get("pins").at(string(a))
		b.Basis[a] = digestOf(part)[len("sha256:"):][:32]
	}
	return b
}

// changes lists those of aspects in which b differs from now.
func (b Binding) changes(now Binding, aspects []aspect) (changed []string) {
	for _, a := range aspects {
		if b.Basis[a] != now.Basis[a] {
			changed = append(changed, string(a))
		}
	}
	return changed
}
