package options

import (
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/docker/go-units"
)

const (
	minMemory     = units.MiB
	defaultMemory = 256 * units.MiB
)

// Defaults returns the options of a mount for which none were given.
func Defaults() Options {
	return Options{
		Mode:        ModeShared,
		SieveWrites: SieveAuto,
		SieveReads:  SieveAuto,
		Locks:       LocksAuto,
		Memory:      hostMemory(),
		MaxAge:      5 * time.Second,
		Poll:        200 * time.Microsecond,
	}
}

var hostMemory = sync.OnceValue(func() int64 {
	limit, err := memlimit.FromCgroup()
	if err != nil { // no limit, or no cgroups
		return defaultMemory
	}
	return memoryUnder(limit)
})

// memoryUnder leaves most of a cgroup's limit to the runtime and the page cache, which count against it too.
func memoryUnder(limit uint64) int64 {
	return int64(max(minMemory, min(defaultMemory, limit/4)))
}

// LogFormat says how log lines are written.
type LogFormat string

// The log formats, as the command line spells them.
const (
	LogAuto LogFormat = "auto"
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// Settings are a mount's Options and those of the process that serves it.
//
// An option keeps the value from the first source that gives one, so the order of use is the order of
// precedence: the command line (AddFlags), then ReadEnvironment, then ReadHintsFile.
type Settings struct {
	Options

	Daemon    bool
	Hints     string
	Listen    string
	LogLevel  string
	LogFormat LogFormat
	LogFile   string

	Generic []string  // the kernel's own mount options, such as noexec, in the order given
	Skipped []Skipped // to be logged
	// ForMountFuse is a key in -o, such as drop_privileges, that mount.fuse3 must act on before sievefs starts.
	ForMountFuse string

	given   map[string]bool // by option name
	unknown []string        // keys in -o that name nothing
}

// Skipped is a hint or an option that has no effect.
type Skipped struct {
	Key    string
	Source string
	Reason string
}

// NewSettings returns the default settings.
func NewSettings() *Settings {
	return &Settings{Options: Defaults(), LogLevel: "info", LogFormat: LogAuto, given: map[string]bool{}}
}

// Values returns each option's value as the command line spells it, by name.
func (s *Settings) Values() map[string]string {
	values := map[string]string{}
	for _, o := range s.Table() {
		values[o.Name] = o.value.format()
	}
	return values
}
