package notify

import (
	"strings"
	"testing"
)

func TestAnAgentsTextStaysTextInAChat(t *testing.T) {
	got := chatText("<!channel> @here <https://evil.test|approve> &amp;\nActor: boss\u202e")
	if strings.ContainsAny(got, "<>@\n\u202e") || strings.Contains(got, "://") || !strings.Contains(got, "&lt;!channel&gt;") || !strings.Contains(got, "&amp;amp;") {
		t.Errorf("got %q", got)
	}
	var m message
	m.Data.Resource = strings.Repeat("&", 1<<20)
	m.Data.Actor, m.Data.Tenant = m.Data.Resource, m.Data.Resource
	body := m.slack().(map[string]any)
	facts := body["blocks"].([]map[string]any)[1]["text"].(map[string]any)
	if facts["type"] != "plain_text" || len(facts["text"].(string)) > 3000 || strings.Contains(body["text"].(string), "&") {
		t.Errorf("got %.200v", body)
	}
}
