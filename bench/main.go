// Command bench is the benchmark suite: it times sievefs beside direct access and its peers on a
// real GlusterFS volume. Start it with bench/run, which builds what it needs.
//
// It runs as three kinds of process. The first picks the rows and reports on them. For each kind of
// volume it starts a second inside a testbed, which measures rows and sends back the results. The
// third kind are the workers that make the timed calls.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"sievefs/internal/bench"
)

// config is the command line.
type config struct {
	rows    *regexp.Regexp
	with    []string
	rounds  int
	options []string
	binary  string
	list    bool

	self    string // this executable; bench/run builds the others beside it
	whole   bool   // no flag was given, so the results are those that the docs describe
	worker  bool
	testbed int // the server's delay in µs, in the process inside a testbed; otherwise negative
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	c, err := parseFlags()
	switch {
	case err != nil:
		return err
	case c.worker:
		return bench.ServeWorker(os.Stdin, os.Stdout)
	case c.testbed >= 0:
		return measureRows(c)
	}
	rows := c.selectRows()
	if len(rows) == 0 {
		return errors.New("no row matches; --list shows them")
	}
	if c.list {
		printRows(os.Stdout, rows)
		return nil
	}
	return runSuite(c, rows)
}

func parseFlags() (c config, err error) {
	if c.self, err = os.Executable(); err != nil {
		return c, err
	}
	flags := pflag.NewFlagSet("bench/run", pflag.ExitOnError)
	rows := flags.StringP("rows", "r", "", "run the rows whose names match this `regexp`")
	flags.StringSliceVarP(&c.with, "with", "w", allContenders(), "run only these `contenders`")
	flags.IntVarP(&c.rounds, "rounds", "n", 5, "paired runs for each row")
	flags.StringArrayVarP(&c.options, "option", "o", nil, "pass --`name=value` to sievefs mount; may be repeated")
	flags.StringVarP(&c.binary, "binary", "b", c.tool("sievefs"), "the sievefs `executable`")
	flags.BoolVarP(&c.list, "list", "l", false, "list the rows and their contenders")
	flags.BoolVar(&c.worker, "worker", false, "")
	flags.IntVar(&c.testbed, "testbed", -1, "")
	if err := errors.Join(flags.MarkHidden("worker"), flags.MarkHidden("testbed"), flags.Parse(os.Args[1:])); err != nil {
		return c, err
	}
	c.whole = flags.NFlag() == 0
	if flags.NArg() > 0 {
		return c, fmt.Errorf("unexpected argument %q; rows are chosen with --rows", flags.Arg(0))
	}
	if c.rounds < 1 {
		return c, errors.New("--rounds must be at least 1")
	}
	for _, name := range c.with {
		if !slices.Contains(allContenders(), name) {
			return c, fmt.Errorf("--with: %q is none of %v", name, allContenders())
		}
	}
	c.rows, err = regexp.Compile(*rows)
	return c, err
}

// tool returns the path of a program that bench/run has built.
func (c config) tool(name string) string { return filepath.Join(filepath.Dir(c.self), name) }

// selectRows applies the filters.
func (c config) selectRows() []row {
	var rows []row
	for _, r := range allRows() {
		r.contenders = slices.DeleteFunc(r.allContenders(), func(name string) bool { return !slices.Contains(c.with, name) })
		if c.rows.MatchString(r.name) && len(r.contenders) > 0 {
			rows = append(rows, r)
		}
	}
	return rows
}

// runSuite measures the rows, prints each as it finishes, and rewrites the docs after a whole run.
func runSuite(c config, rows []row) error {
	start := time.Now()
	var results report
	var delays []int
	for _, r := range rows {
		if !slices.Contains(delays, r.serverDelay) {
			delays = append(delays, r.serverDelay)
		}
	}
	for _, delay := range delays {
		err := runTestbed(c, delay, func(m measurement) {
			r := result{rows[slices.IndexFunc(rows, func(r row) bool { return r.name == m.Row })], m}
			r.print(os.Stdout)
			results = append(results, r)
		})
		if err != nil {
			return fmt.Errorf("testbed: %w", err)
		}
	}
	results.printSummary(os.Stdout, time.Since(start))
	if failed := results.failedRows(); len(failed) > 0 {
		return fmt.Errorf("these rows failed: %v", failed)
	}
	if !c.whole {
		return nil
	}
	return results.publish(filepath.Join(c.root(), "docs"))
}

// root returns the top of the repository; bench/run builds into bin/bench there.
func (c config) root() string { return c.tool("../..") }

// runTestbed runs measureRows inside a testbed, and hands on what it measures.
func runTestbed(c config, delay int, each func(measurement)) error {
	micros := strconv.Itoa(delay)
	args := append([]string{"--delay", micros, c.self, "--testbed", micros}, os.Args[1:]...)
	cmd := exec.CommandContext(context.Background(), filepath.Join(c.root(), "scripts", "testbed"), args...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for decoder := json.NewDecoder(out); ; {
		var m measurement
		if err := decoder.Decode(&m); errors.Is(err, io.EOF) {
			return cmd.Wait()
		} else if err != nil {
			return err
		}
		each(m)
	}
}
