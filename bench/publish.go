package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sievefs/internal/bench"
)

// publish rewrites the generated parts of performance.md in docs, and draws its chart.
func (rs report) publish(docs string) error {
	path := filepath.Join(docs, "performance.md")
	page, readErr := os.ReadFile(path)
	machine, machineErr := describeMachine()
	chart, chartErr := rs.chart()
	if err := errors.Join(readErr, machineErr, chartErr); err != nil {
		return err
	}
	text, err := replaceBlocks(string(page), map[string]string{
		"machine":  machine,
		"chart":    "![Speed-up over direct access for each workload](performance.svg)\n",
		"targets":  rs.targetTable(),
		"write":    rs.in("write").modeTable(),
		"read":     rs.in("read").modeTable(),
		"programs": rs.in("programs").modeTable(),
		"other":    rs.in("other").modeTable(),
		"peers":    rs.peerTable(),
		"ops":      rs.in("ops").operationTable(),
	})
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return errors.Join(os.WriteFile(path, []byte(text), 0o644), os.WriteFile(filepath.Join(docs, "performance.svg"), chart, 0o644))
}

// replaceBlocks puts each block between <!-- begin NAME --> and <!-- end NAME -->.
func replaceBlocks(page string, blocks map[string]string) (string, error) {
	for name, block := range blocks {
		begin, end := "<!-- begin "+name+" -->\n", "<!-- end "+name+" -->"
		head, rest, _ := strings.Cut(page, begin)
		_, tail, found := strings.Cut(rest, end)
		if !found {
			return "", fmt.Errorf("the markers for %q are missing", name)
		}
		page = head + begin + "\n" + block + "\n" + end + tail
	}
	return page, nil
}

// markdownTable aligns the first textColumns to the left, and the figures after them to the right.
type markdownTable struct{ strings.Builder }

func newTable(textColumns int, headings ...string) *markdownTable {
	t := &markdownTable{}
	t.add(headings...)
	t.WriteString(strings.Repeat("|---", textColumns) + strings.Repeat("|--:", len(headings)-textColumns) + "|\n")
	return t
}

func (t *markdownTable) add(cells ...string) {
	t.WriteString("| " + strings.Join(cells, " | ") + " |\n")
}

func (rs report) targetTable() string {
	t := newTable(3, "Workload", "Mode", "Against", "Target", "Measured", "Met")
	for _, v := range rs.verdicts() {
		met := "**no**"
		if v.met {
			met = "yes"
		}
		t.add(v.title, v.mode, v.against, v.goal, v.measured, met)
	}
	return t.String()
}

// figures returns a contender's time, speed-up and CPU time, each empty if it has none.
func (r result) figures(contender string) (wall, speedup, cpu string) {
	if len(r.Series[contender]) == 0 {
		return "", "", ""
	}
	median := r.Series[contender].Median()
	if median.CPU > 0 {
		cpu = bench.FormatDuration(median.CPU)
	}
	return bench.FormatDuration(median.Wall), r.speedupText(contender), cpu
}

// rowCells returns the title, the direct time, and the figures of each contender.
func (r result) rowCells(contenders ...string) []string {
	directWall, _, _ := r.figures(direct)
	cells := []string{r.title, directWall}
	for _, name := range contenders {
		wall, speedup, cpu := r.figures(name)
		cells = append(cells, wall, speedup, cpu)
	}
	return cells
}

func modeHeadings(first string) []string {
	return []string{first, "Direct", "Shared", "Speed-up", "CPU", "Exclusive", "Speed-up", "CPU"}
}

func (rs report) modeTable() string {
	t := newTable(1, modeHeadings("Workload")...)
	for _, r := range rs {
		t.add(r.rowCells(shared, exclusive)...)
	}
	return t.String()
}

func (rs report) operationTable() string {
	t := newTable(1, append(modeHeadings("Operation"), "bindfs")...)
	for _, r := range rs {
		wall, _, _ := r.figures(bindfs)
		t.add(append(r.rowCells(shared, exclusive), wall)...)
	}
	return t.String()
}

func (rs report) peerTable() string {
	t := newTable(2, "Workload", "Contender", "Time", "Speed-up", "CPU", "Bytes on the server")
	for _, r := range rs {
		if len(r.peers) == 0 || r.table() == "ops" {
			continue
		}
		title := r.title
		for _, name := range slices.DeleteFunc(slices.Clone(r.contenders), func(name string) bool { return name == direct }) {
			wall, speedup, cpu := r.figures(name)
			data := "right"
			if r.WrongData[name] != "" {
				data = "**wrong**"
			}
			t.add(title, name, wall, speedup, cpu, data)
			title = ""
		}
	}
	return t.String()
}

func describeMachine() (string, error) {
	var system unix.Utsname
	var memory unix.Sysinfo_t
	cpus, cpuErr := os.ReadFile("/proc/cpuinfo")
	versions, versionErr := exec.CommandContext(context.Background(), "dpkg-query", "--show", "--showformat=${Package} ${source:Upstream-Version}\n",
		"glusterfs-server", "bindfs", "mergerfs", "rclone", "mpich", "fio").Output()
	if err := errors.Join(cpuErr, versionErr, unix.Uname(&system), unix.Sysinfo(&memory)); err != nil {
		return "", fmt.Errorf("describe the machine: %w", err)
	}
	model := runtime.GOARCH
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpus); match != nil {
		model = string(match[1])
	}
	t := newTable(2, "Part", "Measured on")
	t.add("Processors", fmt.Sprintf("%d × %s", runtime.NumCPU(), model))
	t.add("Memory", fmt.Sprintf("%.0f GiB", float64(memory.Totalram)*float64(memory.Unit)/(1<<30)))
	t.add("Kernel", "Linux "+unix.ByteSliceToString(system.Release[:]))
	t.add("Software", runtime.Version()+", "+strings.ReplaceAll(strings.TrimSpace(string(versions)), "\n", ", "))
	return t.String(), nil
}
