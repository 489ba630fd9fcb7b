package main

import (
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/berth/berth/costmodel"
)

// addCompletion adds the completion command, and teaches it the flags whose values come from a list.
// The root's output must be set by now.
func addCompletion(root *cobra.Command) {
	values := map[string]cobra.CompletionFunc{
		"format": cobra.FixedCompletions([]string{"npy", "pb"}, cobra.ShellCompDirectiveNoFileComp),
		// A shell offers files only when no preset matches.
		"machine": func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return lo.Filter(costmodel.PresetNames(), func(name string, _ int) bool { return strings.HasPrefix(name, typed) }), cobra.ShellCompDirectiveDefault
		},
	}
	for _, command := range root.Commands() {
		for flag, complete := range values {
			_ = command.RegisterFlagCompletionFunc(flag, complete) // it fails for a command without the flag
		}
	}
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = "  source <(berth completion bash)"
	completion.RunE = func(*cobra.Command, []string) error { return usagef("name a shell: bash, zsh, fish or powershell") }
}
