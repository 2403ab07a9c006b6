package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sievefs/internal/control"
	"sievefs/internal/stats"
	"sievefs/internal/view"
)

const topInterval = time.Second

func newTopCommand() *cobra.Command {
	return takeDirectories(&cobra.Command{
		Use:   "top MOUNTPOINT",
		Short: "Watch what a mount is doing",
		Long: `Show the busiest open files every second: the pattern of their writes, a map of their dirty
ranges, calls in and out, and a hint when another setting would help. Press q to quit.`,
		Example: "  sievefs top /mnt/run",
		RunE:    func(cmd *cobra.Command, args []string) error { return top(cmd.Context(), args[0]) },
	}, "MOUNTPOINT")
}

func top(ctx context.Context, mountpoint string) error {
	first, err := control.Stats(mountpoint)
	if err != nil {
		return explain(mountpoint, err)
	}
	if !term.IsTerminal(syscall.Stdout) {
		return errors.New("top needs a terminal; `sievefs stats` prints the same once")
	}
	ctx, quit := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer quit()
	// Where the input is no terminal there are no keys, and only a signal ends the view.
	if cooked, err := term.MakeRaw(syscall.Stdin); err == nil {
		defer func() { _ = term.Restore(syscall.Stdin, cooked) }()
		go quitOnKey(quit)
	}
	fmt.Print(view.EnterScreen)
	defer fmt.Print(view.LeaveScreen)
	return redrawUntilDone(ctx, mountpoint, first)
}

// quitOnKey lasts as long as the process, since a read from the terminal cannot be cancelled.
func quitOnKey(quit func()) {
	const quitKeys = "qQ\x03\x04" // raw mode delivers Ctrl-C and Ctrl-D as keys
	defer quit()
	for key := make([]byte, 1); ; {
		if _, err := os.Stdin.Read(key); err != nil || strings.IndexByte(quitKeys, key[0]) >= 0 {
			return
		}
	}
}

func redrawUntilDone(ctx context.Context, mountpoint string, now stats.Snapshot) error {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	tick := time.Tick(topInterval)
	for before := now; ; {
		width, height, err := term.GetSize(syscall.Stdout)
		if err != nil || height == 0 { // a serial line has no size
			width, height = pageWidth, 24
		}
		fmt.Print(view.Frame(mountpoint, before, now, width, height))
		select {
		case <-ctx.Done():
			return nil
		case <-resized:
		case <-tick:
			before = now
			if now, err = control.Stats(mountpoint); errors.Is(err, control.ErrNotSievefs) {
				return fmt.Errorf("%s has been unmounted", mountpoint)
			} else if err != nil {
				return explain(mountpoint, err)
			}
		}
	}
}
