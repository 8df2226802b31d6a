package report

import (
	"encoding/json"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/bench/internal/measure"
)

func newRow(subject string, metric measure.Metric, values ...float64) *Row {
	r := &Row{Scenario: "a/b", Subject: subject}
	for _, value := range values {
		r.Add(measure.Sample{Values: map[measure.Metric]float64{metric: value}})
	}
	return r
}

// formatCompact returns the report's text without column padding.
func formatCompact(r *Report) string { return strings.Join(strings.Fields(r.String()), " ") }

func TestMedianAndSpread(t *testing.T) {
	assert.Equal(t, MetricSummary{2, 1, 90}, newRow("x", measure.P99, 90, 1, 2).Summary[measure.P99])
	assert.Equal(t, MetricSummary{3, 1, 90}, newRow("x", measure.P99, 90, 1, 4, 2).Summary[measure.P99])
}

func TestTable(t *testing.T) {
	broken := newRow("broken", measure.P99)
	broken.Errors = []string{"run failed"}
	text := formatCompact(&Report{Rows: []*Row{newRow("ours", measure.P99, 1.234, 0.5, 12345.6), newRow("peer", measure.P99, 7), broken}})
	assert.Contains(t, text, "ours peer broken runs 3 1 0 p99 ms 1.23 [0.5–12,346] 7 - broken FAILED: run failed")
}

func TestEvaluateGoals(t *testing.T) {
	small, broken := newRow("small", measure.P99, 4), newRow("broken", measure.P99, 1)
	small.Resized, broken.Errors = true, []string{"run failed"}
	r := &Report{Rows: []*Row{newRow("ours", measure.P99, 2), newRow("peer", measure.P99, 5), newRow("leaky", measure.Lost, 0, 0, 3), small, broken}}
	p99 := func(subject string) MetricRef { return MetricRef{"a/b", subject, measure.P99} }
	for expected, goal := range map[string]Goal{
		"peer / ours 5 / 2 = 2.5x ≥ 2.5x met":          {p99("peer"), p99("ours"), true, 2.5},
		"peer / ours 5 / 2 = 2.5x ≥ 3x MISSED":         {p99("peer"), p99("ours"), true, 3},
		"ours / peer 2 / 5 = 0.4x ≤ 0.3x MISSED":       {p99("ours"), p99("peer"), false, 0.3},
		"ours / small 2 / 4 = 0.5x ≤ 1x met (resized)": {p99("ours"), p99("small"), false, 1},
		"ours / limit 2 / 8 = 0.25x ≤ 1x met":          {Measured: p99("ours"), Bound: 8},
		"lost: leaky 3 ≤ 0 MISSED":                     {Measured: MetricRef{"a/b", "leaky", measure.Lost}},
	} {
		r.EvaluateGoals([]Goal{goal})
		assert.Contains(t, formatCompact(r), expected)
	}
	r.EvaluateGoals([]Goal{{Measured: p99("absent"), Bound: 1}, {Measured: p99("leaky"), Bound: 1}, {Measured: p99("peer"), Baseline: p99("broken"), Bound: 9}})
	assert.Empty(t, r.Goals, "a goal without valid measurements has no result")
}

func TestSave(t *testing.T) {
	charted := newRow("ours", measure.P99)
	charted.Add(measure.Sample{
		Values:    map[measure.Metric]float64{measure.P99: 1},
		Quantiles: []measure.Point{{X: 0, Ms: -1}, {X: 0.99, Ms: 0}},
		Rates:     []measure.Point{{X: 1000, Ms: 1}},
	})
	plain := newRow("ours", measure.CPU, 1)
	plain.Scenario = "a/c"
	r, dir := &Report{Rows: []*Row{charted, plain}}, t.TempDir()
	require.NoError(t, r.Save(dir))

	data, err := os.ReadFile(filepath.Join(dir, "results.json"))
	require.NoError(t, err)
	var decoded Report
	require.NoError(t, json.Unmarshal(data, &decoded))
	assert.Equal(t, r.Rows, decoded.Rows)

	images, err := filepath.Glob(filepath.Join(dir, "*.png"))
	require.NoError(t, err)
	require.Equal(t, []string{filepath.Join(dir, "a-b.lateness.png"), filepath.Join(dir, "a-b.rate.png")}, images)
	for _, path := range images {
		file, err := os.Open(path)
		require.NoError(t, err)
		_, err = png.Decode(file)
		require.NoError(t, err)
		require.NoError(t, file.Close())
	}
}
