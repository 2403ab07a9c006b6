package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sievefs/internal/mounter"
	"sievefs/internal/options"
	"sievefs/internal/printable"
)

// actAsMountHelper gives the root command the arguments that mount(8) passes to a helper.
func actAsMountHelper(root *cobra.Command) {
	settings := addSettings(root)
	flags := root.Flags()
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Shorthand == "" }) // `mount --help` lists them
	fake := flags.BoolP("fake", "f", false, "print the value of every option, and mount nothing")
	sloppy := flags.BoolP("sloppy", "s", false, "skip unknown options in -o")
	const ignored = "ignored; mount(8) may pass it"
	flags.BoolP("no-mtab", "n", false, ignored)
	flags.BoolP("verbose", "v", false, ignored)
	flags.StringP("type", "t", "", ignored)

	root.Args = checkHelperArguments
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if settings.ForMountFuse != "" && filepath.Base(os.Args[0]) == "mount."+mounter.Type && !*fake {
			return becomeMountFuse()
		}
		if err := finishSettings(settings, *sloppy); err != nil {
			return err
		}
		settings.Daemon = true
		if *fake {
			return printSettings(cmd, settings)
		}
		return mount(args[0], args[1], settings)
	}
}

// becomeMountFuse hands the call to libfuse's generic helper, which starts sievefs again with fewer privileges.
func becomeMountFuse() error {
	const helper = "/sbin/mount.fuse3"
	err := syscall.Exec(helper, slices.Concat([]string{helper}, os.Args[1:], []string{"-t", mounter.Type}), os.Environ())
	return fmt.Errorf("cannot run %s: %w; install the fuse3 package", helper, err)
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

func printSettings(cmd *cobra.Command, settings *options.Settings) error {
	if err := readHints(settings); err != nil {
		return err
	}
	values := settings.Values()
	for _, o := range settings.Table() {
		fmt.Fprintln(cmd.OutOrStdout(), printable.Line(o.Name+"="+values[o.Name]))
	}
	return nil
}
