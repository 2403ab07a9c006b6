package rig

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// transcript collects a process's output, and may be read while the process runs.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// strayLines returns the lines of a daemon's output that are neither routine nor expected.
func strayLines(output string, expected []*regexp.Regexp) []string {
	var stray []string
	for line := range strings.Lines(output) {
		matches := func(re *regexp.Regexp) bool { return re.MatchString(line) }
		if isCrash(line) || !isRoutine(line) && !slices.ContainsFunc(expected, matches) {
			stray = append(stray, line)
		}
	}
	return stray
}

func isRoutine(line string) bool {
	var entry struct {
		Level string `json:"level"`
	}
	return json.Unmarshal([]byte(line), &entry) == nil && (entry.Level == "debug" || entry.Level == "info")
}

// isCrash recognizes the Go runtime's reports, which no test may expect.
func isCrash(line string) bool {
	return strings.HasPrefix(line, "WARNING: DATA RACE") || strings.HasPrefix(line, "panic: ") ||
		strings.HasPrefix(line, "fatal error: ")
}
