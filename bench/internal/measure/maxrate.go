package measure

import (
	"context"
	"fmt"
	"math"
	"slices"
)

const (
	// probeRateFactor is the factor between probes until one has passed and one has failed.
	probeRateFactor = 1.5
	// minRate is the lowest rate that the search tries.
	minRate = 100
)

// measureMaxRate returns the metrics of the run at the highest sustained rate. Every run uses a new
// subject.
func (j Job) measureMaxRate(ctx context.Context) (Sample, error) {
	var last Sample
	var rates []Point
	best, err := searchMaxRate(j.Rate, j.Step, func(rate int, probe bool) (bool, error) {
		p := &pacer{Job: j, abortOnOverrun: true, ignoreLaterMessages: probe}
		if p.Rate = rate; probe {
			p.Duration = j.Probe
		}
		var err error
		if last, err = j.runOnSubject(ctx, p.run); err != nil {
			return false, err
		}
		// A run of full length replaces the probe of its rate.
		rates = slices.DeleteFunc(rates, func(p Point) bool { return int(p.X) == rate })
		rates = append(rates, Point{float64(rate), last.Values[P99]})
		return !p.overrun && last.Values[P99] < toMillis(maxP99Lateness) && last.Values[Lost] == 0, nil
	})
	if err != nil {
		return Sample{}, err
	}
	last.Values[SustainedRate], last.Rates = float64(best), rates
	return last, nil
}

// searchMaxRate brackets the maximum rate with probes to within a factor of step. It then lowers the
// rate from the best probe until a full-length run sustains it.
func searchMaxRate(rate int, step float64, isSustained func(rate int, probe bool) (bool, error)) (int, error) {
	var passed, failed float64
	for next := float64(rate); next >= minRate && (failed == 0 || failed > passed*step+1); {
		ok, err := isSustained(int(next), true)
		if err != nil {
			return 0, err
		}
		if ok {
			passed = next
		} else {
			failed = next
		}
		switch {
		case failed == 0:
			next *= probeRateFactor
		case passed == 0:
			next /= probeRateFactor
		default:
			next = math.Sqrt(passed * failed)
		}
	}
	for ; passed >= minRate; passed /= step {
		if ok, err := isSustained(int(passed), false); ok || err != nil {
			return int(passed), err
		}
	}
	return 0, fmt.Errorf("no rate of %d messages a second or more was sustained", minRate)
}
