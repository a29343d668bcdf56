// Command agent is a small agent loop: a model's tool calls run in a Cordon sandbox,
// and what they change is printed as a patch, and staged for cordon apply.
//
//	MODEL_URL=http://127.0.0.1:8080/v1 MODEL=name agent -c cordon.yaml "Fix the tests"
//
// The model speaks the Chat Completions protocol. $MODEL_KEY, if set, is its key.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"

	"github.com/cordon-run/cordon"
)

const maxTurns = 50

func main() {
	contract := flag.String("c", "cordon.yaml", "the contract `FILE`")
	flag.Parse()
	if flag.NArg() != 1 || os.Getenv("MODEL_URL") == "" {
		fmt.Fprintln(os.Stderr, "usage: MODEL_URL=URL MODEL=NAME agent [-c FILE] TASK")
		os.Exit(2)
	}
	if err := run(*contract, flag.Arg(0)); err != nil {
		fmt.Fprintln(os.Stderr, "agent:", err)
		os.Exit(1)
	}
}

func run(contract, task string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	client, err := cordon.Connect(ctx, cordon.Options{Contract: contract})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	box, err := client.Provision(ctx, cordon.Recipe{})
	if err != nil {
		return err
	}
	answer, err := work(ctx, box, task)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "%q\n", answer) // quoted, as a model's text could drive the terminal
	diff, err := box.Diff(ctx)
	if err != nil {
		return err
	}
	fmt.Print(diff.Patch)
	closed, err := box.Close(ctx)
	if err == nil && len(diff.Changes) > 0 {
		fmt.Fprintln(os.Stderr, "to keep the changes: cordon apply", closed.Run)
	}
	return err
}

// work runs the model's calls until it makes none, and returns its last words.
func work(ctx context.Context, box *cordon.Sandbox, task string) (string, error) {
	tools, err := box.Tools(ctx)
	if err != nil {
		return "", err
	}
	history := []message{{Role: "user", Content: task}}
	for range maxTurns {
		reply, err := ask(ctx, history, tools)
		if err != nil || len(reply.Calls) == 0 {
			return reply.Content, err
		}
		history = append(history, reply)
		for _, call := range reply.Calls {
			output := box.Execute(ctx, call.Function.Name, call.Function.Arguments)
			history = append(history, message{Role: "tool", CallID: call.ID, Content: output})
		}
	}
	return "", fmt.Errorf("the model had not finished after %d turns", maxTurns)
}
