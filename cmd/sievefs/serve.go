package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"go.uber.org/zap"

	"sievefs/fs"
	"sievefs/internal/daemon"
	"sievefs/internal/logging"
	"sievefs/internal/metrics"
	"sievefs/internal/mounter"
	"sievefs/internal/options"
)

// server is the life of one mount in the process that serves it.
type server struct {
	settings   *options.Settings
	log        *logging.Log
	backing    string
	mountpoint string // empty for /dev/fd/N
	device     int
	listener   net.Listener // nil without --listen
	fs         *fs.FS
}

// serve mounts, and returns once the mount has been drained and removed.
func serve(backing, mountpoint string, settings *options.Settings) (err error) {
	s := &server{settings: settings}
	if s.log, err = logging.Open(settings); err != nil {
		return err
	}
	if err := s.prepare(backing, mountpoint); err != nil {
		return err
	}
	if err := daemon.Settle(); err != nil {
		return err
	}
	stop := catchSignals() // from here on, dying would leave a dead mount behind
	if err := s.start(); err != nil {
		return err
	}
	if s.listener != nil {
		defer metrics.Serve(s.listener, s.fs, s.log.Logger)()
	}
	s.announce()
	select {
	case sig := <-stop:
		s.log.Info("draining", zap.Stringer("signal", sig))
	case <-s.fs.Done():
	}
	return s.shutDown()
}

// prepare does all that can fail before anything is mounted.
func (s *server) prepare(backing, mountpoint string) (err error) {
	if device, inherited := mounter.Descriptor(mountpoint); inherited {
		s.device = device
		if err = mounter.Adopt(device); err == nil {
			s.backing, err = mounter.ResolveDirectory("backing directory", backing)
		}
	} else {
		err = s.resolve(backing, mountpoint)
	}
	if err != nil {
		return err
	}
	if s.settings.Listen != "" {
		if s.listener, err = net.Listen("tcp", s.settings.Listen); err != nil {
			return fmt.Errorf("%w; give --listen a free address of this host", err)
		}
	}
	s.fs, err = fs.New(fs.Config{Backing: s.backing, Options: s.settings.Options, Log: s.log.Logger})
	return err
}

func (s *server) resolve(backing, mountpoint string) error {
	// This comes first because a dead mount may hide the backing directory.
	place, replaced, err := mounter.RemoveDead(mountpoint)
	if err != nil {
		return err
	}
	if replaced {
		s.log.Warn("replacing a mount whose daemon had died", zap.String("mountpoint", place.Path))
	}
	if place.IsSievefs() {
		return fmt.Errorf("sievefs is already mounted on %s; run `sievefs unmount` on it first, or choose another mountpoint", place.Path)
	}
	s.mountpoint = place.Path
	if s.backing, err = mounter.ResolveDirectory("backing directory", backing); err != nil {
		return err
	}
	return mounter.CheckMountpoint(s.mountpoint, s.backing)
}

func catchSignals() <-chan os.Signal {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(stop, syscall.SIGHUP)
	}
	signal.Ignore(syscall.SIGPIPE) // the log's reader may go first, as in `sievefs mount ... | tee`
	return stop
}

func (s *server) start() (err error) {
	if s.mountpoint != "" {
		s.device, err = mounter.Mount(mounter.Request{
			Backing: s.backing, Mountpoint: s.mountpoint,
			AllowOther: s.settings.AllowOther, ReadOnly: s.settings.ReadOnly, Generic: s.settings.Generic,
		})
		if err != nil {
			return err
		}
	}
	if err = s.fs.Start(s.device, s.mountpoint); err == nil {
		return nil
	}
	if s.mountpoint == "" {
		return fmt.Errorf("cannot serve descriptor %d: %w; the parent process must mount it first", s.device, err)
	}
	return errors.Join(fmt.Errorf("cannot serve %s: %w", s.mountpoint, err), mounter.Detach(s.mountpoint))
}

func (s *server) announce() {
	for _, skipped := range s.settings.Skipped {
		s.log.Info("skipped", zap.String("key", skipped.Key), zap.String("source", skipped.Source), zap.String("reason", skipped.Reason))
	}
	s.log.Debug("options", zap.Any("values", s.settings.Values()))
	if s.listener != nil {
		s.log.Info("listening", zap.Stringer("address", s.listener.Addr()))
	}
	s.log.Info("mounted", zap.String("backing", s.backing), zap.String("mountpoint", s.mountpoint),
		zap.String("mode", string(s.settings.Mode)), zap.Int("pid", os.Getpid()), zap.String("version", buildVersion()))
	s.log.Release()
	if err := daemon.Ready(s.log.File); err != nil {
		s.log.Warn("cannot report that the mount is ready", zap.Error(err))
	}
}

func (s *server) shutDown() error {
	if err := daemon.Stopping(); err != nil {
		s.log.Warn("cannot report that the mount is stopping", zap.Error(err))
	}
	lost := s.fs.Close()
	// Close has left this mount dead. A live one at its path is a successor's, and must stay.
	// A path that is gone has nothing mounted on it.
	if s.mountpoint != "" {
		if place, _, err := mounter.RemoveDead(s.mountpoint); err != nil && place.IsSievefs() && lost == nil {
			return err
		}
	}
	if lost != nil {
		return dataError(lost)
	}
	s.log.Info("unmounted")
	return nil
}
