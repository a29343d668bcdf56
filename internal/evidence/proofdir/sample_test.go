package proofdir

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

var (
	orgSeed, remoteSeed, bundleSeed, otherSeed = proof.Seed{4}, proof.Seed{5}, proof.Seed{6}, proof.Seed{7}

	sampleContract = "version: 1\nname: sample\n"
	sampleCommand  = []string{"make", "report", "\xff"}
	sampleEntries  = []proof.Entry{
		{Path: "out", Type: proof.TypeDir, Mode: 0o755},
		{Path: "out/a\xff\n.txt", Type: proof.TypeFile, Mode: 0o644, Size: 3, Digest: proof.Digest([]byte("ok\n"))},
		{Path: "out/link", Type: proof.TypeLink, Target: "nowhere"},
	}
)

func fullTrust() proof.Trust {
	return proof.Trust{{Role: proof.RoleHost, Name: "ci", Key: public(testSeed)}, {Role: proof.RoleOrganisation, Name: "Acme", Key: public(orgSeed)},
		{Role: proof.RoleVerifier, Name: "review", Key: public(remoteSeed)}, {Role: proof.RoleBundle, Name: "release", Key: public(bundleSeed)}}
}

// A sample is a run with every part that a proof can have. Its hooks let a
// test have the host seal something that the protocol forbids.
type sample struct {
	id              string
	contract, class string // their texts, if not sampleContract
	head            func(*proof.CatalogHead)
	inference       func(*proof.Inference)
	receipt         func(*proof.Receipt)
	events          func([]proof.Event) []proof.Event
}

func hook[T any](f func(*T), value T) T {
	if f != nil {
		f(&value)
	}
	return value
}

func (s sample) source() RunSource {
	if s.id == "" {
		s.id = "0123456789ab"
	}
	s.contract, s.class = cmp.Or(s.contract, sampleContract), cmp.Or(s.class, s.contract, sampleContract)
	class := proof.Digest([]byte(s.class))
	stored := map[string][]byte{}
	attach := func(data []byte) string { stored[proof.Digest(data)] = data; return proof.Digest(data) }
	contract, program, result := proof.Digest([]byte(s.contract)), proof.Digest([]byte("make")), attach(proof.EncodeManifest(sampleEntries))
	catalog := attach(must(proof.Sign(orgSeed.Key(), proof.CatalogType, []proof.Subject{{Name: "catalog", Digest: proof.Digest(nil)}}, hook(s.head, proof.CatalogHead{
		Organisation: "Acme", Version: 7, Expires: testTime.Add(time.Hour).UTC(),
		Classes: map[string]proof.CatalogClass{"report": {ContractDigest: class, ContractText: s.class}}}))))
	inference := attach(must(proof.SignInference(testSeed.Key(), hook(s.inference, proof.Inference{Run: s.id, Analyzer: "rules", AnalyzerDigest: proof.Digest(nil),
		CatalogDigest: catalog, CommandDigest: proof.CommandDigest(sampleCommand), ExecutableDigest: program, Candidates: []proof.Candidate{{Class: "report", Confidence: 0.9}}, Time: testTime}))))
	type detail = map[string]any
	events := []proof.Event{
		{Kind: proof.KindStart, Actor: "ann", ContractDigest: contract, Detail: detail{"run": s.id, "workspace": "/w", "program": "make",
			"command_digest": proof.CommandDigest(sampleCommand), "labels": detail{"job": "7\xff"}, "base_commit": strings.Repeat("ab", 20)}},
		{Kind: "protections", Detail: detail{"protections": []Protection{{"files", "Landlock", "enforced"}, {"memory", "none", "waived"}}}},
		{Kind: proof.KindCatalog, Detail: detail{"catalog": catalog, "version": 7, "organisation": "Acme", "class": "report", "class_contract_digest": class,
			"uid": 1000, "executable_digest": program, "inference": inference, "attachments": []string{catalog, inference}}},
		{Kind: proof.KindAction, Action: "a1", Type: "request", Resource: "GET https://a.test:443/x", Decision: "allow"},
		{Kind: proof.KindAction, Action: "a2", Type: "request", Resource: "GET https://a.test:443/y", Decision: "allow"},
		{Kind: proof.KindAction, Action: "a3", Type: "connect", Resource: "b.test:443", Decision: "deny", Code: "NETWORK_DENIED"},
		{Kind: "end", Detail: detail{"exit_code": 0}},
		{Kind: proof.KindResult, Detail: detail{"manifest": result, "entries": len(sampleEntries), "attachments": []string{result}}},
	}
	var receipts []string
	for _, name := range []string{"structure", "review"} {
		r := proof.Receipt{Run: s.id, Verifier: name, Nonce: "nonce-" + name, ContractDigest: contract, Result: result, Verdict: proof.Accept, Profile: "strict", Time: testTime}
		signer, asked := testSeed, detail{"verifier": name, "nonce": r.Nonce, "result": result}
		answer := detail{"verifier": name, "nonce": r.Nonce, "result": result, "verdict": proof.Accept}
		if name == "review" {
			signer, r.Profile = remoteSeed, "remote"
			r, asked["key"], answer["key"] = hook(s.receipt, r), proof.EncodeKey(public(signer)), proof.EncodeKey(public(signer))
		}
		digest := attach(must(proof.SignReceipt(signer.Key(), r)))
		answer["receipt"], answer["attachments"], receipts = digest, []string{digest}, append(receipts, digest)
		events = append(events, proof.Event{Kind: proof.KindChallenge, Detail: asked}, proof.Event{Kind: proof.KindReceipt, Detail: answer})
	}
	events = append(events, proof.Event{Kind: proof.KindAction, Action: "p1", Type: "promote", Decision: "allow", Detail: detail{"result": result,
		"verifiers": []string{"structure", "review"}, "receipts": receipts, "destination": "/srv", "attachments": []string{result}}},
		proof.Event{Kind: proof.KindOutcome, Action: "p1", Outcome: "applied"})
	if s.events != nil {
		events = s.events(events)
	}
	return RunSource{LogSource: sealed(proof.RunOrigin(s.id), events), ID: s.id, Contract: s.contract, Command: sampleCommand,
		Attachment: func(digest string) ([]byte, error) { return stored[digest], nil }}
}

