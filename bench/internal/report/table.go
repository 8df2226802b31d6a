package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/delayq/delayq/bench/internal/measure"
)

// String is the report as text: a table for each scenario, and one of the goals.
func (r *Report) String() string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	writeLine := func(cells ...string) { fmt.Fprintln(w, strings.Join(cells, "\t")) }

	writeLine(r.Machine)
	writeLine("Each figure is the median of its runs, with their range in brackets.")
	for _, rows := range r.groupByScenario() {
		writeLine()
		writeLine(rows[0].Scenario + ": " + rows[0].Workload.String())
		buildCells := func(name string, formatCell func(*Row) string) []string {
			cells := []string{"  " + name}
			for _, row := range rows {
				cells = append(cells, formatCell(row))
			}
			return cells
		}
		writeLine(buildCells("", func(row *Row) string { return row.Subject })...)
		writeLine(buildCells("runs", func(row *Row) string { return strconv.Itoa(len(row.Runs)) })...)
		for _, metric := range measure.Metrics {
			cells := buildCells(string(metric), func(row *Row) string { return row.formatCell(metric) })
			if slices.ContainsFunc(cells[1:], func(cell string) bool { return cell != "-" }) {
				writeLine(cells...)
			}
		}
		for _, row := range rows {
			for _, err := range row.Errors {
				writeLine("  " + row.Subject + " FAILED: " + err)
			}
		}
	}
	if len(r.Goals) > 0 {
		writeLine()
		writeLine("scenario", "ratio", "measured", "goal", "outcome")
	}
	for _, v := range r.Goals {
		writeLine(v.formatCells()...)
	}
	if slices.ContainsFunc(r.Goals, func(v GoalResult) bool { return v.Resized }) {
		writeLine("(resized): indicative only, because the goal is defined for the workload that -full runs.")
	}
	if len(r.Notes) > 0 {
		writeLine("\n" + strings.Join(r.Notes, "\n"))
	}
	_ = w.Flush() // a Builder cannot fail
	return out.String()
}

func (r *Row) formatCell(metric measure.Metric) string {
	s, ok := r.Summary[metric]
	switch {
	case !ok:
		return "-"
	case formatNumber(s.Min) == formatNumber(s.Max):
		return formatNumber(s.Median)
	}
	return fmt.Sprintf("%s [%s–%s]", formatNumber(s.Median), formatNumber(s.Min), formatNumber(s.Max))
}

// formatNumber keeps three significant digits, or the whole integer part if that is longer.
func formatNumber(x float64) string {
	if math.Abs(x) >= 100 && !math.IsInf(x, 0) {
		return humanize.Comma(int64(math.Round(x)))
	}
	return strconv.FormatFloat(x, 'g', 3, 64)
}
