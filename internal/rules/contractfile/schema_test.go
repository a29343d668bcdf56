package contractfile

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

var update = flag.Bool("update", false, "rewrite docs/contract.schema.json")

func TestPublishedSchemaIsCurrent(t *testing.T) {
	const path = "../../../docs/contract.schema.json"
	if *update {
		if err := os.WriteFile(path, Schema(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if published, err := os.ReadFile(path); err != nil || !bytes.Equal(published, Schema()) {
		t.Errorf("%s is stale (%v); run go test ./internal/rules/contractfile -update", path, err)
	}
}

func TestSchemaAgreesWithParser(t *testing.T) {
	var s jsonschema.Schema
	if err := json.Unmarshal(Schema(), &s); err != nil {
		t.Fatal(err)
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	agree := func(text string) {
		var value any
		err := yaml.Unmarshal([]byte(text), &value)
		asJSON, _ := json.Marshal(value) // for its types
		if err != nil || json.Unmarshal(asJSON, &value) != nil {
			t.Fatalf("%q: %v", text, err)
		}
		_, byParser := loadText(t, text)
		if bySchema := resolved.Validate(value); (byParser == nil) != (bySchema == nil) {
			t.Errorf("%q\nparser: %v\nschema: %v", text, byParser, bySchema)
		}
	}
	for _, text := range []string{sample, shop, gated, verified, mustLoadText(t, gated).Text(), string(contract.Draft{}.Text("app")), mustLoadText(t, sample).Text(), "name: a", "version: 2"} {
		agree(text)
	}
	for _, m := range formMistakes {
		agree(v1 + m.bad)
		agree(v1 + m.good)
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../../docs/contract.md")
	if err != nil {
		t.Fatal(err)
	}
	var check func(name string, s schema)
	check = func(name string, s schema) {
		children, _ := s["properties"].(schema)
		if children == nil && !strings.Contains(string(doc), "| `"+name+"` |") {
			t.Errorf("docs/contract.md has no row for %s", name)
		}
		for key, child := range children {
			check(dotted(name, key), child.(schema))
		}
	}
	check("", grammar().schema)
}
