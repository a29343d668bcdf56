package proofdir

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

func trusting() Options { return Options{Trust: fullTrust()} }

func with(dir fstest.MapFS, name string, file *fstest.MapFile) fstest.MapFS {
	dir = maps.Clone(dir)
	dir[name] = file
	if file == nil {
		delete(dir, name)
	}
	return dir
}

func TestFrozenProof(t *testing.T) {
	trust := must(proof.ParseTrust(must(os.ReadFile("testdata/proof.trust"))))
	report, err := Verify(os.DirFS("testdata/proof"), Options{Trust: trust})
	if err != nil {
		t.Fatal(err)
	}
	mentions(t, report.Claims, `request "a.test:443", 2 times`, `connect "b.test:443", 1 time, NETWORK_DENIED`, "Enforced: files",
		`organisation key "Acme"`, `verifier key "review"`, `bundle key "release"`, "promoted to /srv", "confidence 0.9", `"report" "\xff"`)
	mentions(t, report.NonClaims, "memory, which was waived", "That the host was honest")
}

func TestEveryFileIsBound(t *testing.T) {
	dir := sample{}.export()
	verifies(t, dir, trusting())
	other := sample{id: "ba9876543210"}.export()
	for name, file := range dir {
		for at := 0; at < len(file.Data); at += 1 + len(file.Data)/97 {
			changed := bytes.Clone(file.Data)
			changed[at] ^= 1
			breaks(t, with(dir, name, &fstest.MapFile{Data: changed}), trusting(), name, "")
		}
		breaks(t, with(dir, name, &fstest.MapFile{Data: append(bytes.Clone(file.Data), '\n')}), trusting(), name, "")
		breaks(t, with(dir, name, nil), trusting(), name, "missing")
		for _, mode := range []fs.FileMode{fs.ModeSymlink, fs.ModeNamedPipe, fs.ModeDir} {
			breaks(t, with(dir, name, &fstest.MapFile{Data: file.Data, Mode: mode}), trusting(), name, "not a regular file")
		}
		breaks(t, with(dir, name+".old", file), trusting(), name+".old", "added")
		for second, instead := range dir {
			if second != name {
				breaks(t, with(dir, name, instead), trusting(), name, "")
			}
		}
		if instead := other[name]; instead != nil && !bytes.Equal(instead.Data, file.Data) {
			if _, err := Verify(with(dir, name, instead), trusting()); err == nil {
				t.Errorf("another run's %s was taken", name)
			}
		}
	}
	breaks(t, with(dir, "empty", &fstest.MapFile{Mode: fs.ModeDir}), trusting(), "empty", "added")
}

func TestEveryEventIsBound(t *testing.T) {
	dir := sample{}.export()
	lines := slices.Collect(bytes.Lines(dir[eventsFile].Data))
	for i, line := range lines {
		swapped, next := slices.Clone(lines), (i+1)%len(lines)
		swapped[i], swapped[next] = swapped[next], line
		for _, log := range [][][]byte{swapped, slices.Concat(lines[:i], lines[i+1:]), slices.Concat(lines[:i+1], lines[i:]),
			slices.Concat(lines[:i], [][]byte{bytes.Replace(line, []byte("2026"), []byte("2027"), 1)}, lines[i+1:])} {
			forged := with(dir, eventsFile, &fstest.MapFile{Data: bytes.Join(log, nil)})
			breaks(t, forged, trusting(), eventsFile, "does not match its checkpoint")
			resign(forged, testSeed.Key(), nil) // the checkpoint binds them by itself too
			breaks(t, forged, trusting(), eventsFile, "does not match its checkpoint")
		}
	}
}

func TestProofWithItsTailCutOff(t *testing.T) {
	whole := sample{}.export()
	early := sample{events: func(e []proof.Event) []proof.Event { return e[:atPromote] }}.export()
	breaks(t, with(whole, eventsFile, early[eventsFile]), trusting(), eventsFile, "tail is cut off")
	mentions(t, verifies(t, early, trusting()).NonClaims, "That the log ends here")

	since := func(dir fstest.MapFS) Options { return Options{Trust: fullTrust(), Earlier: dir[checkpointFile].Data} }
	mentions(t, verifies(t, whole, since(early)).Claims, "extends the earlier checkpoint")
	breaks(t, early, since(whole), "earlier checkpoint", "tail is cut off")
	breaks(t, sample{events: func(e []proof.Event) []proof.Event { e[5].Resource = "c.test:443"; return e }}.export(), since(early), "earlier checkpoint", "rewritten")
	breaks(t, whole, since(sample{id: "ba9876543210"}.export()), "earlier checkpoint", "is for")
}

