package main

import (
	"os"

	"github.com/spf13/cobra"

	"sievefs/internal/daemon"
	"sievefs/internal/logging"
	"sievefs/internal/options"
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

func mount(backing, mountpoint string, settings *options.Settings) error {
	if settings.Daemon && !daemon.InBackground() {
		return spawn(settings)
	}
	// Only the process that serves reads the hints, which may come from a pipe.
	if err := readHints(settings); err != nil {
		return err
	}
	return serve(backing, mountpoint, settings)
}

func spawn(settings *options.Settings) error {
	var env []string
	if settings.LogFile == "" { // the daemon cannot see where its first lines end up
		env = append(env, "SIEVEFS_LOG_FORMAT="+string(logging.Format(settings.LogFormat, os.Stderr)))
	}
	status, err := daemon.Spawn(env...)
	if status != 0 {
		return exitError{status: status}
	}
	return err
}
