package cli

import (
	"net/http"

	"github.com/spf13/cobra"
)

type consoleOptions struct{}

func (c *consoleOptions) flags(*cobra.Command) {}

func (a *app) openConsole(*consoleOptions, string) (http.Handler, error) { return nil, nil }

func (a *app) consoleCommands() []*cobra.Command { return nil }
