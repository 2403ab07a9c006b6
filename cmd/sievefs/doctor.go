package main

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sievefs/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags] DIR",
		Short: "Tell whether sievefs will help on a directory, and what to change",
		Long: `Examine DIR as a backing directory, and this host's FUSE set-up. It takes the options of mount.
It measures the store with a file of at most 32MiB that it unlinks at once, so nothing is left behind.`,
		Example: "  sievefs doctor /gluster/run\n  sievefs doctor --locks trust /sshfs/run",
	}
	settings := addSettings(cmd)
	cmd.Flags().VisitAll(func(f *pflag.Flag) { // the others change nothing in the report
		f.Hidden = !slices.Contains([]string{"mode", "sieve-writes", "locks", "hints", "options"}, f.Name)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := finishSettings(settings, false); err != nil {
			return err
		}
		if err := readHints(settings); err != nil {
			return err
		}
		findings, err := doctor.Examine(args[0], settings.Options)
		if err != nil {
			return err
		}
		if err := printLines(cmd, findings.Report(pageWidth)); err != nil {
			return err
		}
		return findings.Err()
	}
	return takeDirectories(cmd, "DIR")
}
