package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"sievefs/internal/bench"
)

// result is a row with what was measured for it.
type result struct {
	row
	measurement
}

// report is the results of a run, in the order of the rows.
type report []result

// verdict is a target beside the figure that was measured for it.
type verdict struct {
	row, title     string
	mode, against  string
	goal, measured string
	met            bool
}

// table returns the name of the table in the docs that the row belongs to.
func (r row) table() string {
	table, _, _ := strings.Cut(r.name, "/")
	return table
}

// speedup returns false if either contender did not run.
func (r result) speedup(contender, against string) (float64, bool) {
	subject, base := r.Series[contender], r.Series[against]
	if len(subject) == 0 || len(base) == 0 {
		return 0, false
	}
	return subject.Speedup(base), true
}

func (t target) judge(row, title string, ratio float64) verdict {
	return verdict{row, title, t.mode, t.against, fmt.Sprintf("%gx", t.ratio), bench.FormatRatio(ratio), ratio >= t.ratio}
}

func (r result) verdicts() []verdict {
	var verdicts []verdict
	for _, t := range r.targets {
		if ratio, ok := r.speedup(t.mode, t.against); ok {
			verdicts = append(verdicts, t.judge(r.name, r.title, ratio))
		}
	}
	if pattern, ok := r.job.(patternJob); ok && r.maxWrites > 0 && len(r.Series[shared]) > 0 {
		writes := 1000 * float64(r.Series[shared].Median().BackingWrites) / float64(bench.Pattern(pattern).Calls())
		verdicts = append(verdicts, verdict{
			r.name, r.title, shared, "backing writes per 1,000",
			fmt.Sprintf("at most %g", r.maxWrites), fmt.Sprintf("%.2f", writes), writes <= r.maxWrites,
		})
	}
	return verdicts
}

func (rs report) in(table string) report {
	return slices.DeleteFunc(slices.Clone(rs), func(r result) bool { return r.table() != table })
}

// programVerdicts judges the programs together, in each mode that ran them all.
func (rs report) programVerdicts() []verdict {
	var verdicts []verdict
	judge := func(name, title string, targets []target, combine func([]float64) float64) {
		for _, t := range targets {
			var ratios []float64
			for _, r := range rs.in("programs") {
				if ratio, ok := r.speedup(t.mode, t.against); ok {
					ratios = append(ratios, ratio)
				}
			}
			if len(ratios) == len(programRows()) {
				verdicts = append(verdicts, t.judge(name, title, combine(ratios)))
			}
		}
	}
	judge("programs (geometric mean)", "The real programs, geometric mean", programMeanTargets(), geometricMean)
	judge("programs (worst)", "The worst of the real programs", worstProgramTargets(), slices.Min)
	return verdicts
}

func geometricMean(values []float64) float64 {
	product := 1.0
	for _, v := range values {
		product *= v
	}
	return math.Pow(product, 1/float64(len(values)))
}

func (rs report) verdicts() []verdict {
	var verdicts []verdict
	for _, r := range rs {
		verdicts = append(verdicts, r.verdicts()...)
	}
	return append(verdicts, rs.programVerdicts()...)
}

func (rs report) failedRows() []string {
	var names []string
	for _, r := range rs {
		if r.Error != "" {
			names = append(names, r.name)
		}
	}
	return names
}

func (v verdict) String() string {
	word := "MISSED"
	if v.met {
		word = "met"
	}
	return fmt.Sprintf("%-6s %s, %s: %s (target %s)", word, v.mode, v.against, v.measured, v.goal)
}

func (r result) print(w io.Writer) {
	fmt.Fprintf(w, "%s: %s\n", r.name, r.title)
	for _, name := range r.contenders {
		if len(r.Series[name]) > 0 {
			fmt.Fprintln(w, strings.TrimRight(r.line(name), " "))
		}
		if wrong := r.WrongData[name]; wrong != "" {
			fmt.Fprintf(w, "    %s\n", wrong)
		}
	}
	for _, v := range r.verdicts() {
		fmt.Fprintf(w, "  %s\n", v)
	}
	if r.Error != "" {
		fmt.Fprintf(w, "  FAILED %s\n", r.Error)
	}
}

// line gives a contender's median time, its range, and whatever else is known of it.
func (r result) line(contender string) string {
	series := r.Series[contender]
	median := series.Median()
	fastest, slowest := median.Wall, median.Wall
	for _, s := range series {
		fastest, slowest = min(fastest, s.Wall), max(slowest, s.Wall)
	}
	line := fmt.Sprintf("  %-18s %8s %-21s %7s", contender, bench.FormatDuration(median.Wall),
		"("+bench.FormatDuration(fastest)+" to "+bench.FormatDuration(slowest)+")", r.speedupText(contender))
	if median.CPU > 0 {
		line += fmt.Sprintf("  cpu %8s", bench.FormatDuration(median.CPU))
	}
	if isSievefs(contender) && median.CPU > 0 { // otherwise the run was not metered
		line += fmt.Sprintf("  backing %d writes, %d reads", median.BackingWrites, median.BackingReads)
	}
	return line
}

// speedupText is empty where there is nothing to compare.
func (r result) speedupText(contender string) string {
	if ratio, ok := r.speedup(contender, direct); ok && contender != direct {
		return bench.FormatRatio(ratio)
	}
	return ""
}

func (rs report) printSummary(w io.Writer, took time.Duration) {
	fmt.Fprintln(w)
	for _, v := range rs.programVerdicts() {
		fmt.Fprintf(w, "%-28s%s\n", v.row, v)
	}
	verdicts := rs.verdicts()
	missed := slices.DeleteFunc(slices.Clone(verdicts), func(v verdict) bool { return v.met })
	fmt.Fprintf(w, "%d of %d targets met, in %s\n", len(verdicts)-len(missed), len(verdicts), took.Round(time.Second))
	for _, v := range missed {
		fmt.Fprintf(w, "%-28s%s\n", v.row, v)
	}
}

func printRows(w io.Writer, rows []row) {
	for _, r := range rows {
		fmt.Fprintf(w, "%-28s%-50s%s\n", r.name, r.title, strings.Join(r.contenders, ","))
	}
}
