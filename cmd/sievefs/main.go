// Command sievefs mounts a directory so that small strided writes reach it as a few large ones,
// and inspects, flushes and removes such mounts.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"sievefs/internal/printable"
)

// version is set with -ldflags "-X main.version=...".
var version string

func main() {
	err := newRootCommand().Execute()
	if err == nil {
		return
	}
	exit := exitError{status: exitFailure, cause: err}
	errors.As(err, &exit)
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "sievefs:", printable.Line(strings.ReplaceAll(err.Error(), "\n", "; ")))
	}
	os.Exit(exit.status)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sievefs BACKING MOUNTPOINT [-o LIST]",
		Short: "turn small strided writes into a few large ones",
		Long: `sievefs is a filesystem that gathers small strided writes in memory and sends them to a
network store as a few large, locked ones. Files stay ordinary files in the backing directory.

With two directories and no command it mounts as mount(8) expects: in the background,
returning once the mount works.`,
		Example: `  sievefs mount --daemon /gluster/run /mnt/run
  sievefs top /mnt/run
  sievefs unmount /mnt/run
  mount -t fuse.sievefs -o allow_other /gluster/run /mnt/run`,
		Version:                    buildVersion(),
		SilenceErrors:              true,
		SilenceUsage:               true,
		DisableFlagsInUseLine:      true,
		SuggestionsMinimumDistance: 2,
	}
	actAsMountHelper(root)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageError(fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath()))
	})
	root.AddCommand(
		newMountCommand(),
		newUnmountCommand(),
		newFlushCommand(),
		newStatsCommand(),
		newTopCommand(),
		newDoctorCommand(),
		newBenchCommand(),
		newManualCommand(),
	)
	return root
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}

// takeDirectories makes cmd require the named arguments, and complete them as directories.
func takeDirectories(cmd *cobra.Command, names ...string) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != len(names) {
			return usageError(fmt.Errorf("%s takes %s, but got %q; see `%s --help`", cmd.Name(), strings.Join(names, " and "), args, cmd.CommandPath()))
		}
		return nil
	}
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(names) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	return cmd
}

// pageWidth is for prose that is printed once, and may be pasted anywhere.
const pageWidth = 80

func printLines(cmd *cobra.Command, lines []string) error {
	_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(lines, "\n"))
	return err
}
