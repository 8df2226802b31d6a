package report

import (
	"bytes"
	"cmp"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/delayq/delayq/bench/internal/measure"
)

// floorMs is where a logarithmic axis shows a lateness of zero or less.
const floorMs = 0.01

// chart plots lateness, on a logarithmic axis, with a line for each subject.
type chart struct {
	suffix, xLabel string
	xTicks         plot.Ticker
	points         func(*Row) []measure.Point
	x              func(float64) float64
	yLabel         string
	glyph          vg.Length
}

var charts = []chart{{
	suffix: "lateness", xLabel: "share of messages", yLabel: "lateness (ms)",
	points: func(r *Row) []measure.Point { return r.selectMedianRun(measure.P99).Quantiles },
	x:      func(q float64) float64 { return -math.Log10(1 - q) }, // a unit for each nine
	xTicks: plot.ConstantTicks{{Value: 0, Label: "0"}, {Value: math.Log10(2), Label: "50%"}, {Value: 1, Label: "90%"},
		{Value: 2, Label: "99%"}, {Value: 3, Label: "99.9%"}, {Value: 4, Label: "99.99%"}},
	glyph: 1.5,
}, {
	suffix: "rate", xLabel: "offered messages a second (an aborted run shows a lower bound)", yLabel: "p99 lateness (ms)",
	points: func(r *Row) []measure.Point { return r.selectMedianRun(measure.SustainedRate).Rates },
	x:      func(rate float64) float64 { return rate },
	xTicks: plot.DefaultTicks{},
	glyph:  3.5,
}}

func (r *Report) saveCharts(dir string) error {
	for _, rows := range r.groupByScenario() {
		for _, c := range charts {
			name := strings.ReplaceAll(rows[0].Scenario, "/", "-") + "." + c.suffix + ".png"
			if err := c.save(rows, filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// save writes nothing for a scenario that has no such points.
func (c chart) save(rows []*Row, path string) error {
	p := plot.New()
	p.Title.Text = rows[0].Scenario + "\n" + rows[0].Workload.String()
	p.X.Label.Text, p.X.Tick.Marker = c.xLabel, c.xTicks
	p.Y.Label.Text, p.Y.Scale, p.Y.Tick.Marker = c.yLabel, plot.LogScale{}, plot.TickerFunc(getDecadeTicks)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)

	legend, empty := plot.NewLegend(), true
	for i, row := range rows {
		var xys plotter.XYs
		for _, point := range c.points(row) {
			xys = append(xys, plotter.XY{X: c.x(point.X), Y: max(point.Ms, floorMs)})
		}
		if xys == nil {
			continue
		}
		slices.SortStableFunc(xys, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
		line, marks, err := plotter.NewLinePoints(xys)
		if err != nil {
			return err
		}
		line.Color, line.Width = plotutil.DarkColors[i%len(plotutil.DarkColors)], 1.5
		marks.GlyphStyle = draw.GlyphStyle{Color: line.Color, Radius: c.glyph, Shape: plotutil.Shape(i)}
		p.Add(line, marks)
		legend.Add(row.Subject, line, marks)
		empty = false
	}
	if empty {
		return nil
	}
	p.Y.Min = math.Pow(10, math.Floor(math.Log10(p.Y.Min)))
	p.Y.Max = math.Pow(10, math.Floor(math.Log10(p.Y.Max))+1)

	// The legend has a margin of its own, so that it hides no line.
	const margin, legendWidth = 8, 110
	image := vgimg.New(9*vg.Inch, 5*vg.Inch)
	page := draw.Crop(draw.New(image), margin, -margin, margin, -margin)
	p.Draw(draw.Crop(page, 0, -legendWidth, 0, 0))
	legend.Top, legend.YOffs, legend.Padding = true, -40, 6
	legend.Draw(page)

	var png bytes.Buffer
	if _, err := (vgimg.PngCanvas{Canvas: image}).WriteTo(&png); err != nil {
		return err
	}
	return os.WriteFile(path, png.Bytes(), 0o644)
}

func getDecadeTicks(low, high float64) []plot.Tick {
	var ticks []plot.Tick
	for power := math.Round(math.Log10(low)); power <= math.Round(math.Log10(high)); power++ {
		value := math.Pow(10, power)
		ticks = append(ticks, plot.Tick{Value: value, Label: formatNumber(value)})
	}
	return ticks
}
