package delayqtest

import (
	"context"
	"crypto/rand"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

const (
	day = 24 * time.Hour
	// maxLateness is the maximum accepted interval between the due time and the delivery on a real
	// clock. waitUntil times out after 2*maxLateness.
	maxLateness = 20 * time.Second
	// quietPeriod is how long the suite waits for a delivery that must not happen.
	quietPeriod = 750 * time.Millisecond
	// setupDelay leaves a real server time to set up a queue before a message is due.
	setupDelay = 4 * time.Second
)

// fixture is one case's backend and clock. Its methods hide which kind of clock that
// is, so that a case is written once.
type fixture struct {
	testing.TB
	require *require.Assertions
	ctx     context.Context // cancelled at caseTimeout
	backend Backend
	opener  Opener
	clock   clock.Clock
	mock    *clock.Mock // nil in real time
	queue   string

	requiredCounts []Count // those that Stats may not report as -1
	exactErrors    bool    // set by RequireExactErrors
}

func newFixture(t testing.TB, backend Backend, clk clock.Clock, opts ...Option) *fixture {
	f := &fixture{TB: t, require: require.New(t), backend: backend, clock: clk, queue: "delayqtest-" + rand.Text()[:10]}
	for _, apply := range opts {
		apply(f)
	}
	caseTimeout := 3 * time.Minute
	if f.mock, _ = clk.(*clock.Mock); f.mock != nil {
		caseTimeout = time.Hour // of synctest time, of which each mock timer uses 1 ms
	}
	var cancel context.CancelFunc
	f.ctx, cancel = context.WithTimeout(t.Context(), caseTimeout)
	t.Cleanup(cancel)
	f.opener = backend(t, clk)
	return f
}

// openQueue returns a new handle on the case's queue. params alternates names and values.
func (f *fixture) openQueue(params ...string) delayq.Delayer {
	f.Helper()
	q, err := f.tryOpenQueue(f.ctx, params...)
	f.require.NoError(err, "Open")
	return q
}

func (f *fixture) tryOpenQueue(ctx context.Context, params ...string) (delayq.Delayer, error) {
	values := url.Values{"queue": {f.queue}}
	for i := 0; i < len(params); i += 2 {
		values.Set(params[i], params[i+1])
	}
	q, err := f.opener(ctx, values)
	if err == nil {
		f.Cleanup(func() { assert.NoError(f, q.Close(), "Close") })
	}
	return q, err
}

// timeRange is a time that is known to lie between two readings of the clock. On the
// mock clock they are equal.
type timeRange struct{ from, to time.Time }

func newExactRange(t time.Time) timeRange         { return timeRange{t, t} }
func (s timeRange) add(d time.Duration) timeRange { return timeRange{s.from.Add(d), s.to.Add(d)} }

// timeCall runs a call that must succeed, and returns when it ran.
func (f *fixture) timeCall(description string, call func() error) timeRange {
	f.Helper()
	from := f.clock.Now()
	f.require.NoError(call(), description)
	return timeRange{from, f.clock.Now()}
}

// getNearFutureTime returns the current time plus setupDelay.
func (f *fixture) getNearFutureTime() time.Time { return f.clock.Now().Add(setupDelay).Round(0) }

// advanceTo sets the mock clock to t, or sleeps until t.
func (f *fixture) advanceTo(t time.Time) {
	if f.mock == nil {
		time.Sleep(time.Until(t))
		return
	}
	synctest.Wait()
	if t.After(f.mock.Now()) {
		f.mock.Set(t)
		synctest.Wait()
	}
}

func (f *fixture) advanceBy(d time.Duration) { f.advanceTo(f.clock.Now().Add(d)) }

// waitForGoroutines lets the goroutines that the case has started reach their blocking calls.
func (f *fixture) waitForGoroutines() {
	if f.mock == nil {
		time.Sleep(quietPeriod)
		return
	}
	synctest.Wait()
}

// waitUntil advances the clock until done returns true, for a guarantee with no exact time.
func (f *fixture) waitUntil(description string, done func() bool) {
	f.Helper()
	deadline := f.clock.Now().Add(2 * maxLateness)
	for f.advanceBy(0); !done(); f.advanceBy(50 * time.Millisecond) {
		f.require.True(f.clock.Now().Before(deadline), "timed out waiting until %s", description)
	}
}

func newMessageAfter(body string, d time.Duration) delayq.Message {
	return delayq.Message{After: d, Body: []byte(body)}
}

func newMessageAt(body string, t time.Time) delayq.Message {
	return delayq.Message{At: t, Body: []byte(body)}
}

func newMessageNow(body string) delayq.Message { return newMessageAfter(body, 0) }

func withKey(key string, m delayq.Message) delayq.Message {
	m.Key = key
	return m
}

func (f *fixture) scheduleMessages(q delayq.Delayer, msgs ...delayq.Message) timeRange {
	f.Helper()
	return f.timeCall("Schedule", func() error { return q.Schedule(f.ctx, msgs...) })
}

func (f *fixture) cancelKeys(q delayq.Delayer, keys ...string) {
	f.Helper()
	f.require.NoError(q.Cancel(f.ctx, keys...), "Cancel")
}

func (f *fixture) ackDelivery(d *delayq.Delivery) {
	f.Helper()
	f.require.NoError(d.Ack(f.ctx), "Ack")
}

// retryDelivery returns the due time of the next attempt.
func (f *fixture) retryDelivery(d *delayq.Delivery, delay time.Duration) timeRange {
	f.Helper()
	return f.timeCall("Retry", func() error { return d.Retry(f.ctx, delay) }).add(max(delay, 0))
}

func (f *fixture) releaseDelivery(d *delayq.Delivery) {
	f.Helper()
	f.require.NoError(d.Release(f.ctx), "Release")
}

func (f *fixture) deadLetterDelivery(d *delayq.Delivery, reason string) {
	f.Helper()
	f.require.NoError(d.DeadLetter(f.ctx, reason), "DeadLetter")
}

// allOutcomes has one Outcome for each settlement action, Ack first.
var allOutcomes = []delayq.Outcome{
	{Verb: delayq.VerbAck},
	{Verb: delayq.VerbRetry},
	{Verb: delayq.VerbRetry, KeepsAttempt: true},
	{Verb: delayq.VerbRelease},
	{Verb: delayq.VerbDeadLetter, Reason: "why"},
}

// requireSettlementError checks that every settlement action returns expected.
func (f *fixture) requireSettlementError(d *delayq.Delivery, expected error) {
	f.Helper()
	for _, o := range allOutcomes {
		f.require.ErrorIs(d.Settle(f.ctx, o), expected, "Verb=%d", o.Verb)
	}
}
