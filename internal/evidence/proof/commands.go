package proof

import "time"

// A Command is a program that a run's process was seen to execute.
type Command struct {
	Time time.Time `json:"time"`
	Argv []string  `json:"argv"`
	Dir  string    `json:"cwd"`
	Cut  bool      `json:"cut,omitempty"`  // the end of its arguments is missing
	Exec bool      `json:"exec,omitempty"` // it came of a person's cordon exec
}

// Commands is what a KindCommands says. The list is private text.
type Commands struct {
	List       []Command
	Full       bool   // the record has reached its limit, and ends here
	LeftOut    int64  // how many came after that
	Unobserved string // why the run has no such record
}

// Event spells c for the log.
func (c Commands) Event() Event {
	detail := map[string]any{}
	list := make([]any, len(c.List))
	for i, command := range c.List {
		item := map[string]any{"time": command.Time.UTC().Format(time.RFC3339Nano), "argv": append([]string{}, command.Argv...), "cwd": command.Dir}
		if command.Cut {
			item["cut"] = true
		}
		if command.Exec {
			item["exec"] = true
		}
		list[i] = item
	}
	if len(list) > 0 {
		detail["count"], detail["list"] = len(list), list
	}
	if c.Full {
		detail["full"] = true
	}
	if c.LeftOut > 0 {
		detail["left_out"] = c.LeftOut
	}
	if c.Unobserved != "" {
		detail["unobserved"] = c.Unobserved
	}
	return Event{Kind: KindCommands, Detail: detail}
}

// CommandsIn reads a KindCommands. It takes the list apart by hand, since an argument need not be UTF-8.
func CommandsIn(e Event) (c Commands) {
	c.Full, _ = e.Detail["full"].(bool)
	c.Unobserved, _ = e.Detail["unobserved"].(string)
	if count, ok := e.Detail["left_out"].(interface{ Int64() (int64, error) }); ok {
		c.LeftOut, _ = count.Int64()
	}
	list, _ := e.Detail["list"].([]any)
	for _, entry := range list {
		item, _ := entry.(map[string]any)
		command := Command{Argv: []string{}, Cut: item["cut"] == true, Exec: item["exec"] == true}
		command.Dir, _ = item["cwd"].(string)
		when, _ := item["time"].(string)
		command.Time, _ = time.Parse(time.RFC3339Nano, when)
		words, _ := item["argv"].([]any)
		for _, word := range words {
			text, _ := word.(string)
			command.Argv = append(command.Argv, text)
		}
		c.List = append(c.List, command)
	}
	return c
}
