package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"sievefs/internal/control"
)

// Sample is what one run cost.
type Sample struct {
	Wall          time.Duration
	CPU           time.Duration // of the daemons under test
	BackingWrites int64
	BackingReads  int64
}

// Meter charges a run with what its daemons did meanwhile. The zero value measures direct access.
type Meter struct {
	Daemons []*Daemon
	Sievefs bool // the daemons can be asked for their backing calls
}

// Measure calls run, which returns its own wall time.
func (m Meter) Measure(run func() (time.Duration, error)) (Sample, error) {
	before, err := m.read()
	if err != nil {
		return Sample{}, err
	}
	wall, err := run()
	if err != nil {
		return Sample{}, err
	}
	after, err := m.read()
	return Sample{
		Wall:          wall,
		CPU:           after.CPU - before.CPU,
		BackingWrites: after.BackingWrites - before.BackingWrites,
		BackingReads:  after.BackingReads - before.BackingReads,
	}, err
}

func (m Meter) read() (Sample, error) {
	var sum Sample
	for _, d := range m.Daemons {
		cpu, err := d.CPU()
		if err != nil {
			return sum, err
		}
		sum.CPU += cpu
		if m.Sievefs {
			snapshot, err := control.Stats(d.Mountpoint)
			if err != nil {
				return sum, err
			}
			sum.BackingWrites += snapshot.BackingWrites
			sum.BackingReads += snapshot.BackingReads
		}
	}
	return sum, nil
}

// Series is one contender's samples, one for each round.
type Series []Sample

// Contender is one way of doing a job.
type Contender struct {
	Name   string
	Rounds int
	Run    func() (Sample, error)
}

// Compare runs the contenders one after another, round after round, so that the samples of a round
// meet the same machine. Each round begins with another contender. The result is keyed by name.
func Compare(contenders []Contender) (map[string]Series, error) {
	results := map[string]Series{}
	rounds := 0
	for _, c := range contenders {
		rounds = max(rounds, c.Rounds)
	}
	for round := range rounds {
		for i := range contenders {
			c := contenders[(round+i)%len(contenders)]
			if round >= c.Rounds {
				continue
			}
			sample, err := c.Run()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.Name, err)
			}
			results[c.Name] = append(results[c.Name], sample)
		}
	}
	return results, nil
}

// Speedup returns how many times faster s is than base: the median of the ratios of the rounds
// that both ran. Neither may be empty.
func (s Series) Speedup(base Series) float64 {
	ratios := make([]float64, min(len(s), len(base)))
	for round := range ratios {
		ratios[round] = float64(base[round].Wall) / float64(s[round].Wall)
	}
	return median(ratios)
}

// Median returns the median of each figure. The series must not be empty.
func (s Series) Median() Sample {
	of := func(figure func(Sample) int64) int64 {
		values := make([]float64, len(s))
		for i, sample := range s {
			values[i] = float64(figure(sample))
		}
		return int64(math.Round(median(values)))
	}
	return Sample{
		Wall:          time.Duration(of(func(x Sample) int64 { return int64(x.Wall) })),
		CPU:           time.Duration(of(func(x Sample) int64 { return int64(x.CPU) })),
		BackingWrites: of(func(x Sample) int64 { return x.BackingWrites }),
		BackingReads:  of(func(x Sample) int64 { return x.BackingReads }),
	}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// FormatDuration prints a time to about three digits.
func FormatDuration(d time.Duration) string {
	switch {
	case d >= time.Second:
		return threeDigits(d.Seconds()) + " s"
	case d >= time.Millisecond:
		return threeDigits(d.Seconds()*1e3) + " ms"
	}
	return threeDigits(d.Seconds()*1e6) + " µs"
}

// FormatRatio prints a speed-up to about three digits.
func FormatRatio(ratio float64) string { return threeDigits(ratio) + "x" }

func threeDigits(v float64) string {
	decimals := 2
	switch {
	case v >= 100:
		decimals = 0
	case v >= 10:
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
