package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/delayq/delayq/bench/internal/measure"
)

// MetricRef identifies one metric of one subject in one scenario.
type MetricRef struct {
	Scenario string         `json:"scenario"`
	Subject  string         `json:"subject"`
	Metric   measure.Metric `json:"metric"`
}

// Goal bounds the ratio of two medians. Without a Baseline it bounds Measured alone.
type Goal struct {
	Measured MetricRef `json:"of"`
	Baseline MetricRef `json:"over,omitzero"`
	AtLeast  bool      `json:"at_least"` // or else at most
	Bound    float64   `json:"bound"`
}

// GoalResult is the result of evaluating a Goal.
type GoalResult struct {
	Goal
	Numerator float64 `json:"numerator"`
	// Denominator is Bound if the goal has no Baseline.
	Denominator float64 `json:"denominator"`
	Met         bool    `json:"met"`
	Resized     bool    `json:"resized"`
}

// EvaluateGoals sets r.Goals. It omits a goal whose metrics were not measured.
func (r *Report) EvaluateGoals(goals []Goal) {
	r.Goals = nil
	for _, g := range goals {
		measured, resized, ok := r.findSummary(g.Measured)
		v := GoalResult{Goal: g, Numerator: measured.Median, Denominator: g.Bound, Resized: resized}
		limit := g.Bound
		if g.Baseline != (MetricRef{}) {
			baseline, resized, found := r.findSummary(g.Baseline)
			ok, v.Resized = ok && found, v.Resized || resized
			v.Denominator, limit = baseline.Median, g.Bound*baseline.Median
		} else if g.Bound == 0 {
			v.Numerator = measured.Max // a bound of 0 applies to every run
		}
		if v.Met = v.Numerator <= limit; g.AtLeast {
			v.Met = v.Numerator >= limit
		}
		if ok {
			r.Goals = append(r.Goals, v)
		}
	}
}

// CheckGoals returns an error if a goal was missed or no goal was evaluated.
func (r *Report) CheckGoals() error {
	if len(r.Goals) == 0 {
		return errors.New("no goal was evaluated: a goal needs successful runs of all its subjects")
	}
	var missed []error
	for _, v := range r.Goals {
		if !v.Met {
			missed = append(missed, errors.New(strings.Join(v.formatCells(), "  ")))
		}
	}
	return errors.Join(missed...)
}

// findSummary ignores a row with a failed run, because its remaining runs are a biased sample.
func (r *Report) findSummary(f MetricRef) (_ MetricSummary, resized, ok bool) {
	i := slices.IndexFunc(r.Rows, func(row *Row) bool { return row.Scenario == f.Scenario && row.Subject == f.Subject })
	if i < 0 || len(r.Rows[i].Errors) > 0 {
		return MetricSummary{}, false, false
	}
	spread, ok := r.Rows[i].Summary[f.Metric]
	return spread, r.Rows[i].Resized, ok
}

// formatCells formats v as a row of the goals table.
func (v GoalResult) formatCells() []string {
	label := fmt.Sprintf("%s: %s", v.Measured.Metric, v.Measured.Subject)
	measured := fmt.Sprintf("%s / %s = %sx", formatNumber(v.Numerator), formatNumber(v.Denominator), formatNumber(v.Numerator/v.Denominator))
	bound := formatNumber(v.Bound) + "x"
	switch {
	case v.Baseline == MetricRef{} && v.Bound == 0:
		measured, bound = formatNumber(v.Numerator), "0"
	case v.Baseline == MetricRef{}:
		label, bound = label+" / limit", "1x"
	case v.Baseline.Scenario != v.Measured.Scenario:
		label += " / " + v.Baseline.Scenario
	case v.Baseline.Metric != v.Measured.Metric:
		label += " / " + string(v.Baseline.Metric)
	default:
		label += " / " + v.Baseline.Subject
	}
	operator, outcome := "≤ ", "MISSED"
	if v.AtLeast {
		operator = "≥ "
	}
	if v.Met {
		outcome = "met"
	}
	if v.Resized {
		outcome += " (resized)"
	}
	return []string{v.Measured.Scenario, label, measured, operator + bound, outcome}
}
