// Package manual writes the manual page and the option reference, both from the option table.
package manual

import (
	"fmt"
	"strings"

	"sievefs/internal/options"
)

// notes go before the options. Code is in backquotes.
func notes() []string {
	return []string{
		"Each option can be given as a flag (`--max-age 2s`), in the list after `-o` (`max-age=2s` or `max_age=2s`), " +
			"or in its environment variable. One that has a hint name can also be given under that name, in `-o` or in the `--hints` file. " +
			"The command line comes before the environment, and that before the hints file.",
		"Sizes are binary and in any letter case: `4M`, `4Mi`, `4MiB`, `4mb` and `4194304` are the same. " +
			"A size or depth left at `auto` is chosen from the store and the memory budget.",
		"`-o` also takes `ro`, `rw` and the kernel's generic options: `" + strings.Join(options.KernelOptions, "`, `") + "`. " +
			"A mount is `nosuid` and `nodev` unless told otherwise, as libfuse's helper does for mount(8), and always keeps the `nosuid`, `nodev` and `noexec` of the backing filesystem. " +
			"Options meant for mount(8) and systemd, such as `nofail`, `_netdev` and `x-*`, are ignored.",
	}
}

// sentence capitalizes text and ends it.
func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }

// Options returns the option reference in Markdown.
func Options() string {
	var page strings.Builder
	page.WriteString("<!-- Written from the option table by `go generate ./cmd/sievefs`. -->\n\n# Options\n\n")
	page.WriteString(strings.Join(notes(), "\n\n"))
	page.WriteString("\n\n| Option | Meaning | Values | Default | Variable | Hint name |\n|---|---|---|---|---|---|\n")
	for _, o := range options.NewSettings().Table() {
		hint := ""
		if o.Hint != "" {
			hint = "`" + o.Hint + "`"
		}
		fmt.Fprintf(&page, "| `--%s` | %s | %s | %s | `%s` | %s |\n", o.Name, sentence(o.Help), o.Accepts(), o.Default, o.Variable(), hint)
	}
	return page.String()
}
