// Package report turns repeated runs into medians, ratios, tables and charts.
package report

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/delayq/delayq/bench/internal/measure"
)

// Report contains the results of one invocation.
type Report struct {
	Started time.Time    `json:"started"`
	Machine string       `json:"machine"`
	Notes   []string     `json:"notes,omitempty"`
	Rows    []*Row       `json:"rows"`
	Goals   []GoalResult `json:"goals"`
}

// Row is the runs of one subject in one scenario.
type Row struct {
	Scenario string           `json:"scenario"`
	Subject  string           `json:"subject"`
	Workload measure.Workload `json:"workload"`
	// Resized marks a workload other than the one that the goals are defined for.
	Resized bool                             `json:"resized"`
	Summary map[measure.Metric]MetricSummary `json:"summary"`
	Runs    []measure.Sample                 `json:"runs"`
	Errors  []string                         `json:"errors,omitempty"`
}

// MetricSummary summarizes one metric over the runs.
type MetricSummary struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// Add records a run.
func (r *Row) Add(s measure.Sample) {
	r.Runs = append(r.Runs, s)
	all := map[measure.Metric][]float64{}
	for _, run := range r.Runs {
		for metric, value := range run.Values {
			all[metric] = append(all[metric], value)
		}
	}
	r.Summary = map[measure.Metric]MetricSummary{}
	for metric, values := range all {
		slices.Sort(values)
		n := len(values)
		r.Summary[metric] = MetricSummary{(values[(n-1)/2] + values[n/2]) / 2, values[0], values[n-1]}
	}
}

// selectMedianRun returns the run with the median value of by, or the higher of the middle two.
func (r *Row) selectMedianRun(by measure.Metric) measure.Sample {
	if len(r.Runs) == 0 {
		return measure.Sample{}
	}
	return slices.SortedFunc(slices.Values(r.Runs), func(a, b measure.Sample) int {
		return cmp.Compare(a.Values[by], b.Values[by])
	})[len(r.Runs)/2]
}

// groupByScenario groups the rows, which are in the order of their scenarios.
func (r *Report) groupByScenario() [][]*Row {
	var groups [][]*Row
	for i, row := range r.Rows {
		if i == 0 || row.Scenario != r.Rows[i-1].Scenario {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], row)
	}
	return groups
}

// Save writes results.json and the charts to dir, which must exist.
func (r *Report) Save(dir string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "results.json"), append(data, '\n'), 0o644); err != nil {
		return err
	}
	return r.saveCharts(dir)
}
