package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"sievefs/internal/manual"
)

//go:generate sh -c "go run . manual --options > ../../docs/options.md"

func newManualCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "manual", Short: "Print the manual page in roff", Hidden: true, Args: cobra.NoArgs}
	optionsOnly := cmd.Flags().Bool("options", false, "print the option reference in Markdown instead")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		page := manual.Page(cmd.Root(), exitMeanings)
		if *optionsOnly {
			page = manual.Options()
		}
		_, err := fmt.Fprint(cmd.OutOrStdout(), page)
		return err
	}
	return cmd
}
