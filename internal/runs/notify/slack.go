package notify

import (
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/base/safetext"
)

// maxChatText bounds one value, in characters. Even when all are escaped, a block stays within Slack's limit of 3,000.
const maxChatText = 120

// chatText spells a value so that it stays on its line, and is no mention or link even to a receiver that looks for those in plain text.
func chatText(text string) string {
	shown := []rune(safetext.Text(fmt.Sprintf("%.*s", maxChatText+1, text), ""))
	if len(shown) > maxChatText {
		shown = append(shown[:maxChatText], '…')
	}
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "＠", "://", "[:]//").Replace(string(shown))
}

// slack returns the body for an incoming webhook. Only the plain_text block has anything that
// Cordon did not choose: receivers that know no blocks read text as Markdown, which cannot be escaped for all of them.
func (m message) slack() any {
	type object = map[string]any
	d := m.Data
	heading := "Action " + d.Action + " waits for a reviewer."
	if d.URL != "" {
		heading += " <" + d.URL + "|Open its card>"
	}
	facts := fmt.Sprintf("%s: %s\nActor: %s\nTenant: %s\nRun: %s", d.Type, chatText(d.Resource), chatText(d.Actor), chatText(d.Tenant), d.Run)
	if !d.Expires.IsZero() {
		facts += "\nExpires: " + d.Expires.Format("2006-01-02 15:04 MST")
	}
	return object{"text": heading, "unfurl_links": false, "unfurl_media": false, "blocks": []object{
		{"type": "section", "text": object{"type": "mrkdwn", "text": heading, "verbatim": true}},
		{"type": "section", "text": object{"type": "plain_text", "text": facts, "emoji": false}},
	}}
}
