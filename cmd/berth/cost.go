package main

import (
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/report"
	"github.com/berth/berth/passes"
)

func costCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "cost MODEL",
		Short:   "Count a model's work: in total, by op type and by node",
		Example: "  berth cost model.onnx --dim batch=1",
		Args:    arguments("MODEL"),
	}
	s := newSettings(command)
	s.addShapeFlags(command)
	everyNode := command.Flags().Bool("nodes", false, "list every node, not only the largest")
	command.RunE = func(command *cobra.Command, args []string) error {
		u, err := s.loadUnit(args[0])
		if err != nil {
			return err
		}
		// Nothing is merged or fused, so that the counts belong to the model's own nodes.
		if err := passes.Run(command.Context(), u, passes.Specialize, passes.Fold, passes.Annotate); err != nil {
			return err
		}
		counts := report.Count(u.Graph)
		if s.json {
			return printJSON(command.OutOrStdout(), counts)
		}
		return counts.Page(*everyNode).Print(command.OutOrStdout())
	}
	return command
}