func TestEachRoleNeedsItsOwnKey(t *testing.T) {
	dir := sample{}.export()
	alone := verifies(t, dir, Options{Key: public(testSeed)})
	mentions(t, alone.NonClaims, "no organisation key", "no verifier key", "no bundle key")
	breaks(t, dir, Options{Key: public(otherSeed)}, statementFile, "no valid signature")
	breaks(t, dir, Options{}, statementFile, "no valid signature")
	for i, binding := range []string{statementFile, "catalog", "receipt", bundleFile} {
		trust := fullTrust()
		right, wrongRole := trust[i].Key, trust[(i+1)%len(trust)].Role
		trust[i].Key = public(otherSeed)
		breaks(t, dir, Options{Trust: append(trust, proof.TrustedKey{Role: wrongRole, Name: "misplaced", Key: right})}, binding, "")
	}
	resign(dir, bundleSeed.Key(), nil)
	breaks(t, dir, trusting(), statementFile, "the host's signature")
}

func TestRetiredKey(t *testing.T) {
	dir := fstest.MapFS{}
	x := exporter(dir)
	x.Key = otherSeed.Key()
	if x.Run(sample{}.source()) == nil {
		t.Fatal("a log that an unknown key sealed was exported")
	}
	x.Earlier = []ed25519.PublicKey{public(testSeed)}
	must(0, x.Run(sample{}.source()))
	mentions(t, verifies(t, dir, Options{Key: public(otherSeed)}).NonClaims, "retired key")
	current := proof.Trust{{Role: proof.RoleHost, Name: "current", Key: public(otherSeed)}}
	breaks(t, dir, Options{Trust: current}, "inference", "no valid signature")
	verifies(t, dir, Options{Trust: append(current, fullTrust()...)})
}

func TestSealedButForbidden(t *testing.T) {
	set := func(at int, key string, value any) sample {
		return sample{events: func(e []proof.Event) []proof.Event { e[at].Detail[key] = value; return e }}
	}
	for _, c := range []struct {
		sample          sample
		binding, reason string
	}{
		{sample{receipt: func(r *proof.Receipt) { r.Run = "ba9876543210" }}, "receipt", "another run"},
		{sample{receipt: func(r *proof.Receipt) { r.ContractDigest = proof.Digest(nil) }}, "receipt", "another contract"},
		{sample{receipt: func(r *proof.Receipt) { r.Result = proof.Digest(nil) }}, "receipt", "another result"},
		{sample{receipt: func(r *proof.Receipt) { r.Nonce = "old" }}, "receipt", "another nonce"},
		{sample{receipt: func(r *proof.Receipt) { r.Verdict = proof.Reject }}, "receipt", "another verdict"},
		{set(atChallenge, "nonce", "other"), "receipt", "not issued"},
		{set(atChallenge, "nonce", "nonce-structure"), "receipt", "issued before"},
		{set(atChallenge, "key", proof.EncodeKey(public(otherSeed))), "receipt", "another verifier, key or result"},
		{sample{events: func(e []proof.Event) []proof.Event { return append(e, e[atReceipt]) }}, "receipt", "used before"},
		{set(atReceipt, "attachments", nil), "receipt", "not attached"},
		{set(atReceipt, "verdict", proof.Indeterminate), "promotion", "had not accepted"},
		{set(atPromote, "result", proof.Digest(nil)), "promotion", "had not accepted"},
		{set(atPromote, "verifiers", []string{"structure", "tests"}), "promotion", "had not accepted"},
		{set(atPromote, "verifiers", nil), "promotion", "no verifier"},
		{sample{events: func(e []proof.Event) []proof.Event { e[atPromote].Decision = "deny"; return e }}, "promotion", "not allowed"},
		{sample{events: func(e []proof.Event) []proof.Event { e[3].ContractDigest = proof.Digest(nil); return e }}, "contract", "another contract"},
		{set(atEnd+1, "entries", 9), "result", "3 entries"},
		{sample{head: func(h *proof.CatalogHead) { h.Expires = testTime }}, "catalog", "expired"},
		{sample{head: func(h *proof.CatalogHead) { h.Version-- }}, "catalog", "version"},
		{set(2, "class", "deploy"), "catalog", "no class"},
		{set(2, "class_contract_digest", proof.Digest(nil)), "catalog", "no class"},
		{sample{inference: func(i *proof.Inference) { i.Run = "ba9876543210" }}, "inference", "another run"},
		{sample{inference: func(i *proof.Inference) { i.CommandDigest = proof.Digest(nil) }}, "inference", "another command"},
		{sample{inference: func(i *proof.Inference) { i.Candidates = nil }}, "inference", "does not name"},
	} {
		breaks(t, c.sample.export(), trusting(), c.binding, c.reason)
	}
}

