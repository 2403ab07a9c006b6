// Package logging sets up the daemon's log: text on a terminal, and JSON elsewhere.
package logging

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"sievefs/internal/options"
	"sievefs/internal/printable"
)

// Log is a logger that holds its lines back until Release, so that a start that fails prints only its error.
type Log struct {
	*zap.Logger
	File *os.File // nil if the log goes to standard error
	sink *sink
}

// Open returns the log that the settings ask for.
func Open(s *options.Settings) (*Log, error) {
	level, err := zapcore.ParseLevel(s.LogLevel)
	if err != nil {
		return nil, err
	}
	log, out := &Log{}, os.Stderr
	if s.LogFile != "" {
		// The log names files, so it is private.
		if out, err = os.OpenFile(s.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
			return nil, fmt.Errorf("cannot write the log: %w; give --log-file a path that this user can write", err)
		}
		log.File = out
	}
	log.sink = &sink{out: out}
	log.Logger = zap.New(zapcore.NewCore(encoder(Format(s.LogFormat, out)), zapcore.AddSync(log.sink), level))
	return log, nil
}

// Format returns the format for a log that goes to out, which is never LogAuto.
func Format(asked options.LogFormat, out *os.File) options.LogFormat {
	switch {
	case asked != options.LogAuto:
		return asked
	case term.IsTerminal(int(out.Fd())):
		return options.LogText
	}
	return options.LogJSON
}

func encoder(format options.LogFormat) zapcore.Encoder {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.ISO8601TimeEncoder
	config.EncodeDuration = zapcore.StringDurationEncoder
	if format == options.LogText {
		config.ConsoleSeparator = " "
		config.EncodeLevel = zapcore.CapitalLevelEncoder
		return zapcore.NewConsoleEncoder(config)
	}
	return zapcore.NewJSONEncoder(config)
}

// Release writes the lines that were held back, and lets later ones through.
func (l *Log) Release() {
	l.sink.mu.Lock()
	defer l.sink.mu.Unlock()
	_, _ = l.sink.out.Write(l.sink.held) // there is nowhere to report a log that cannot be written
	l.sink.held, l.sink.released = nil, true
}

type sink struct {
	mu       sync.Mutex // guards the rest
	out      io.Writer
	held     []byte
	released bool
}

// Write takes one entry.
func (s *sink) Write(entry []byte) (int, error) {
	line := printable.Line(strings.TrimSuffix(string(entry), "\n")) + "\n"
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.released {
		s.held = append(s.held, line...)
		return len(entry), nil
	}
	_, err := io.WriteString(s.out, line)
	return len(entry), err
}
