package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"math"
	"text/template"

	"sievefs/internal/bench"
)

//go:embed chart.svg.tmpl
var chartTemplate string

// The chart's layout, in pixels.
const (
	chartWidth = 900
	plotLeft   = 380
	plotRight  = 790
	plotTop    = 80
	barHeight  = 11
	groupGap   = 9
)

// chart is horizontal bars that grow from 1x on a logarithmic axis, so that a loss points left.
type chart struct {
	Width, Height, Top, Bottom int
	Ticks, Titles              []label
	Bars                       []bar

	lowest, highest float64 // the powers of ten at the ends of the axis
}

type label struct {
	X, Y int
	Text string
}

type bar struct {
	X, Y, Width, Height int
	Class               string // the mode, or "peer"
	Label               label
}

// plotted is one bar's figure.
type plotted struct {
	class, text string
	ratio       float64
}

func (rs report) chart() ([]byte, error) {
	c := chart{Width: chartWidth, Top: plotTop, Bottom: plotTop + groupGap, lowest: -1, highest: 1}
	for _, r := range rs {
		for _, p := range r.plotted() {
			c.lowest, c.highest = min(c.lowest, math.Floor(math.Log10(p.ratio))), max(c.highest, math.Ceil(math.Log10(p.ratio)))
		}
	}
	for _, r := range rs {
		c.addGroup(r.title, r.plotted())
	}
	for power := c.lowest; power <= c.highest; power++ {
		ratio := math.Pow(10, power)
		c.Ticks = append(c.Ticks, label{c.x(ratio), plotTop - 6, fmt.Sprintf("%gx", ratio)})
	}
	c.Height = c.Bottom + groupGap
	var svg bytes.Buffer
	err := template.Must(template.New("chart").Parse(chartTemplate)).Execute(&svg, c)
	return svg.Bytes(), err
}

// plotted returns the speed-ups of the two modes, and of the fastest peer.
func (r result) plotted() []plotted {
	if r.table() == "ops" {
		return nil
	}
	var bars []plotted
	var best plotted
	for _, name := range r.contenders {
		ratio, ok := r.speedup(name, direct)
		switch {
		case !ok || name == direct:
		case isSievefs(name):
			bars = append(bars, plotted{name, bench.FormatRatio(ratio), ratio})
		case ratio > best.ratio:
			best = plotted{"peer", bench.FormatRatio(ratio) + " " + name, ratio}
		}
	}
	if best.ratio > 0 {
		bars = append(bars, best)
	}
	return bars
}

func (c *chart) x(ratio float64) int {
	return plotLeft + int((math.Log10(ratio)-c.lowest)/(c.highest-c.lowest)*(plotRight-plotLeft))
}

func (c *chart) addGroup(title string, bars []plotted) {
	if len(bars) == 0 {
		return
	}
	c.Titles = append(c.Titles, label{plotLeft - 12, c.Bottom + len(bars)*barHeight/2 + 4, title})
	for _, p := range bars {
		left, right := c.x(min(p.ratio, 1)), c.x(max(p.ratio, 1))
		c.Bars = append(c.Bars, bar{
			X: left, Y: c.Bottom, Width: max(right-left, 1), Height: barHeight - 1,
			Class: p.class, Label: label{right + 4, c.Bottom + barHeight - 2, p.text},
		})
		c.Bottom += barHeight
	}
	c.Bottom += groupGap
}
