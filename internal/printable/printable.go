// Package printable keeps text that users chose, such as file names, from acting on a terminal.
package printable

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Line replaces each character that is not graphic, newlines included, with a \u escape.
// The escapes are those of JSON, so a line of JSON keeps its meaning.
func Line(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// Lines is Line for text whose newlines are the program's own.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}
