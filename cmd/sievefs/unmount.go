package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"sievefs/internal/control"
	"sievefs/internal/mounter"
	"sievefs/internal/printable"
)

func newFlushCommand() *cobra.Command {
	return takeDirectories(&cobra.Command{
		Use:   "flush MOUNTPOINT",
		Short: "Make all buffered data durable on the store",
		Long: `Send all buffered data to the store and make it durable, which sync(1) cannot do for a FUSE mount.
The exit status is 3 if some data cannot be written, or any was lost since the mount began.`,
		Example: "  sievefs flush /mnt/run",
		RunE: func(_ *cobra.Command, args []string) error {
			report, err := control.Flush(args[0])
			if err != nil {
				return explain(args[0], err)
			}
			return outcome(report)
		},
	}, "MOUNTPOINT")
}

func newUnmountCommand() *cobra.Command {
	return takeDirectories(&cobra.Command{
		Use:     "unmount MOUNTPOINT",
		Aliases: []string{"umount"},
		Short:   "Write out all buffered data and remove a mount",
		Long: `Flush the mount and remove it. Programs that still have files open are served until they close them.
While some data cannot be written the mount stays, so that the data is not lost.
The exit status is 3 in that case, if any data was lost earlier, or if the daemon had died.`,
		Example: "  sievefs unmount /mnt/run",
		RunE:    func(cmd *cobra.Command, args []string) error { return unmount(cmd, args[0]) },
	}, "MOUNTPOINT")
}

func unmount(cmd *cobra.Command, mountpoint string) error {
	place, err := mounter.Locate(mountpoint)
	if err != nil {
		return explain(mountpoint, err)
	}
	report, err := control.Flush(place.Path)
	switch {
	case errors.Is(err, control.ErrDead) && place.IsSievefs():
		if err := mounter.Detach(place.Path); err != nil {
			return err
		}
		return dataError(fmt.Errorf("removed %s, whose daemon had died; check the files that were being written then", place.Path))
	case err != nil:
		return explain(mountpoint, err)
	case report.FailedFiles > 0:
		return fmt.Errorf("%s stays mounted: %w", place.Path, outcome(report))
	}
	busy, err := mounter.Unmount(place.Path)
	if err != nil {
		return err
	}
	if busy {
		cmd.PrintErrf("sievefs: removed %s; the programs that still use it are served until they finish\n", printable.Line(place.Path))
	}
	return outcome(report)
}

func outcome(report control.FlushReport) error {
	switch {
	case report.FailedFiles > 0:
		return dataError(fmt.Errorf("the data of %d open file(s) cannot be written: %s; mend the store and try again", report.FailedFiles, report.Error))
	case report.LostBytes > 0:
		return dataError(fmt.Errorf("%d bytes were lost since the mount began; the daemon's log names the files and ranges", report.LostBytes))
	}
	return nil
}

// explain adds the remedy to an error from a request to a mount.
func explain(mountpoint string, err error) error {
	place, _ := mounter.Locate(mountpoint) // it only improves the message
	switch {
	case errors.Is(err, control.ErrDead) && place.Type == mounter.Type:
		return dataError(fmt.Errorf("%s: %w; mount it again, or remove it with `sievefs unmount`", mountpoint, err))
	case place.Type == mounter.Type && !place.IsSievefs():
		return fmt.Errorf("%s is inside a sievefs mount; name its mountpoint, %s", mountpoint, place.Mountpoint)
	case errors.Is(err, control.ErrDead), place.Path != "" && place.Type != mounter.Type:
		err = control.ErrNotSievefs
	}
	return fmt.Errorf("%s: %w; `findmnt -t %s` lists the mounts", mountpoint, err, mounter.Type)
}
