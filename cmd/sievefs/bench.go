package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sievefs/internal/bench"
	"sievefs/internal/bench/quick"
)

func newBenchCommand() *cobra.Command {
	var worker bool
	var slowStore bool
	cmd := takeDirectories(&cobra.Command{
		Use:   "bench [DIR]",
		Short: "measure what a mount gains on a directory",
		Long: `Writes the same patterns directly in DIR and through temporary mounts of it, checks every byte,
and prints the time, the speed-up and the calls that reached the store. It takes about ten
seconds, needs 64 MiB in DIR, and leaves nothing behind.

With no DIR it uses a temporary directory behind a simulated slow store.
SIEVEFS_* variables set the options of the mounts.`,
		Example: `  sievefs bench
  sievefs bench /gluster/run
  SIEVEFS_LOCKS=trust sievefs bench /mnt/sshfs`,
	}, "DIR")
	takeOne := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case slowStore:
			return cobra.ExactArgs(2)(cmd, args)
		case len(args) == 0:
			return nil
		case args[0] == "":
			return usageError(errors.New("DIR is empty; leave it out to use a simulated store"))
		}
		return takeOne(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if worker {
			return bench.ServeWorker(os.Stdin, os.Stdout)
		}
		// SIGPIPE is among them so that `sievefs bench | head` cleans up too.
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		defer stop()
		if slowStore {
			return quick.ServeSlowStore(ctx, args[0], args[1])
		}
		return runBench(ctx, args)
	}
	// With these the command runs its own child processes.
	cmd.Flags().BoolVar(&worker, "worker", false, "")
	cmd.Flags().BoolVar(&slowStore, "slow-store", false, "")
	cmd.Flags().Lookup("worker").Hidden = true
	cmd.Flags().Lookup("slow-store").Hidden = true
	return cmd
}

func runBench(ctx context.Context, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	c := quick.Config{
		Out:       os.Stdout,
		Progress:  io.Discard,
		Mount:     []string{self, "mount"},
		Worker:    []string{self, "bench", "--worker"},
		SlowStore: []string{self, "bench", "--slow-store"},
	}
	if len(args) > 0 {
		c.Dir = args[0]
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		c.Progress = os.Stderr
	}
	return quick.Run(ctx, c)
}
