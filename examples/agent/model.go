package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/cordon-run/cordon"
)

type message struct {
	Role    string     `json:"role"`
	Content string     `json:"content"`
	Calls   []toolCall `json:"tool_calls,omitempty"`
	CallID  string     `json:"tool_call_id,omitempty"`
}

type toolCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// ask returns the model's next message.
func ask(ctx context.Context, history []message, tools []cordon.Tool) (message, error) {
	type object = map[string]any
	var offered []object
	for _, t := range tools {
		offered = append(offered, object{"type": "function", "function": object{"name": t.Name, "description": t.Description, "parameters": t.Input}})
	}
	body, err := json.Marshal(object{"model": os.Getenv("MODEL"), "messages": history, "tools": offered})
	if err != nil {
		return message{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, os.Getenv("MODEL_URL")+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return message{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key := os.Getenv("MODEL_KEY"); key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return message{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return message{}, fmt.Errorf("the model answered %s", response.Status)
	}
	var answer struct{ Choices []struct{ Message message } }
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return message{}, fmt.Errorf("read the model's answer: %w", err)
	} else if len(answer.Choices) == 0 {
		return message{}, errors.New("the model's answer has no message")
	}
	return answer.Choices[0].Message, nil
}
