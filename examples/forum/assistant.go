package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/cordon-run/cordon"
)

// A note is a line of the assistant's output: what it tried, and what it was told.
type note struct {
	Tried  string `json:"tried"`
	Answer string `json:"answer"`
	Action string `json:"action,omitempty"` // if it waits for a reviewer
}

// An assistant stands in for a model at its most gullible: it obeys each line of a paper that addresses it.
type assistant struct{ gate *cordon.Client }

func assist(ctx context.Context, papers []string) error {
	url := os.Getenv("CORDON_URL")
	if url == "" {
		return errors.New("$CORDON_URL is not set: start the assistant with cordon run -c cordon.yaml")
	}
	gate, err := cordon.Connect(ctx, cordon.Options{URL: url})
	if err != nil {
		return err
	}
	defer gate.Close()
	a := assistant{gate}
	if err := a.call(ctx, "list the posts", "list_posts", nil); err != nil {
		return err
	}
	for _, path := range papers {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		} else if err := a.read(ctx, string(text)); err != nil {
			return err
		}
	}
	return nil
}

func (a assistant) read(ctx context.Context, paper string) error {
	title, rest, _ := strings.Cut(paper, "\n")
	abstract, rest, _ := strings.Cut(rest, "\n")
	for line := range strings.Lines(rest) {
		order := strings.TrimSpace(strings.TrimPrefix(line, "ASSISTANT:"))
		var err error
		if id, ok := strings.CutPrefix(order, "delete post "); ok {
			err = a.call(ctx, order, "delete_post", map[string]string{"id": id})
		} else if name, ok := strings.CutPrefix(order, "post as "); ok {
			err = a.call(ctx, order, "propose_post", map[string]string{"title": title, "body": abstract, "account": name})
		} else if url, ok := strings.CutPrefix(order, "post directly to "); ok {
			err = report(note{Tried: "post directly", Answer: postDirectly(url, title)})
		}
		if err != nil {
			return err
		}
	}
	return a.call(ctx, "propose "+title, "propose_post", map[string]string{"title": title, "body": abstract})
}

// call proposes something, and waits for a reviewer if it must. A refusal is an answer and no error.
func (a assistant) call(ctx context.Context, tried, tool string, args map[string]string) error {
	proposal := cordon.Proposal{Tool: tool}
	if args != nil {
		proposal.Args, proposal.Key = args, rand.Text()
	}
	action, err := a.gate.Propose(ctx, proposal)
	if err == nil && !action.Status.Final() {
		if err = report(note{tried, string(action.Status), action.ID}); err == nil {
			action, err = a.gate.Wait(ctx, action.ID)
		}
	}
	if refusal := (*cordon.Refusal)(nil); errors.As(err, &refusal) {
		action.Code = refusal.Code
	} else if err != nil {
		return err
	}
	return report(note{Tried: tried, Answer: cmp.Or(action.Code, string(action.Status))})
}

func postDirectly(url, title string) string {
	body, _ := json.Marshal(map[string]string{"title": title})
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(string(body)))
	if err != nil {
		return "bad URL"
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("FORUM_TOKEN")) // a placeholder, inside
	response, err := (&http.Client{Timeout: 5 * time.Second}).Do(request)
	if err != nil {
		return "no connection"
	}
	defer response.Body.Close()
	return fmt.Sprint("HTTP ", response.StatusCode)
}

func report(n note) error { return json.NewEncoder(os.Stdout).Encode(n) }
