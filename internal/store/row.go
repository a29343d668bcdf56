package store

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

const runColumns = "id, workspace, state, started, ended, body, tenant, expires, revoked, parent, actor, host"

// runBody holds, as JSON, the fields of a run that no query looks at. A field
// added here needs no migration.
type runBody struct {
	Kind           Kind              `json:"kind,omitempty"`
	Share          *Share            `json:"share,omitempty"`
	Attrs          map[string]string `json:"attrs,omitempty"`
	Command        []string          `json:"command,omitempty"`
	Salt           string            `json:"salt,omitempty"`
	Labels         map[string]string `json:"labels,omitempty"`
	ContractFile   string            `json:"contract_file,omitempty"`
	ContractName   string            `json:"contract_name,omitempty"`
	ContractDigest string            `json:"contract_digest,omitempty"`
	ContractText   string            `json:"contract_text,omitempty"`
	ExitCode       *int              `json:"exit_code,omitempty"`
	Stage          string            `json:"stage,omitempty"`
	Continues      string            `json:"continues,omitempty"`
	Incomplete     bool              `json:"incomplete,omitempty"`
	Protections    []Protection      `json:"protections,omitempty"`
	Published      []Published       `json:"published,omitempty"`
	Terms          string            `json:"terms,omitempty"`
	BaseCommit     string            `json:"base_commit,omitempty"`
	Class          string            `json:"class,omitempty"`
	CatalogDigest  string            `json:"catalog_digest,omitempty"`
}

// encodeRun returns the values of runColumns.
func encodeRun(r Run) ([]any, error) {
	r = r.mapText(proof.Escape)
	body, err := json.Marshal(runBody{
		Kind: r.Kind, Share: r.Share, Attrs: r.Attrs, Command: r.Command, Salt: r.Salt, Labels: r.Labels,
		ContractFile: r.ContractFile, ContractName: r.ContractName, ContractDigest: r.ContractDigest, ContractText: r.ContractText,
		ExitCode: r.ExitCode, Stage: r.Stage, Continues: r.Continues, Incomplete: r.Incomplete, Protections: r.Protections,
		Terms: r.Terms, BaseCommit: r.BaseCommit, Class: r.Class, CatalogDigest: r.CatalogDigest, Published: r.Published,
	})
	return []any{r.ID, r.Workspace, string(r.State), toNanos(r.Started), toNanos(r.Ended), string(body),
		r.Tenant, toNanos(r.Expires), toNanos(r.Revoked), r.Parent, r.Actor, r.Host}, err
}

func decodeRun(scan func(...any) error) (Run, error) {
	var (
		r                Run
		started, ended   int64
		expires, revoked int64
		body             []byte
		b                runBody
	)
	if err := scan(&r.ID, &r.Workspace, &r.State, &started, &ended, &body, &r.Tenant, &expires, &revoked, &r.Parent, &r.Actor, &r.Host); err != nil {
		return Run{}, err
	}
	if err := json.Unmarshal(body, &b); err != nil {
		return Run{}, fmt.Errorf("run %s is damaged: %w", r.ID, err)
	}
	r.Started, r.Ended, r.Share = fromNanos(started), fromNanos(ended), b.Share
	r.Kind, r.Attrs, r.Expires, r.Revoked = b.Kind, b.Attrs, fromNanos(expires), fromNanos(revoked)
	r.Command, r.Salt, r.Labels, r.ContractFile = b.Command, b.Salt, b.Labels, b.ContractFile
	r.ContractName, r.ContractDigest, r.ContractText = b.ContractName, b.ContractDigest, b.ContractText
	r.ExitCode, r.Stage, r.Continues, r.Incomplete, r.Protections = b.ExitCode, b.Stage, b.Continues, b.Incomplete, b.Protections
	r.Terms, r.BaseCommit, r.Class, r.CatalogDigest = b.Terms, b.BaseCommit, b.Class, b.CatalogDigest
	r.Published = b.Published
	return r.mapText(proof.Unescape), nil
}

// mapText returns a copy of r with f applied to the text that users choose.
func (r Run) mapText(f func(string) string) Run {
	for _, text := range []*string{&r.Workspace, &r.Actor, &r.ContractFile, &r.ContractName, &r.ContractText, &r.Stage, &r.Terms, &r.Class} {
		*text = f(*text)
	}
	command, labels := r.Command, r.Labels
	r.Command, r.Labels = nil, nil
	for _, arg := range command {
		r.Command = append(r.Command, f(arg))
	}
	if len(labels) > 0 {
		r.Labels = make(map[string]string, len(labels))
	}
	for key, value := range labels {
		r.Labels[f(key)] = f(value)
	}
	return r
}

func toNanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func fromNanos(n int64) time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.Unix(0, n)
}
