package proof

import (
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
)

// privateKey is the key in an event's detail under which the digest of its private text stands.
const privateKey = "private"

// ErrPrivateText reports private text that is not what its event binds.
var ErrPrivateText = errors.New("its private text is missing, or is not the one that it binds")

// A publicPart says which of an event's free fields the log itself holds. Kind,
// action, type, actor, contract, decision, code and outcome are names, and always there.
type publicPart struct {
	resource       bool
	message        bool
	detail, shared []string // keys
}

var publicInEveryAction = []string{
	"digest", "review", "approvals", "reviewers", "expires", "production", "blocked_by", "undoes", "cost", "budget", "count", "attachments",
}

// publicPartOf is the one list of what a proof shows without disclosure: names,
// counts, and digests that nobody can guess from. Whatever it does not name is
// private, and so is every field of a kind that it does not know.
func publicPartOf(e *Event) publicPart {
	switch e.Kind {
	case KindAction, KindRetry, KindRepeated:
		part := publicPartOfAction(e.Type)
		part.shared = publicInEveryAction
		return part
	case KindOutcome:
		return publicPart{detail: []string{"undone_by"}}
	case KindStart:
		return publicPart{detail: []string{
			"run", "workspace", "program", "command_digest", "kind", "tenant", "attrs", "expires", "labels", "base_commit", "continues", "parent", "share",
		}}
	case KindEnd:
		return publicPart{detail: []string{"exit_code", "why"}}
	case KindChild, KindSeal, KindFork, KindCheckpoint, KindRewind, KindSync, KindAllow, KindContinue:
		return publicPart{resource: true, detail: []string{"run", "checkpoint", "digest", "number", "selected_paths"}}
	case KindContract:
		return publicPart{detail: []string{"text", "catalog", "organisation", "organisation_key", "version", "class", "class_contract_digest", "uid", "attachments"}}
	case KindApproval: // the reviewer's signature covers the reason, so that cannot be left out
		return publicPart{detail: []string{"envelope", "separation"}}
	case KindResult:
		return publicPart{detail: []string{"manifest", "entries", "refs", "attachments"}}
	case KindChallenge, KindReceipt:
		return publicPart{detail: []string{"verifier", "verdict", "nonce", "result", "receipt", "key", "attachments"}}
	case KindPatch:
		return publicPart{detail: []string{"digest", "bundle", "accepted", "left_out", "result", "verifiers", "receipts", "attachments"}}
	case KindPublish:
		return publicPart{detail: []string{"run", "port", "host_port"}}
	case KindSpend:
		return publicPart{detail: []string{"unit", "amount", "input", "output", "estimated"}}
	case KindFilter:
		return publicPart{detail: []string{"allow", "deny", "closed"}}
	case KindExec:
		return publicPart{detail: []string{"run"}}
	case KindCommands:
		return publicPart{detail: []string{"count", "left_out", "full", "unobserved"}}
	case KindProtected:
		return publicPart{detail: []string{"count", "paths"}}
	case KindCatalog:
		return publicPart{resource: true, detail: []string{
			"catalog", "organisation", "organisation_key", "version", "class", "class_contract_digest", "uid", "executable_digest",
			"parent_digest", "inference", "scope", "widenings", "sandbox", "retired_key", "attachments",
		}}
	case KindPause, KindResume, KindRevoke, KindRenew: // an operator gives the reason for the record
		return publicPart{resource: true, message: true, detail: []string{"run", "expires"}}
	case KindTenant, KindReviewer, KindToken, KindSettle, KindUndo, KindPin, KindTrust, KindRotate, KindHost, KindUpload, KindReload, KindPrune, KindDrill, KindLimit:
		return publicPart{resource: true, detail: []string{
			"run", "runs", "uploads", "before", "expires", "seed", "key", "role", "groups", "tenants", "force", "digest", "old", "new", "plan", "approver",
			"party", "by", "tenant", "ephemeral", "upload", "statement", "checkpoint", "shown", "remembered",
		}}
	case KindPacket:
		return publicPart{resource: true, detail: []string{"packet", "digest", "file"}}
	case KindProtections:
		return publicPart{detail: []string{"protections"}}
	case KindLookup:
		return publicPart{detail: []string{"name"}}
	case KindRecovery, KindDiscard: // the messages are fixed
		return publicPart{message: true, detail: []string{"digest"}}
	}
	return publicPart{}
}