func TestStatementIsRecomputed(t *testing.T) {
	for binding, edit := range map[string]func(*runPredicate){
		"labels":      func(p *runPredicate) { p.Labels = nil },
		"base_commit": func(p *runPredicate) { p.BaseCommit = "0" },
		"protections": func(p *runPredicate) { p.Protections[1].Status = "enforced" },
		"refused":     func(p *runPredicate) { p.Refused = Contacts{} },
		"result":      func(p *runPredicate) { p.Result.Manifest = proof.Digest(nil) },
		"promotions":  func(p *runPredicate) { p.Promotions[0].Undone = true },
	} {
		dir := sample{}.export()
		resign(dir, testSeed.Key(), nil)
		verifies(t, dir, trusting())
		resign(dir, testSeed.Key(), edit)
		breaks(t, dir, trusting(), binding, "the events another")
	}
	for _, name := range []string{contractFile, commandFile} {
		dir := with(sample{}.export(), name, &fstest.MapFile{Data: []byte("other")})
		resign(dir, testSeed.Key(), nil)
		breaks(t, dir, trusting(), name, "that the log names")
	}
	killed := sample{events: func(e []proof.Event) []proof.Event { return append(e[:atEnd], proof.Event{Kind: "recovery"}) }}.export()
	mentions(t, verifies(t, killed, trusting()).NonClaims, "incomplete")
	resign(killed, testSeed.Key(), func(p *runPredicate) { p.Incomplete = false })
	breaks(t, killed, trusting(), "incomplete", "")
}

func TestContractFileAndTree(t *testing.T) {
	dir, o := sample{}.export(), trusting()
	o.Contract = proof.Digest(nil)
	breaks(t, dir, o, "contract", "not under")
	o.Contract, o.File = proof.Digest([]byte(sampleContract)), strings.NewReader("no\n")
	breaks(t, dir, o, "file", "no file")
	o.File = strings.NewReader("ok\n")
	mentions(t, verifies(t, dir, o).Claims, "The given file")

	file := sampleEntries[1].Path
	for reason, spoil := range map[string]func(*os.Root) error{
		"content differs": func(r *os.Root) error { return r.WriteFile(file, []byte("no\n"), 0o644) },
		"executable":      func(r *os.Root) error { return r.Chmod(file, 0o755) },
		"missing":         func(r *os.Root) error { return r.Remove(file) },
		"not part":        func(r *os.Root) error { return r.WriteFile("out/more", nil, 0o644) },
		"elsewhere":       func(r *os.Root) error { return errors.Join(r.Remove("out/link"), r.Symlink("x", "out/link")) },
		"not a dir":       func(r *os.Root) error { return errors.Join(r.Rename("out", "real"), r.Symlink("real", "out")) },
	} {
		tree := must(os.OpenRoot(t.TempDir()))
		defer tree.Close()
		must(0, errors.Join(tree.Mkdir("out", 0o755), tree.WriteFile(file, []byte("ok\n"), 0o644), tree.Symlink("nowhere", "out/link")))
		verifies(t, dir, Options{Trust: fullTrust(), Tree: tree})
		must(0, spoil(tree))
		breaks(t, dir, Options{Trust: fullTrust(), Tree: tree}, "tree", reason)
	}
}

func TestPeriod(t *testing.T) {
	var site []proof.Event
	for _, id := range []string{"a", "b"} {
		site = append(site, proof.Event{Kind: proof.KindStart, Detail: map[string]any{"run": id}},
			proof.Event{Kind: proof.KindSeal, Detail: map[string]any{"run": id, "checkpoint": string(sample{id: id}.source().Checkpoint)}})
	}
	site = append(site, proof.Event{Kind: proof.KindStart, Time: testTime.Add(time.Hour), Detail: map[string]any{"run": "later"}})
	export := func(edit func([]proof.Event) []proof.Event, ids ...string) fstest.MapFS {
		dir := fstest.MapFS{}
		return must(dir, exporter(dir).Period(Period{testTime, testTime.Add(time.Hour), testTime}, sealed(proof.SiteOrigin, site), ids,
			func(id string) (RunSource, error) { return sample{id: id, events: edit}.source(), nil }))
	}
	if r := verifies(t, export(nil, "a"), trusting()); len(r.Runs) != 1 || !slices.Equal(r.LeftOut, []string{"b"}) {
		t.Errorf("%d runs, and left out: %q", len(r.Runs), r.LeftOut)
	}
	both := export(nil, "a", "b")
	if r := verifies(t, both, trusting()); len(r.Runs) != 2 || r.LeftOut != nil {
		t.Errorf("%d runs, and left out: %q", len(r.Runs), r.LeftOut)
	}
	for name := range both {
		breaks(t, with(both, name, &fstest.MapFile{Data: []byte("x")}), trusting(), name, "")
		breaks(t, with(both, name, nil), trusting(), name, "missing")
		breaks(t, with(both, name+"~", both[name]), trusting(), name+"~", "added")
	}
	breaks(t, export(nil, "later"), trusting(), "runs/later", "no such sealed run")
	breaks(t, export(func(e []proof.Event) []proof.Event { return e[:atPromote] }, "a"), trusting(), "runs/a/earlier checkpoint", "cut off")
}

