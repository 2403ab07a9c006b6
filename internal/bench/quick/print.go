package quick

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"sievefs/internal/bench"
	"sievefs/internal/printable"
	"sievefs/internal/stats"
)

// columns fits a terminal of 80.
const columns = "%-28s  %-9s  %8s  %8s  %13s\n"

func printHeading(w io.Writer, dir string, store stats.Store) {
	if dir == "" {
		fmt.Fprintf(w, "Store: SIMULATED. A temporary directory behind a filesystem that adds at least\n"+
			"%s to each read, write and fsync, and moves %d GB/s. Direct runs pay it too.\n",
			bench.FormatDuration(slowStoreLatency), slowStoreBytesPerSecond/1_000_000_000)
	} else {
		verb := "rewrites"
		if !store.RewritesGaps {
			verb = "does not rewrite"
		}
		fmt.Fprintf(w, "Store: %s (%s)\nShared mode %s gaps: %s.\n",
			printable.Line(dir), printable.Line(store.Type), verb, printable.Line(store.Reason))
	}
	fmt.Fprintf(w, "\n"+columns, "Pattern", "Access", "Time", "Speed-up", "Backing calls")
	fmt.Fprintln(w, strings.Repeat("-", len(fmt.Sprintf(columns, "", "", "", "", ""))-1))
}

func printResult(w io.Writer, title string, p bench.Pattern, ways []way, series map[string]bench.Series) {
	numbers := message.NewPrinter(language.English)
	for _, way := range ways {
		median := series[way.name].Median()
		speedup, calls := "", p.Calls()
		if way.name != direct {
			speedup, calls = bench.FormatRatio(series[way.name].Speedup(series[direct])), median.BackingWrites+median.BackingReads
		}
		fmt.Fprintf(w, columns, title, way.name, bench.FormatDuration(median.Wall), speedup, numbers.Sprint(calls))
		title = ""
	}
}

func printFooting(w io.Writer, dir string) {
	fmt.Fprintf(w, "\nMedians of %d paired runs, open through fsync and close. Under 1x is a loss.\n"+
		"Every byte was checked on the store, gaps included.\n", rounds)
	if dir == "" {
		fmt.Fprintln(w, "The gain depends on the store's delay. To measure yours: sievefs bench DIR")
	}
}

// progress is a line of a terminal that is redrawn between runs, and never during one.
type progress struct {
	out         io.Writer
	done, total int
}

func (p *progress) show(what string) {
	const width = 24
	filled := width * p.done / p.total
	p.erase()
	fmt.Fprintf(p.out, "[%s%s] %3d%%  %s", strings.Repeat("#", filled), strings.Repeat(".", width-filled), 100*p.done/p.total, what)
}

func (p *progress) erase() { fmt.Fprint(p.out, "\r\x1b[K") }
