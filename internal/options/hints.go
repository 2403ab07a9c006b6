package options

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/docker/go-units"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxHintsSize is far beyond any real hints file, and stops a mistaken path such as /dev/zero.
const maxHintsSize = 64 * units.KiB

// The reasons for skipping a key.
const (
	doesNotApply = "it does not apply to sievefs"
	alreadySet   = "the option already has a value"
)

// ReadHintsFile takes the options that have no value yet from the file that s.Hints names, if any.
func (s *Settings) ReadHintsFile() error {
	if s.Hints == "" {
		return nil
	}
	text, err := readText(s.Hints)
	if err != nil {
		return fmt.Errorf("cannot read the hints file: %w; give --hints a readable ROMIO hints file", err)
	}
	return s.setHints(text)
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	decoded := transform.NewReader(file, encoding.BOMOverride(encoding.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, maxHintsSize+1))
	switch {
	case len(text) > maxHintsSize:
		return "", fmt.Errorf("%s is longer than %s", path, writeSize(maxHintsSize))
	case strings.ContainsRune(string(text), 0):
		return "", errors.New(path + " is not text in UTF-8, or in UTF-16 with a byte-order mark")
	}
	return string(text), err
}

func (s *Settings) setHints(text string) error {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		key, text := splitHint(line)
		if key == "" {
			continue
		}
		source := fmt.Sprintf("%s:%d", s.Hints, i+1)
		switch o, ok := s.find(key); {
		case !ok || o.Hint == "":
			s.Skipped = append(s.Skipped, Skipped{key, source, doesNotApply})
		case s.given[o.Name]:
			s.Skipped = append(s.Skipped, Skipped{key, source, alreadySet})
		default:
			if err := s.set(o, text); err != nil {
				return fmt.Errorf("%s: invalid value %q for %s: %w", source, text, key, err)
			}
		}
	}
	return nil
}

// splitHint takes "key value # comment", and the "key=value" and "key: value" that people also write.
func splitHint(line string) (key, text string) {
	// A byte-order mark turns up inside a file that was joined from two.
	separates := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("=:,;\"'\ufeff", r) }
	line, _, _ = strings.Cut(line, "#")
	line = strings.TrimFunc(line, separates)
	end := strings.IndexFunc(line, separates)
	if end < 0 {
		return line, ""
	}
	return line[:end], strings.TrimLeftFunc(line[end:], separates)
}
