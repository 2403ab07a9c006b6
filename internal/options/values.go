package options

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// value reads and prints one field of a Settings.
type value struct {
	argument string
	accepts  string
	words    []string
	parse    func(text string) (ok bool) // leaves the field alone unless ok
	format   func() string
}

func choice[T ~string](field *T, choices ...T) value {
	words := make([]string, len(choices))
	for i, c := range choices {
		words[i] = string(c)
	}
	last := len(words) - 1
	return value{
		argument: strings.Join(words, "|"),
		accepts:  strings.Join(words[:last], ", ") + " or " + words[last],
		words:    words,
		format:   func() string { return string(*field) },
		parse: func(text string) bool {
			i := slices.Index(words, strings.ToLower(text))
			if i >= 0 {
				*field = choices[i]
			}
			return i >= 0
		},
	}
}

// sieving also takes ROMIO's words for the policies.
func sieving(field *Sieving) value {
	romio := map[string]Sieving{"automatic": SieveAuto, "enable": SieveAlways, "disable": SieveNever}
	v := choice(field, SieveAuto, SieveAlways, SieveNever)
	parse := v.parse
	v.parse = func(text string) bool { return parse(cmp.Or(string(romio[strings.ToLower(text)]), text)) }
	v.accepts += " (also automatic, enable, disable)"
	return v
}

func toggle(field *bool) value {
	return value{
		accepts: "on or off (also true, false, yes, no, 1, 0)",
		format:  func() string { return map[bool]string{true: "on", false: "off"}[*field] },
		parse: func(text string) bool {
			switch strings.ToLower(text) {
			case "on", "true", "yes", "1":
				*field = true
			case "off", "false", "no", "0":
				*field = false
			default:
				return false
			}
			return true
		},
	}
}

func path(field *string) value {
	return value{
		argument: "FILE",
		accepts:  "a path",
		format:   func() string { return *field },
		parse:    func(text string) bool { *field = text; return true },
	}
}

func address(field *string) value {
	return value{
		argument: "ADDR",
		accepts:  "host:port or :port, such as 127.0.0.1:9477",
		format:   func() string { return *field },
		parse: func(text string) bool {
			if _, _, err := net.SplitHostPort(text); err != nil && text != "" {
				return false
			}
			*field = text
			return true
		},
	}
}

// number is a numeric field with its limits and its notation.
type number[T ~int | ~int64] struct {
	field       *T
	least, most T
	read        func(string) (T, error)
	write       func(T) string
	argument    string
	description string   // with a %s for each limit
	zero        []string // words that stand for zero, the usual one first
}

func size(field *int64, least, most int64) number[int64] {
	return number[int64]{
		field: field, least: least, most: most, read: readSize, write: writeSize,
		argument: "SIZE", description: "a size from %s to %s",
	}
}

func count(field *int, least, most int) number[int] {
	return number[int]{
		field: field, least: least, most: most, read: strconv.Atoi, write: strconv.Itoa,
		argument: "N", description: "a whole number from %s to %s",
	}
}

func duration(field *time.Duration, least, most time.Duration) number[time.Duration] {
	return number[time.Duration]{
		field: field, least: least, most: most, read: readDuration, write: writeDuration,
		argument: "TIME", description: "a time with its unit, from %s to %s",
	}
}

// or lets words stand for zero.
func (n number[T]) or(words ...string) value {
	n.zero = words
	n.description += ", or " + words[0]
	return n.value()
}

func (n number[T]) value() value {
	accepts := fmt.Sprintf(n.description, n.write(n.least), n.write(n.most))
	return value{argument: n.argument, accepts: accepts, parse: n.parse, format: n.format}
}

func (n number[T]) parse(text string) bool {
	text = strings.ToLower(text)
	if slices.Contains(n.zero, text) {
		*n.field = 0
		return true
	}
	got, err := n.read(text)
	if err != nil || got < n.least || got > n.most {
		return false
	}
	*n.field = got
	return true
}

func (n number[T]) format() string {
	if *n.field == 0 && len(n.zero) > 0 {
		return n.zero[0]
	}
	return n.write(*n.field)
}

// readSize takes Kubernetes' "64mi" as well as "64m", "64mb" and "64mib".
func readSize(text string) (int64, error) { return units.RAMInBytes(strings.TrimSuffix(text, "i")) }

// writeSize uses a unit only where that is exact.
func writeSize(n int64) string {
	text := units.BytesSize(float64(n))
	if back, err := readSize(text); err != nil || back != n {
		return strconv.FormatInt(n, 10)
	}
	return text
}

func readDuration(text string) (time.Duration, error) {
	return time.ParseDuration(strings.ReplaceAll(text, " ", ""))
}

func writeDuration(d time.Duration) string {
	return strings.NewReplacer("µ", "u", "h0m0s", "h").Replace(d.String())
}
