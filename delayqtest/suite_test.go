package delayqtest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// Each faulty backend is the memory backend with one fault added. The case that
// is meant to catch it must pass without the fault, and fail with it.
func TestSuiteRejects(t *testing.T) {
	for _, tc := range []struct {
		fault, caseName, expectedText string
		wrap                          func(delayq.Delayer) delayq.Delayer
	}{
		{"a nanosecond early", "timing/after", "unexpected delivery", withTimeOffset(-1)},
		{"early to a waiting receiver", "far/receiver_waits_for_a_month", "1ns early", withTimeOffset(-1)},
		{"a nanosecond late", "timing/after", "nothing is due", withTimeOffset(1)},
		{"blocks behind a long delay", "timing/long_delay_blocks_no_short_one", "nothing is due", withHeadOfLineBlocking},
		{"reorders ties", "order/ties_in_a_batch", `received "39" instead of "0"`, withReversedBatches},
		{"loses a retry", "retry/fifty_times", "nothing is due", func(q delayq.Delayer) delayq.Delayer { return deliveryLimitQueue{q} }},
		{"ignores keys", "keys/move_later", "unexpected delivery", withoutKeys},
		{"ignores IfAbsent", "if_absent/leaves_a_live_message_unchanged", "Not equal", withoutIfAbsent},
		{"reschedules by replacement", "reschedule/keeps_the_ID_content_and_attempt", "Not equal", func(q delayq.Delayer) delayq.Delayer { return replacingQueue{q} }},
		{"ignores the cursor", "list/cursor_of_a_cancelled_message", "Not equal", func(q delayq.Delayer) delayq.Delayer { return cursorlessQueue{q} }},
	} {
		t.Run(tc.fault, func(t *testing.T) {
			c := findCase(t, tc.caseName)
			require.Empty(t, collectFailures(t, c, func(q delayq.Delayer) delayq.Delayer { return q }))
			require.Contains(t, collectFailures(t, c, tc.wrap), tc.expectedText)
		})
	}
}

func TestUnknownCountFailsOnlyIfRequired(t *testing.T) {
	statsCase := findCase(t, "stats/follow_a_message")
	counts := []Count{CountWaiting, CountReady, CountDead}
	for _, unknown := range counts {
		wrap := func(q delayq.Delayer) delayq.Delayer { return unknownCountQueue{q, unknown} }
		require.Empty(t, collectFailures(t, statsCase, wrap), unknown)
		for _, required := range counts {
			report := collectFailures(t, statsCase, wrap, RequireCounts(required))
			require.Equal(t, required == unknown, report != "", "%s is unknown and %s is required: %s", unknown, required, report)
		}
	}
}

// unknownCountQueue reports -1 for one count.
type unknownCountQueue struct {
	delayq.Delayer
	unknown Count
}

func (q unknownCountQueue) Stats(ctx context.Context) (delayq.Stats, error) {
	s, err := q.Delayer.Stats(ctx)
	*map[Count]*int{CountWaiting: &s.Waiting, CountReady: &s.Ready, CountDead: &s.Dead}[q.unknown] = -1
	return s, err
}

func TestCaseNamesAreDistinct(t *testing.T) {
	names := map[string]bool{}
	for _, c := range listCases() {
		require.False(t, names[c.name], c.name)
		names[c.name] = true
	}
}

// collectFailures runs a case on a wrapped memory queue, and returns what it reported.
func collectFailures(t *testing.T, c testCase, wrap func(delayq.Delayer) delayq.Delayer, opts ...Option) string {
	var r failureRecorder
	synctest.Test(t, func(t *testing.T) {
		r.TB = t
		var running sync.WaitGroup
		running.Go(func() {
			c.runOnMockClock(&r, func(t testing.TB, clk clock.Clock) Opener {
				return func(ctx context.Context, params url.Values) (delayq.Delayer, error) {
					q, err := URL("memory://")(t, clk)(ctx, params)
					return wrap(q), err
				}
			}, opts...)
		})
		running.Wait()
	})
	return r.text
}

// failureRecorder keeps a case's failures from failing the test.
type failureRecorder struct {
	testing.TB
	text string
}

func (r *failureRecorder) Errorf(format string, args ...any) { r.text += fmt.Sprintf(format, args...) }
func (r *failureRecorder) FailNow()                          { runtime.Goexit() }

// rewritingQueue changes each batch before it is scheduled.
type rewritingQueue struct {
	delayq.Delayer
	change func([]delayq.Message)
}

func (q rewritingQueue) Schedule(ctx context.Context, msgs ...delayq.Message) error {
	msgs = slices.Clone(msgs)
	q.change(msgs)
	return q.Delayer.Schedule(ctx, msgs...)
}

func mapMessages(q delayq.Delayer, change func(*delayq.Message)) delayq.Delayer {
	return rewritingQueue{q, func(msgs []delayq.Message) {
		for i := range msgs {
			change(&msgs[i])
		}
	}}
}

func withTimeOffset(offset time.Duration) func(delayq.Delayer) delayq.Delayer {
	return func(q delayq.Delayer) delayq.Delayer {
		return mapMessages(q, func(m *delayq.Message) { m.At, m.After = m.Due(q.Clock().Now()).Add(offset), 0 })
	}
}

