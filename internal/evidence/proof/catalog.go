package proof

import (
	"crypto/ed25519"
	"time"
)

// The predicate types of a signed catalog and a signed Inference.
const (
	CatalogType   = TypePrefix + "catalog/v1"
	InferenceType = TypePrefix + "inference/v1"
)

// A CatalogHead is the predicate of a signed catalog.
type CatalogHead struct {
	Organisation string                  `json:"organisation"`
	Version      int64                   `json:"version"`
	Expires      time.Time               `json:"expires"`
	Classes      map[string]CatalogClass `json:"classes"`
	Source       string                  `json:"source"`
	Files        map[string]string       `json:"files,omitempty"`
	// Rotations are signed Rotations, oldest first, that lead to the key which signs the catalog.
	Rotations []string `json:"rotations,omitempty"`
}

// A CatalogClass is the contract of one class of operation.
type CatalogClass struct {
	ContractDigest string `json:"contract_digest"`
	ContractText   string `json:"contract_text"`
}

// An Inference is what a pinned analyzer made of a command. The host signs it.
type Inference struct {
	Run              string      `json:"run"`
	Analyzer         string      `json:"analyzer"`
	AnalyzerDigest   string      `json:"analyzer_digest"`
	CatalogDigest    string      `json:"catalog_digest"`
	CommandDigest    string      `json:"command_digest"`
	ExecutableDigest string      `json:"executable_digest"`
	InputDigest      string      `json:"input_digest"`
	Candidates       []Candidate `json:"candidates"`
	Preflight        string      `json:"preflight,omitempty"` // the preflight run's id
	Time             time.Time   `json:"time"`
}

// A Candidate is a class that the command may belong to.
type Candidate struct {
	Class      string  `json:"class"`
	Confidence float64 `json:"confidence"`
}

// SignInference returns i in an envelope whose subject is the command.
func SignInference(key ed25519.PrivateKey, i Inference) ([]byte, error) {
	i.Time = i.Time.UTC()
	return Sign(key, InferenceType, []Subject{{"command", i.CommandDigest}}, i)
}

// CommandDigest returns the digest of a command's words, each followed by a NUL.
func CommandDigest(command []string) string { return Digest(EncodeCommand(command)) }

// EncodeCommand returns the bytes that a command's digest covers.
func EncodeCommand(command []string) (b []byte) {
	for _, word := range command {
		b = append(append(b, word...), 0)
	}
	return b
}

// SaltedCommandDigest is the CommandDigest of the salt and then the words. The first release used no salt.
func SaltedCommandDigest(salt string, command []string) string {
	if salt == "" {
		return CommandDigest(command)
	}
	return CommandDigest(append([]string{salt}, command...))
}
