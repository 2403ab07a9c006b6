package manual

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"sievefs/internal/options"
)

// Page returns the manual page in roff. exitMeanings is indexed by status.
func Page(root *cobra.Command, exitMeanings []string) string {
	var r roff
	fmt.Fprintf(&r, ".TH SIEVEFS 1 \"\" \"sievefs %s\" \"User Commands\"\n.nh\n.ad l\n", escape(root.Version))
	r.WriteString(".SH NAME\n")
	r.text(root.Name() + " - " + root.Short)
	r.WriteString(".SH SYNOPSIS\n")
	r.verbatim(root.Use + "\nsievefs COMMAND [flags] ARGUMENTS")
	r.WriteString(".SH DESCRIPTION\n")
	r.text(root.Long)
	r.WriteString(".SH COMMANDS\n")
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			r.command(cmd)
		}
	}
	r.WriteString(".SH OPTIONS\n")
	r.text(strings.Join(notes(), "\n\n"))
	for _, o := range options.NewSettings().Table() {
		r.option(o)
	}
	r.WriteString(".SH EXIT STATUS\n")
	for status, meaning := range exitMeanings {
		r.item(strconv.Itoa(status), meaning)
	}
	r.WriteString(".SH EXAMPLES\n")
	r.verbatim(root.Example)
	r.WriteString(".SH SEE ALSO\nmount(8), mount.fuse3(8), fusermount3(1), fstab(5)\n")
	return r.String()
}

type roff struct{ strings.Builder }

func (r *roff) command(cmd *cobra.Command) {
	r.item(cmd.Use, cmd.Long)
	if cmd.Example != "" {
		r.WriteString(".sp\n")
		r.verbatim(cmd.Example)
	}
}

func (r *roff) option(o options.Option) {
	details := fmt.Sprintf("Takes %s. Default: %s. Variable: `%s`.", o.Accepts(), o.Default, o.Variable())
	if o.Hint != "" {
		details += " Hint name: `" + o.Hint + "`."
	}
	r.item(strings.TrimSpace("--"+o.Name+" "+o.Argument()), sentence(o.Help)+"\n"+details)
}

func (r *roff) item(tag, text string) {
	r.WriteString(".TP\n")
	r.text("`" + tag + "`")
	r.text(text)
}

func (r *roff) verbatim(text string) {
	r.WriteString(".nf\n")
	r.text(text)
	r.WriteString(".fi\n")
}

func (r *roff) text(text string) {
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		if line == "" {
			r.WriteString(".sp\n")
			continue
		}
		// \& keeps a leading dot or quote from being read as a request.
		r.WriteString(`\&` + code.ReplaceAllString(escape(line), `\fB$1\fR`) + "\n")
	}
}

var (
	code   = regexp.MustCompile("`([^`]*)`")
	escape = strings.NewReplacer(`\`, `\e`, "-", `\-`).Replace
)