// withHeadOfLineBlocking delays each message until all earlier ones are due, like per-message TTLs in one queue.
func withHeadOfLineBlocking(q delayq.Delayer) delayq.Delayer {
	var latest time.Time
	return mapMessages(q, func(m *delayq.Message) {
		if due := m.Due(q.Clock().Now()); due.After(latest) {
			latest = due
		}
		m.At, m.After = latest, 0
	})
}

func withReversedBatches(q delayq.Delayer) delayq.Delayer {
	return rewritingQueue{q, slices.Reverse[[]delayq.Message]}
}

func withoutKeys(q delayq.Delayer) delayq.Delayer {
	return mapMessages(q, func(m *delayq.Message) { m.Key = "" })
}

func withoutIfAbsent(q delayq.Delayer) delayq.Delayer {
	return mapMessages(q, func(m *delayq.Message) { m.IfAbsent = false })
}

// replacingQueue reschedules with Schedule, which changes the ID and the attempt.
type replacingQueue struct{ delayq.Delayer }

func (q replacingQueue) RescheduleMessage(ctx context.Context, key string, at time.Time) error {
	info, err := q.GetMessage(ctx, key)
	if err != nil {
		return err
	}
	return q.Schedule(ctx, delayq.Message{Key: key, At: at, Body: info.Body, Header: info.Header})
}

// cursorlessQueue starts every listing at the first message.
type cursorlessQueue struct{ delayq.Delayer }

func (q cursorlessQueue) ListMessages(ctx context.Context, filter delayq.Filter) iter.Seq2[delayq.MessageInfo, error] {
	filter.Cursor = ""
	return q.Delayer.ListMessages(ctx, filter)
}

// deliveryLimitQueue drops a message at its 20th retry, like a broker's delivery limit.
type deliveryLimitQueue struct{ delayq.Delayer }

func (q deliveryLimitQueue) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	d, err := q.Delayer.TryReceive(ctx)
	if err != nil || d.Attempt < 20 {
		return d, err
	}
	return &delayq.Delivery{Job: d.Job, Settler: ackingSettler{d}}, nil
}

type ackingSettler struct{ d *delayq.Delivery }

func (s ackingSettler) Settle(ctx context.Context, _ delayq.Outcome) error { return s.d.Ack(ctx) }

func findCase(t *testing.T, name string) testCase {
	t.Helper()
	index := slices.IndexFunc(listCases(), func(c testCase) bool { return c.name == name })
	require.NotEqual(t, -1, index, name)
	return listCases()[index]
}

func TestTieCaseToleratesASlowSchedule(t *testing.T) {
	tieCase := findCase(t, "order/ties_scheduled_at_different_times")
	withSlowSchedule := func(q delayq.Delayer) delayq.Delayer {
		return mapMessages(q, func(*delayq.Message) { q.Clock().(*clock.Mock).Add(3 * time.Second) })
	}
	require.Empty(t, collectFailures(t, tieCase, withSlowSchedule))
	require.Contains(t, collectFailures(t, tieCase, func(q delayq.Delayer) delayq.Delayer {
		return withSlowSchedule(withTimeOffset(-1)(q))
	}), "unexpected delivery")
}

func TestInexactErrorsFailOnlyIfRequired(t *testing.T) {
	wrap := func(q delayq.Delayer) delayq.Delayer { return inexactErrorQueue{q} }
	for name, expected := range map[string]error{
		"close/is_reported_before_invalid_input":          delayq.ErrClosed,
		"keys/redrive_is_refused_while_the_key_is_in_use": delayq.ErrKeyInUse,
	} {
		require.Empty(t, collectFailures(t, findCase(t, name), wrap), name)
		require.Contains(t, collectFailures(t, findCase(t, name), wrap, RequireExactErrors()), expected.Error(), name)
	}
}

// inexactErrorQueue validates before it checks for Close, and refuses a redrive with ErrStale.
type inexactErrorQueue struct{ delayq.Delayer }

func (q inexactErrorQueue) Schedule(ctx context.Context, msgs ...delayq.Message) error {
	if err := delayq.Validate(q.Clock().Now(), msgs...); err != nil {
		return err
	}
	return q.Delayer.Schedule(ctx, msgs...)
}

func (q inexactErrorQueue) Dead() delayq.Receiver { return inexactErrorReceiver{q.Delayer.Dead()} }

type inexactErrorReceiver struct{ delayq.Receiver }

func (r inexactErrorReceiver) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	d, err := r.Receiver.TryReceive(ctx)
	if err != nil {
		return nil, err
	}
	return &delayq.Delivery{Job: d.Job, Settler: inexactErrorSettler{d}}, nil
}

type inexactErrorSettler struct{ d *delayq.Delivery }

func (s inexactErrorSettler) Settle(ctx context.Context, o delayq.Outcome) error {
	err := s.d.Settle(ctx, o)
	if errors.Is(err, delayq.ErrKeyInUse) {
		return delayq.ErrStale
	}
	return err
}