func TestReaderLimits(t *testing.T) {
	dir := sample{}.export()
	for name, limit := range map[string]int{statementFile: proof.MaxEnvelopeSize, checkpointFile: proof.MaxCheckpointSize, eventsFile: proof.MaxEventSize + 1} {
		breaks(t, with(dir, name, &fstest.MapFile{Data: make([]byte, limit+1)}), trusting(), name, "size limit")
	}
	flood := sample{events: func(e []proof.Event) []proof.Event {
		for i := range maxContacts + 5 {
			e = append(e, proof.Event{Kind: "lookup", Detail: map[string]any{"name": fmt.Sprint(i, ".test")}})
		}
		return append(e, proof.Event{Kind: proof.KindAction, Type: "connect", Resource: "late.test:443", Decision: "allow"})
	}}
	r := verifies(t, flood.export(), trusting())
	mentions(t, r.Claims, "late.test")
	if len(r.Refused.List) != maxContacts || r.Refused.More != 6 {
		t.Errorf("%d listed and %d more", len(r.Refused.List), r.Refused.More)
	}
}

func TestManifestHasOneSpelling(t *testing.T) {
	text := proof.EncodeManifest([]proof.Entry{sampleEntries[2], sampleEntries[0], sampleEntries[1]})
	if got := must(proof.ParseManifest(text)); !reflect.DeepEqual(got, sampleEntries) {
		t.Errorf("%+v", got)
	}
	for _, bad := range [][]byte{text[:len(text)-1], slices.Concat(text, text), bytes.Replace(text, []byte(":"), []byte(": "), 1),
		proof.EncodeManifest([]proof.Entry{{Path: "../a", Type: proof.TypeDir}}), proof.EncodeManifest([]proof.Entry{{Path: "a", Type: "pipe"}}), proof.EncodeManifest([]proof.Entry{{Path: "a", Type: proof.TypeFile}})} {
		if _, err := proof.ParseManifest(bad); err == nil {
			t.Errorf("took %q", bad)
		}
	}
}

func TestTrustFile(t *testing.T) {
	key := public(testSeed)
	line := strings.Split(string(proof.MarshalPublicKey(key)), "\n")[1]
	trust := must(proof.ParseTrust([]byte("\uFEFF# keys\r\n\r\norganization  Acme Ltd\t" + line + " # ours\r\n")))
	if trust.Name(proof.RoleOrganisation, key) != "Acme Ltd" || trust.Keys(proof.RoleHost) != nil {
		t.Errorf("%v", trust)
	}
	for text, want := range map[string]string{"": "no key", "\nhost " + line: "line 2", "owner a " + line: "role", "host a AAAA": "Ed25519"} {
		if _, err := proof.ParseTrust([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

// FuzzProofReader replaces one file of the frozen proof. It then has the host
// sign the same bytes as a log, to reach what lies behind the signatures.
func FuzzProofReader(f *testing.F) {
	frozen := fstest.MapFS{}
	for _, path := range slices.Concat(must(filepath.Glob("testdata/proof/*")), must(filepath.Glob("testdata/proof/*/*"))) {
		if data, err := os.ReadFile(path); err == nil {
			frozen[strings.TrimPrefix(filepath.ToSlash(path), "testdata/proof/")] = &fstest.MapFile{Data: data}
		}
	}
	names := slices.Sorted(maps.Keys(frozen))
	for i, name := range names {
		f.Add(uint8(i), frozen[name].Data)
	}
	o := trusting()
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		name := names[int(which)%len(names)]
		if _, err := Verify(with(frozen, name, &fstest.MapFile{Data: data}), o); (err == nil) != bytes.Equal(data, frozen[name].Data) {
			t.Fatalf("%s: %v", name, err)
		}
		if entries, err := proof.ParseManifest(data); err == nil && !bytes.Equal(proof.EncodeManifest(entries), data) {
			t.Fatal("a manifest has two spellings")
		}
		var events []proof.Event
		for line := range bytes.Lines(data) {
			if e := (proof.Event{}); e.UnmarshalJSON(line) == nil {
				if _, err := e.Draft(); err == nil {
					events = append(events, e)
				}
			}
		}
		dir := fstest.MapFS{}
		if len(events) > 0 && exporter(dir).Run(sample{events: func([]proof.Event) []proof.Event { return events }}.source()) == nil {
			if _, err := Verify(dir, o); err != nil && !errors.As(err, new(*BrokenError)) {
				t.Fatalf("no binding is named: %v", err)
			}
		}
	})
}
