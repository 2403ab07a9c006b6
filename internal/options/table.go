package options

import (
	"strings"
	"time"

	"github.com/docker/go-units"
)

// Option describes one setting, for flags, -o, the environment, hints files and the manual.
type Option struct {
	Name    string
	Hint    string // its name in ROMIO or OMPIO, if it has one
	Default string // in words, since some depend on the host
	Help    string
	value   value
}

// Limits for a buffer: a page at least, and little enough that several fit the default budget.
const (
	minBuffer = 4 * units.KiB
	maxBuffer = 64 * units.MiB
)

// Table returns every option, each bound to its field of s.
func (s *Settings) Table() []Option {
	auto, off := []string{"auto", "automatic"}, []string{"off", "0", "0s"}
	return []Option{{
		Name: "mode", Default: "shared", value: choice(&s.Mode, ModeShared, ModeExclusive, ModeAtomic),
		Help: "who may write a file at one time: any number of mounts (shared), one mount, which is fastest (exclusive), " +
			"or any number with each call atomic across nodes (atomic)",
	}, {
		Name: "sieve-writes", Hint: "romio_ds_write", Default: "auto", value: sieving(&s.SieveWrites),
		Help: "when to rewrite the gaps between records to save calls; auto does so where it is cheaper",
	}, {
		Name: "sieve-reads", Hint: "romio_ds_read", Default: "auto", value: sieving(&s.SieveReads),
		Help: "when to read the gaps between records to save calls; auto does so where it is cheaper",
	}, {
		Name: "locks", Default: "auto", value: choice(&s.Locks, LocksAuto, LocksTrust, LocksNone),
		Help: "whether every writer sees the store's locks: decide from its type and mount options (auto), " +
			"take it that they do (trust), or that it has no usable locks (none)",
	}, {
		Name: "window", Hint: "ind_wr_buffer_size", Default: "auto", value: size(&s.Window, minBuffer, maxBuffer).or(auto...),
		Help: "the longest span that one read-modify-write covers; auto is 2MiB, or an eighth of --memory if that is less",
	}, {
		Name: "read-window", Hint: "ind_rd_buffer_size", Default: "auto", value: size(&s.ReadWindow, minBuffer, maxBuffer).or(auto...),
		Help: "the longest span that one prefetch reads; auto is 1MiB, or a sixteenth of --memory if that is less",
	}, {
		Name: "align", Hint: "striping_unit", Default: "auto", value: size(&s.Align, 1, maxBuffer).or(auto...),
		Help: "windows begin at multiples of this; auto takes the store's block size",
	}, {
		Name: "max-gap", Hint: "max_gap_size", Default: "auto", value: size(&s.MaxGap, 1, maxBuffer).or(auto...),
		Help: "the longest gap that is moved to save a call, if the measured costs say that it pays; auto is 128KiB",
	}, {
		Name: "cycle", Hint: "cycle_buffer_size", Default: "auto", value: size(&s.Cycle, minBuffer, maxBuffer).or(auto...),
		Help: "the most bytes in one call on the store; auto is 4MiB",
	}, {
		Name: "queue-depth", Hint: "max_aio_reqs", Default: "auto", value: count(&s.QueueDepth, 1, 1024).or(auto...),
		Help: "the most calls in flight on the store; auto is 64",
	}, {
		Name: "memory", Default: "256MiB, or a quarter of the cgroup's limit if that is less", value: size(&s.Memory, minMemory, units.TiB).value(),
		Help: "the budget for buffered and prefetched data; writers wait when it is spent",
	}, {
		Name: "max-age", Default: "5s", value: duration(&s.MaxAge, time.Millisecond, 24*time.Hour).value(),
		Help: "how long written data may stay only in memory",
	}, {
		Name: "poll", Default: "200us", value: duration(&s.Poll, time.Microsecond, time.Second).or(off...),
		Help: "how long to poll for the next request before sleeping, which spends CPU time to answer sooner",
	}, {
		Name: "allow-other", Default: "off", value: toggle(&s.AllowOther),
		Help: "let other users use the mount, each with their own rights",
	}, {
		Name: "read-only", Default: "off", value: toggle(&s.ReadOnly),
		Help: "refuse every change",
	}, {
		Name: "daemon", Default: "off", value: toggle(&s.Daemon),
		Help: "return once the mount works, and serve it in the background",
	}, {
		Name: "hints", Default: "none", value: path(&s.Hints),
		Help: "take options from a ROMIO hints file",
	}, {
		Name: "listen", Default: "none", value: address(&s.Listen),
		Help: "serve /metrics and /healthz over HTTP",
	}, {
		Name: "log-level", Default: "info", value: choice(&s.LogLevel, "debug", "info", "warn", "error"),
		Help: "the least severe messages to log",
	}, {
		Name: "log-format", Default: "auto", value: choice(&s.LogFormat, LogAuto, LogText, LogJSON),
		Help: "how to write the log; auto is text on a terminal and JSON otherwise",
	}, {
		Name: "log-file", Default: "none", value: path(&s.LogFile),
		Help: "append the log to this file instead of standard error, which a mount in the background does not keep",
	}}
}

// Variable returns the name of the option's environment variable.
func (o Option) Variable() string {
	return "SIEVEFS_" + strings.ToUpper(strings.ReplaceAll(o.Name, "-", "_"))
}

// Argument returns the placeholder for the option's value, or "" if it needs none.
func (o Option) Argument() string { return o.value.argument }

// Accepts describes the values that the option takes.
func (o Option) Accepts() string { return o.value.accepts }

// Words returns the values worth offering as completions.
func (o Option) Words() []string { return o.value.words }

// canonical folds the ways in which a name is typed: allow_other, ALLOW-OTHER.
func canonical(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "-")) }

// find returns the option that has key as its name or its hint.
func (s *Settings) find(key string) (Option, bool) {
	key = canonical(key)
	for _, o := range s.Table() {
		if key == o.Name || o.Hint != "" && key == canonical(o.Hint) {
			return o, true
		}
	}
	return Option{}, false
}
