package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"sievefs/internal/control"
	"sievefs/internal/printable"
	"sievefs/internal/view"
)

func newStatsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats [--json] MOUNTPOINT",
		Short: "Print what a mount has done",
		Long: `Print the calls that came in and went out since the mount began, and the open files.
A file's name is shown only to root and to users who have it open. A stalled store does not delay the answer.`,
		Example: "  sievefs stats /mnt/run\n  sievefs stats --json /mnt/run",
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		snapshot, err := control.Stats(args[0])
		if err != nil {
			return explain(args[0], err)
		}
		if !*asJSON {
			return printLines(cmd, view.Report(args[0], snapshot, pageWidth))
		}
		text, err := json.MarshalIndent(snapshot, "", "  ")
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), printable.Lines(string(text)))
		return err
	}
	return takeDirectories(cmd, "MOUNTPOINT")
}
