// Package delayqtest holds the conformance suite that every delayq backend must
// pass, and [NewQueue] for testing code that uses one.
package delayqtest

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

// Backend prepares what one case needs, such as a fake server on the given
// clock, and frees it with t.Cleanup. Every handle is closed before that runs.
type Backend func(t testing.TB, clk clock.Clock) Opener

// Opener opens a handle with the given URL parameters: always queue, sometimes
// ack_timeout, and sometimes an invalid one that it must reject. Handles that are open
// together with the same queue share it.
type Opener func(ctx context.Context, params url.Values) (delayq.Delayer, error)

// URL is the Backend that adds the suite's parameters to base and passes it to
// [delayq.Open].
func URL(base string, opts ...delayq.Option) Backend {
	return func(_ testing.TB, clk clock.Clock) Opener {
		return func(ctx context.Context, params url.Values) (delayq.Delayer, error) {
			u, err := delayq.ParseURL(base)
			if err != nil {
				return nil, err
			}
			query := u.Query()
			maps.Copy(query, params)
			// url.URL would drop the slashes of "memory://".
			prefix, _, _ := strings.Cut(base, "?")
			return delayq.Open(ctx, prefix+"?"+query.Encode(), append(slices.Clip(opts), delayq.WithClock(clk))...)
		}
	}
}

// Count names a count in [delayq.Stats] that a backend may report as -1.
type Count string

// The counts that a backend may report as -1.
const (
	CountWaiting Count = "Waiting"
	CountReady   Count = "Ready"
	CountDead    Count = "Dead"
)

// Option makes the suite stricter.
type Option func(*fixture)

// RequireCounts makes a case fail if Stats reports -1 for one of counts.
func RequireCounts(counts ...Count) Option {
	return func(f *fixture) { f.requiredCounts = append(f.requiredCounts, counts...) }
}

// RequireExactErrors makes a case fail unless a refused redrive matches
// [delayq.ErrKeyInUse], and invalid input on a closed handle returns
// [delayq.ErrClosed]. Without it, [delayq.ErrStale] and [delayq.ErrInvalid] also pass.
func RequireExactErrors() Option {
	return func(f *fixture) { f.exactErrors = true }
}

// Run runs every case as a subtest, on a mock clock, and checks times to
// the nanosecond. Each case is a [testing/synctest] bubble, so the backend may
// use no real network, and a goroutine that outlives Close fails the case.
func Run(t *testing.T, backend Backend, opts ...Option) {
	for _, c := range listCases() {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { c.runOnMockClock(t, backend, opts...) })
		})
	}
}

// RunRealTime runs the same cases on the real clock, for a backend with a real
// server. Nothing may be early or out of order, but a delivery may be 20 s late,
// so that a loaded machine passes. The cases in which minutes or years have to
// pass, named far/…, are left out.
//
// Cases run concurrently on queues named delayqtest-…, which stay on the server.
func RunRealTime(t *testing.T, backend Backend, opts ...Option) {
	// The cases mostly wait, so t.Parallel's limit of GOMAXPROCS would be too low.
	var running errgroup.Group
	running.SetLimit(8)
	for _, c := range listCases() {
		if c.requiresMockClock() {
			continue
		}
		running.Go(func() error {
			t.Run(c.name, func(t *testing.T) { c.run(newFixture(t, backend, clock.New(), opts...)) })
			return nil
		})
	}
	_ = running.Wait() // failures go to t
}

type testCase struct {
	name string
	run  func(*fixture)
}

func listCases() []testCase {
	return slices.Concat(unsettledCases, settlementCases, leaseCases, timingCases, orderCases, farCases, deadCases,
		keyCases, getCases, liveListingCases, deadListingCases, rescheduleCases, ifAbsentCases, ifPresentCases, redriveCases,
		typeCases, recurringCases, timeoutCases, muxCases, limiterCases,
		statsCases, inputCases, contextCases, handleCases, workerCases, deadLetterWorkerCases)
}

func (c testCase) requiresMockClock() bool { return strings.HasPrefix(c.name, "far/") }

// runOnMockClock runs the case. The caller provides the bubble.
func (c testCase) runOnMockClock(t testing.TB, backend Backend, opts ...Option) {
	// The start is not a round number and is months from synctest's time, to expose a backend that
	// rounds or reads the wrong clock.
	c.run(newFixture(t, backend, newMockClock(time.Date(2000, time.June, 15, 12, 0, 0, 123456789, time.UTC)), opts...))
}

func newMockClock(start time.Time) *clock.Mock {
	clk := clock.NewMock()
	clk.Set(start)
	return clk
}
