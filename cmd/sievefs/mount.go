package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sievefs/internal/daemon"
	"sievefs/internal/options"
	"sievefs/internal/printable"
)

func newMountCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mount [flags] BACKING MOUNTPOINT",
		Short: "Serve a directory at a mountpoint",
		Long: `Serve BACKING at MOUNTPOINT, in the foreground. The two may be the same directory.
MOUNTPOINT may be /dev/fd/N, for a FUSE device that the parent process has mounted.
A sievefs mount there whose daemon has died is replaced.

SIGINT, SIGTERM and SIGHUP write out all buffered data and unmount, also with files open.`,
		Example: `  sievefs mount /gluster/run /mnt/run
  sievefs mount /gluster/run /gluster/run --daemon --allow-other
  sievefs mount --mode exclusive --memory 1G --hints romio.hints /gluster/run /mnt/run`,
	}
	settings := addSettings(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := finishSettings(settings, false); err != nil {
			return err
		}
		return mount(args[0], args[1], settings)
	}
	return takeDirectories(cmd, "BACKING", "MOUNTPOINT")
}

// actAsMountHelper gives the root command the arguments that mount(8) passes to a helper.
func actAsMountHelper(root *cobra.Command) {
	settings := addSettings(root)
	flags := root.Flags()
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Shorthand == "" }) // `mount --help` lists them
	fake := flags.BoolP("fake", "f", false, "check the options, and mount nothing")
	verbose := flags.BoolP("verbose", "v", false, "print the value of every option")
	sloppy := flags.BoolP("sloppy", "s", false, "skip unknown options in -o")
	flags.BoolP("no-mtab", "n", false, "ignored; mount(8) may pass it")
	flags.StringP("type", "t", "", "ignored; mount(8) may pass it")

	root.Args = checkHelperArguments
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if err := finishSettings(settings, *sloppy); err != nil {
			return err
		}
		settings.Daemon = true
		if *fake {
			if err := readHints(settings); err != nil {
				return err
			}
		}
		if *verbose && !daemon.InBackground() {
			printSettings(cmd, settings)
		}
		if *fake {
			return nil
		}
		return mount(args[0], args[1], settings)
	}
}

// checkHelperArguments tells a mistyped command from a backing directory.
func checkHelperArguments(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if _, err := os.Lstat(args[0]); err != nil && !strings.Contains(args[0], "/") {
		remedy := "`sievefs --help` lists the commands"
		if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
			remedy = "did you mean `sievefs " + similar[0] + "`?"
		}
		return usageError(fmt.Errorf("%q is neither a command nor a directory; %s", args[0], remedy))
	}
	if len(args) != 2 {
		return usageError(fmt.Errorf("mounting takes BACKING and MOUNTPOINT, but got %q; see `sievefs --help`", args))
	}
	return nil
}

// addSettings gives cmd a flag for each option, and returns the settings that they fill in.
func addSettings(cmd *cobra.Command) *options.Settings {
	settings := options.NewSettings()
	settings.AddFlags(cmd.Flags())
	for _, o := range settings.Table() {
		if o.Argument() != "FILE" {
			cobra.CheckErr(cmd.RegisterFlagCompletionFunc(o.Name, cobra.FixedCompletions(o.Words(), cobra.ShellCompDirectiveNoFileComp)))
		}
	}
	return settings
}

// finishSettings follows the parsing of the command line.
func finishSettings(settings *options.Settings, sloppy bool) error {
	if err := settings.CheckUnknown(sloppy); err != nil {
		return usageError(err)
	}
	if err := settings.ReadEnvironment(os.Getenv); err != nil {
		return usageError(err)
	}
	return nil
}

func readHints(settings *options.Settings) error {
	if err := settings.ReadHintsFile(); err != nil {
		return usageError(err)
	}
	return nil
}

func printSettings(cmd *cobra.Command, settings *options.Settings) {
	values := settings.Values()
	for _, o := range settings.Table() {
		fmt.Fprintln(cmd.OutOrStdout(), printable.Line(o.Name+"="+values[o.Name]))
	}
}

func mount(backing, mountpoint string, settings *options.Settings) error {
	if settings.Daemon && !daemon.InBackground() {
		status, err := daemon.Spawn()
		if status != 0 {
			return exitError{status: status}
		}
		return err
	}
	// Only the process that serves reads the hints, which may come from a pipe.
	if err := readHints(settings); err != nil {
		return err
	}
	return serve(backing, mountpoint, settings)
}