// The positions of the sample's events.
const atEnd, atChallenge, atReceipt, atPromote = 6, 10, 11, 12

func sealed(origin string, events []proof.Event) LogSource {
	var (
		tree  proof.Tree
		lines [][]byte
	)
	for i, e := range events {
		e.Seq = int64(i + 1)
		if e.Time.IsZero() {
			e.Time = testTime
		}
		lines = append(lines, must(e.MarshalJSON()))
		tree.Add(lines[i])
	}
	return LogSource{Checkpoint: must(proof.Checkpoint{Origin: origin, Size: tree.Size(), Root: tree.Root()}.Sign(testSeed.Key())), Events: func(visit func([]byte) error) (err error) {
		for i := 0; i < len(lines) && err == nil; i++ {
			err = visit(lines[i])
		}
		return err
	}}
}

type memoryFile struct {
	bytes.Buffer
	into *fstest.MapFile
}

func (m *memoryFile) Close() error { m.into.Data = m.Bytes(); return nil }

func exporter(dir fstest.MapFS) Exporter {
	return Exporter{Key: testSeed.Key(), Bundle: bundleSeed.Key(), Create: func(name string) (io.WriteCloser, error) {
		dir[name] = new(fstest.MapFile)
		return &memoryFile{into: dir[name]}, nil
	}}
}

func (s sample) export() fstest.MapFS {
	dir := fstest.MapFS{}
	return must(dir, exporter(dir).Run(s.source()))
}

// resign has key sign the statement again, after an edit and over the files as they now are.
func resign(dir fstest.MapFS, key ed25519.PrivateKey, edit func(*runPredicate)) {
	var p runPredicate
	subjects := must(must(proof.ParseEnvelope(dir[statementFile].Data)).Read(RunType, &p))
	for i, s := range subjects {
		subjects[i].Digest = proof.Digest(dir[s.Name].Data)
	}
	signed := must(proof.Sign(key, RunType, subjects, hook(edit, p)))
	dir[statementFile] = &fstest.MapFile{Data: signed}
	dir[bundleFile] = &fstest.MapFile{Data: must(proof.Sign(bundleSeed.Key(), BundleType, nil, bundlePredicate{proof.Digest(signed)}))}
}

func verifies(t *testing.T, dir fstest.MapFS, o Options) *Report {
	t.Helper()
	report, err := Verify(dir, o)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func breaks(t *testing.T, dir fstest.MapFS, o Options, binding, reason string) {
	t.Helper()
	_, err := Verify(dir, o)
	if b := (*BrokenError)(nil); !errors.As(err, &b) || b.Binding != binding || !strings.Contains(b.Reason, reason) {
		t.Errorf("want %s: ...%s..., got: %v", binding, reason, err)
	}
}

func mentions(t *testing.T, lines []string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, text) }) {
			t.Errorf("want %q in:\n%s", text, strings.Join(lines, "\n"))
		}
	}
}

var (
	testSeed = proof.Seed{1, 2, 3}
	testTime = time.Date(2026, 1, 2, 4, 4, 5, 6, time.FixedZone("", 3600))
)

func public(s proof.Seed) ed25519.PublicKey { return s.Key().Public().(ed25519.PublicKey) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
