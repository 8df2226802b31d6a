package measure

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/bench/internal/subject"
)

const ms = time.Millisecond

func TestQuantileIsByNearestRank(t *testing.T) {
	sorted := make([]float64, 200)
	for i := range sorted {
		sorted[i] = float64(i + 1)
	}
	for q, expected := range map[float64]int{0: 1, 0.5: 100, 0.99: 198, 0.999: 200, 1: 200} {
		assert.Equal(t, expected, int(computeQuantile(sorted, q)), "quantile %v", q)
	}
	assert.Zero(t, computeQuantile(nil, 0.99))
}

func TestDeliveryLogCountsEachFault(t *testing.T) {
	l := &deliveryLog{entries: []logEntry{{due: 10 * ms}, {due: 20 * ms}, {due: 30 * ms}, {due: 40 * ms}, {due: 50 * ms}, {due: 60 * ms}, {due: 60 * ms}, {due: time.Hour}}}
	l.recordCancel(4, 0)
	l.recordCancel(5, 0)
	l.recordCancel(6, 61*ms) // after the due time
	l.recordArrival(0, 9*ms) // early
	l.recordArrival(2, 32*ms)
	l.recordArrival(1, 33*ms) // behind one that was due later
	l.recordArrival(1, 34*ms) // again
	l.recordArrival(4, 50*ms) // cancelled
	l.recordArrival(6, 62*ms)

	assert.Equal(t, progress{total: 5, missing: 2, tooLate: 2, lastArrival: 62 * ms}, l.getProgress(100*ms, 13*ms))
	assert.Equal(t, map[Metric]float64{
		Early: 1, Lost: 1, Duplicate: 1, OutOfOrder: 1, Uncancelled: 1, P50: 2, P99: 60, MaxLateness: 60,
	}, l.computeSample(100*ms).Values)
}

func TestSearchMaxRate(t *testing.T) {
	for name, c := range map[string]struct{ probeLimit, sustainedLimit int }{
		"above the start": {20_000, 20_000}, "below the start": {900, 900}, "probes overestimate": {12_000, 8000},
	} {
		t.Run(name, func(t *testing.T) {
			actual, err := searchMaxRate(6000, 1.1, func(rate int, probe bool) (bool, error) {
				return probe && rate <= c.probeLimit || rate <= c.sustainedLimit, nil
			})
			require.NoError(t, err)
			assert.LessOrEqual(t, actual, c.sustainedLimit)
			assert.Greater(t, actual, c.sustainedLimit*100/111)
		})
	}
	_, err := searchMaxRate(6000, 1.1, func(int, bool) (bool, error) { return false, nil })
	require.ErrorContains(t, err, "no rate")
	_, err = searchMaxRate(6000, 1.1, func(int, bool) (bool, error) { return false, assert.AnError })
	require.ErrorIs(t, err, assert.AnError)
}

// faultySubject calls hook for each timed message, and drops the message if hook returns false.
type faultySubject struct {
	subject.Subject
	hook func(serial int) (keep bool)
}

func (f faultySubject) Schedule(ctx context.Context, msgs []delayq.Message) (err error) {
	for i, m := range msgs {
		if serial := readSerial(m.Body); serial == untimed || f.hook(serial) {
			err = errors.Join(err, f.Subject.Schedule(ctx, msgs[i:i+1]))
		}
	}
	return err
}

// runPacer offers 100 messages a second for 10 s of fake time, each with a delay of 1 s.
func runPacer(t *testing.T, p pacer, hook func(int) bool) (values map[Metric]float64, elapsed time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s, err := subject.Kinds["afterfunc"].Open(t.Context(), "")
		require.NoError(t, err)
		p.Rate, p.Duration, p.Min, p.Max, p.Body = 100, 10*time.Second, time.Second, time.Second, 16
		start := time.Now()
		sample, err := p.run(t.Context(), faultySubject{s, hook})
		require.NoError(t, err)
		values, elapsed = sample.Values, time.Since(start)
	})
	return values, elapsed
}

func TestPacedFindsNoFaultInAnExactSubject(t *testing.T) {
	values, _ := runPacer(t, pacer{Job: Job{Workload: Workload{Keyed: true}}}, func(int) bool { return true })
	for _, metric := range []Metric{MaxLateness, Early, Lost, Duplicate, OutOfOrder, Uncancelled} {
		require.Contains(t, values, metric)
		assert.Zero(t, values[metric], metric)
	}
}

func TestPacedCountsAStallAsLateness(t *testing.T) {
	values, _ := runPacer(t, pacer{}, func(serial int) bool {
		if serial == 500 {
			time.Sleep(3 * time.Second)
		}
		return true
	})
	assert.Equal(t, 2000, int(values[MaxLateness]))
	assert.Equal(t, 1, int(values[OutOfOrder]))
}

func TestPacedCountsLosses(t *testing.T) {
	values, _ := runPacer(t, pacer{}, func(serial int) bool { return serial%10 != 0 })
	assert.Equal(t, 100, int(values[Lost]))
	assert.Greater(t, values[P99], toMillis(lossTimeout))
}

func TestPacedAbortsOnOverrun(t *testing.T) {
	values, elapsed := runPacer(t, pacer{abortOnOverrun: true}, func(int) bool { return false })
	assert.Less(t, elapsed, 3*time.Second)
	assert.Greater(t, values[P99], toMillis(maxP99Lateness))
}