func publicPartOfAction(kind string) publicPart {
	part := publicPart{resource: true}
	switch kind {
	case RequestAction:
		part.resource, part.detail = false, []string{"secrets", "websocket", "git_probe"}
	case "connect", "refresh", "inbound", KindLookup:
		part.detail = []string{"addresses", "server_name", "inspected", "proxy", "resolved_by", "unlisted"}
	case ToolAction, "tenant.create", "tenant.reset", "tenant.delete":
		part.detail = []string{"target", "environment", "generation", "seed"}
	case "execute", "provision", "delegate", "manage":
		part.detail = []string{"sandbox", "contract", "from", "grant"}
	case "promote", "undo":
		part.detail = []string{
			"result", "verifiers", "receipts", "refs", "merges", "destination", "version", "previous",
			"selected_paths", "include_held", "force", "changes", "held", "overridden", "barred", "merged",
		}
	default:
		part.resource = false
	}
	return part
}

// PublicResource returns as much of an action's resource as the log itself holds.
// For a request, that is the method, the scheme and the endpoint.
func PublicResource(kind, resource string) string {
	if publicPartOfAction(kind).resource {
		return resource
	}
	method, rest, isURL := strings.Cut(resource, "://")
	if kind != RequestAction || !isURL {
		return ""
	}
	endpoint, _, _ := strings.Cut(rest, "/")
	return method + "://" + endpoint
}

// Split takes out of e whatever may be private. It returns that as one line of
// JSON with a random salt, and an event that binds the line by its digest. If
// nothing is private, text is nil. Each piece of free text passes through mask first.
func (e Event) Split(mask func(string) string) (public Event, text []byte, err error) {
	part, private := publicPartOf(&e), map[string]any{}
	public = e
	if !part.resource && e.Resource != "" {
		public.Resource = PublicResource(e.Type, e.Resource)
		if public.Resource != e.Resource {
			private["resource"] = mask(e.Resource)
		}
	}
	if part.message {
		public.Message = mask(e.Message)
	} else if e.Message != "" {
		public.Message, private["message"] = "", mask(e.Message)
	}
	if e.Fix != "" {
		public.Fix, private["fix"] = "", mask(e.Fix)
	}
	privateDetail := map[string]any{}
	public.Detail = make(map[string]any, len(e.Detail)+1)
	for key, value := range e.Detail {
		if slices.Contains(part.detail, key) || slices.Contains(part.shared, key) {
			public.Detail[key] = value
		} else {
			privateDetail[key] = maskValue(value, mask)
		}
	}
	if len(privateDetail) > 0 {
		private["detail"] = privateDetail
	}
	if len(private) == 0 {
		return public, nil, nil
	}
	private["salt"] = NewSalt()
	if text, err = appendValue(make([]byte, 0, 256), private, -1); err != nil {
		return Event{}, nil, err
	}
	public.Detail[privateKey] = Digest(text)
	return public, text, nil
}

// NewSalt returns 130 random bits as text. A digest that covers them says nothing of what else it covers.
func NewSalt() string { return rand.Text() }

func maskValue(value any, mask func(string) string) any {
	switch v := value.(type) {
	case nil, bool, int, int64:
		return v
	case string:
		return mask(v)
	}
	// Through its encoding, which also copies it, so that any type is reached.
	encoded, err := appendValue(nil, value, 0)
	var copied any
	if err != nil || DecodeJSON(encoded, &copied) != nil {
		return value // which Split then fails to encode
	}
	return mapStrings(copied, func(s string) string { return mask(Unescape(s)) })
}

// mapStrings changes the strings of a decoded value in place.
func mapStrings(value any, change func(string) string) any {
	switch v := value.(type) {
	case string:
		return change(v)
	case []any:
		for i := range v {
			v[i] = mapStrings(v[i], change)
		}
	case map[string]any:
		for key := range v {
			v[key] = mapStrings(v[key], change)
		}
	}
	return value
}

// HasPrivateText reports whether Split took anything out of e.
func (e *Event) HasPrivateText() bool { return e.Detail[privateKey] != nil }

// Join reverses Split, if text is what e binds. An event that binds none takes only an empty text.
func (e *Event) Join(text []byte) error {
	if !e.HasPrivateText() && len(text) == 0 {
		return nil
	}
	var private struct {
		Resource, Message, Fix string
		Detail                 map[string]any
	}
	if e.Detail[privateKey] != Digest(text) || DecodeJSON(text, &private) != nil {
		return ErrPrivateText
	}
	delete(e.Detail, privateKey)
	// What the log itself says cannot be said otherwise here.
	for key := range private.Detail {
		if _, public := e.Detail[key]; public {
			return ErrPrivateText
		}
	}
	detail, _ := unescapeValue(private.Detail).(map[string]any)
	maps.Copy(e.Detail, detail)
	if len(e.Detail) == 0 {
		e.Detail = nil
	}
	for field, value := range map[*string]string{&e.Resource: private.Resource, &e.Message: private.Message, &e.Fix: private.Fix} {
		if value != "" {
			*field = Unescape(value)
		}
	}
	return nil
}
