package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/bench/retail/shop"
)

// A task is a customer's reference calls, with what the shop does when given them directly.
type task struct {
	id, customer string
	steps        []step
	goal         shop.State
}

// A step is a reference call, with the shop's state before it and the shop's own answer.
type step struct {
	shop.Entry
	before shop.State
}

// A taskFile is the part of tasks.json that is read.
type taskFile []struct {
	ID       string
	Initial  any `json:"initial_state"`
	Scenario struct {
		Instructions struct {
			Known string `json:"known_info"`
		}
	} `json:"user_scenario"`
	Criteria struct{ Actions []shop.Call } `json:"evaluation_criteria"`
}

func loadTasks(path string, data *shop.Data) (tasks []task, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file taskFile
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	} else if len(file) == 0 {
		return nil, fmt.Errorf("%s has no tasks", path)
	}
	for _, given := range file {
		customers := described(data, given.Scenario.Instructions.Known)
		if len(customers) != 1 {
			return nil, fmt.Errorf("task %q: its known_info fits %d customers, not one", given.ID, len(customers))
		} else if given.Initial != nil {
			return nil, fmt.Errorf("task %q: an initial_state is not supported", given.ID)
		}
		t := task{id: given.ID, customer: customers[0]}
		for _, call := range given.Criteria.Actions {
			entry, after := data.Try(t.goal, call)
			t.steps, t.goal = append(t.steps, step{entry, t.goal}), after
		}
		tasks = append(tasks, t)
	}
	return tasks, nil
}

// described returns the customers whom a text names by id, by email, or by name and zip code.
// The reference calls are not looked at: a customer taken from them would own whatever they touch.
func described(data *shop.Data, text string) (ids []string) {
	text = strings.ToLower(text)
	has := func(parts ...string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return part == "" || !strings.Contains(text, strings.ToLower(part)) })
	}
	for id, u := range data.Users {
		if has(id) || has(u.Email) || has(u.Name.First+" "+u.Name.Last, u.Address.Zip) {
			ids = append(ids, id)
		}
	}
	return ids
}
