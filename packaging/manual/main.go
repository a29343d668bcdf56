// Manual writes Cordon's man pages and shell completions into the folder that it is given.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/cordon-run/cordon/internal/frontend/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manual DIR")
	}
	pages, completions := filepath.Join(os.Args[1], "man"), filepath.Join(os.Args[1], "completions")
	root := cli.Commands()
	root.DisableAutoGenTag = true
	err := errors.Join(os.MkdirAll(pages, 0o777), os.MkdirAll(completions, 0o777),
		root.GenBashCompletionFileV2(completions+"/cordon.bash", true), root.GenZshCompletionFile(completions+"/_cordon"), root.GenFishCompletionFile(completions+"/cordon.fish", true))
	escapeMarkup(root)
	if err := errors.Join(err, doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Cordon", Manual: "Cordon"}, pages)); err != nil {
		log.Fatal(err)
	}
}

// escapeMarkup keeps the converter from taking a help text for Markdown.
func escapeMarkup(command *cobra.Command) {
	escape := strings.NewReplacer("<", `\<`, "*", `\*`, "_", `\_`)
	command.Long = escape.Replace(command.Long)
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) { flag.Usage = escape.Replace(flag.Usage) })
	for _, child := range command.Commands() {
		escapeMarkup(child)
	}
}
