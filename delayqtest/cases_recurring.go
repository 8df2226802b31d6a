package delayqtest

import (
	"context"
	"crypto/sha256"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

func newSchedule(key, expression, body string) delayq.Message {
	return delayq.Message{Key: key, Cron: expression, Body: []byte(body)}
}

func formatOccurrenceKey(key string, instant time.Time) string {
	return key + "@" + instant.UTC().Format(time.RFC3339)
}

// getTimeOfDay returns a time in UTC, dayCount days after the day on which the mock clock starts.
func getTimeOfDay(dayCount, hour, minute int) time.Time {
	return time.Date(2000, time.June, 15+dayCount, hour, minute, 0, 0, time.UTC)
}

// requireOccurrence checks that the next delivery is the first attempt of this instant's occurrence.
func (f *fixture) requireOccurrence(q delayq.Delayer, key, body string, instant time.Time) *delayq.Delivery {
	f.Helper()
	d := f.requireDueAt(q, body, newExactRange(instant))
	f.require.Equal(formatOccurrenceKey(key, instant), d.Key)
	sum := sha256.Sum256([]byte(d.Key))
	f.require.Equal(delayq.ID(sum[:]), d.ID)
	f.require.Equal(1, d.Attempt)
	return d
}

func (f *fixture) requireNextDue(q delayq.Delayer, key string, expected time.Time) {
	f.Helper()
	f.require.Equal(expected.UTC(), f.getMessage(q, key).Due.UTC(), "Due of %q", key)
}

// newDSTCase checks the occurrences that follow start.
func newDSTCase(name, expression, start string, instants ...string) testCase {
	return testCase{"far/recurring/" + name, func(f *fixture) {
		parseTime := func(text string) time.Time {
			t, err := time.Parse("2006-01-02T15:04Z", text)
			f.require.NoError(err)
			return t
		}
		f.advanceTo(parseTime(start))
		q := f.openQueue()
		f.scheduleMessages(q, newSchedule("k", expression, "b"))
		for _, instant := range instants {
			f.ackDelivery(f.requireOccurrence(q, "k", "b", parseTime(instant)))
		}
	}}
}

// The real-time cases move an occurrence of a long interval with RescheduleMessage, wherever a
// second instant could otherwise pass on a loaded machine.
var recurringCases = []testCase{
	{"recurring/occurrence_is_an_ordinary_message", func(f *fixture) {
		q := f.openQueue()
		m := newSchedule(strings.Repeat("k", delayq.MaxCronKeyBytes), "@every 1h", "b")
		m.Type, m.Header = "digest", map[string]string{"tenant": "acme"}
		scheduled := f.scheduleMessages(q, m).add(time.Hour)
		schedule := f.getMessage(q, m.Key)
		f.require.WithinRange(schedule.Due, scheduled.from.Truncate(time.Second), scheduled.to.Truncate(time.Second))
		f.require.Equal(delayq.MessageInfo{
			ID: schedule.ID, Key: m.Key, Type: m.Type, Body: m.Body, Header: m.Header, Due: schedule.Due, Attempt: 1,
			State: delayq.StateWaiting, Cron: m.Cron, Instant: schedule.Due,
		}, schedule)

		d := f.requireDueAt(q, "b", f.rescheduleMessage(q, m.Key, time.Time{}))
		f.require.Equal(formatOccurrenceKey(m.Key, schedule.Due), d.Key)
		f.require.Equal(m.Type, d.Type)
		f.require.Equal(m.Header, d.Header)
		f.requireLiveMessage(q, d.Job, delayq.StateInFlight)
		f.requireStats(q, delayq.Stats{Waiting: 1, InFlight: 1})

		f.retryDelivery(d, 0)
		retry := f.requireNextDelivery(q, "b")
		f.require.Equal(d.ID, retry.ID)
		f.require.Equal(2, retry.Attempt)
		f.deadLetterDelivery(retry, "why")
		f.require.Equal(d.ID, f.requireListing(q, deadFilter, "b")[0].ID)
		f.retryDelivery(f.requireNextDelivery(q.Dead(), "b"), 0)
		f.ackInOrder(q, "b")

		schedule.Due, schedule.Instant = schedule.Due.Add(time.Hour), schedule.Due.Add(time.Hour)
		f.require.Equal(schedule, f.getMessage(q, m.Key))
		f.requireDrained(q)
	}},
	{"recurring/each_instant_occurs_once_among_replicas", func(f *fixture) {
		var mu sync.Mutex
		var keys []string
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		var workers errgroup.Group
		for range 3 {
			q := f.openQueue()
			workers.Go(func() error {
				if err := q.Schedule(f.ctx, newSchedule("k", "@every 1s", "b")); err != nil {
					return err
				}
				w := delayq.Worker{Handler: func(_ context.Context, job delayq.Job) error {
					mu.Lock()
					defer mu.Unlock()
					keys = append(keys, job.Key)
					return nil
				}}
				return w.Run(ctx, q)
			})
		}
		countKeys := func() int {
			mu.Lock()
			defer mu.Unlock()
			return len(keys)
		}
		f.waitUntil("4 occurrences have run", func() bool { return countKeys() >= 4 })
		stop()
		f.require.NoError(workers.Wait())
		seen := map[string]bool{}
		for _, key := range keys {
			f.require.False(seen[key], "%s ran twice", key)
			seen[key] = true
		}
	}},
	{"recurring/cancel_is_never_undone", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		var worker errgroup.Group
		worker.Go(func() error {
			w := delayq.Worker{Handler: func(context.Context, delayq.Job) error { return nil }}
			return w.Run(ctx, q)
		})
		for i := range 20 {
			key := strconv.Itoa(i)
			f.scheduleMessages(editor, newSchedule(key, "@every 1h", "b"))
			f.rescheduleMessage(editor, key, time.Time{})
			for range i % 4 { // varies how far the advance has got
				f.getMessage(editor, key)
			}
			f.cancelKeys(editor, key)
		}
		f.waitForGoroutines()
		f.requireListing(editor, delayq.Filter{Recurring: true})
		stop()
		f.require.NoError(worker.Wait())
	}},
	{"recurring/registration_races_with_the_advance", func(f *fixture) {
		q, replicas := f.openQueue(), []delayq.Delayer{f.openQueue(), f.openQueue()}
		f.scheduleMessages(q, newSchedule("k", "@every 1h", "0"))
		instant := f.getMessage(q, "k").Due
		for round := range 5 {
			f.rescheduleMessage(q, "k", time.Time{})
			var registrations errgroup.Group
			for i, replica := range replicas {
				registrations.Go(func() error { return replica.Schedule(f.ctx, newSchedule("k", "@every 1h", strconv.Itoa(2*round+i))) })
			}
			d := f.waitForDelivery(q)
			f.require.Equal(formatOccurrenceKey("k", instant), d.Key)
			f.ackDelivery(d)
			f.require.NoError(registrations.Wait())
			instant = instant.Add(time.Hour)
			f.requireNextDue(q, "k", instant)
			f.require.Contains([]string{strconv.Itoa(2 * round), strconv.Itoa(2*round + 1)}, string(f.getMessage(q, "k").Body))
		}
		f.requireDrained(q)
	}},
	{"recurring/same_expression_updates_the_content_only", func(f *fixture) {
		q, replica := f.openQueue(), f.openQueue()
		f.scheduleMessages(q, newSchedule("k", "@every 2h", "old"))
		f.rescheduleMessage(q, "k", f.getFarFutureTime())
		expected := f.getMessage(q, "k")
		m := newSchedule("k", "@every 2h", "new")
		for _, change := range []func(){func() {}, func() {}, func() { m.Type = "t" }, func() { m.Header = map[string]string{"a": "b"} }} {
			change()
			f.scheduleMessages(replica, m)
			expected.Body, expected.Type, expected.Header = m.Body, m.Type, m.Header
			f.require.Equal(expected, f.getMessage(q, "k"))
		}
		f.requireStats(q, delayq.Stats{Waiting: 1})
	}},
	{"recurring/if_absent_and_replacement", func(f *fixture) {
		q := f.openQueue()
		requireCron := func(expression, body string) {
			f.Helper()
			f.require.Equal(expression, f.requireListing(q, delayq.Filter{}, body)[0].Cron)
		}
		f.scheduleMessages(q, withIfAbsent(newSchedule("k", "@every 1h", "first")))
		f.scheduleMessages(q, withIfAbsent(newSchedule("k", "@every 1h", "same")), withIfAbsent(newSchedule("k", "@every 2h", "other")))
		requireCron("@every 1h", "first")
		f.require.Equal(f.getMessage(q, "k").Due, f.getMessage(q, "k").Instant)
		f.scheduleMessages(q, newKeyedMessage("k", f.getFarFutureTime()))
		requireCron("", "k")
		f.scheduleMessages(q, newMessageAt("unkeyed", f.getFarFutureTime()), newKeyedMessage("k", time.Time{}), newSchedule("k", "@every 3h", "last"))
		requireCron("@every 3h", "last")
		f.requireDrained(q)
	}},
	{"recurring/filter", func(f *fixture) {
		q := f.openQueue()
		var msgs []delayq.Message
		var bodies []string
		for i := range 140 {
			key := strconv.Itoa(i)
			msgs, bodies = append(msgs, newSchedule("s"+key, "@every 2h", key), newKeyedMessage("m"+key, f.getFarFutureTime())), append(bodies, key)
		}
		f.scheduleMessages(q, msgs...)
		listing := f.requireListing(q, delayq.Filter{Recurring: true, State: delayq.StateWaiting}, bodies...)
		f.requireListing(q, delayq.Filter{Recurring: true, Cursor: listing[136].Cursor}, bodies[137:]...)
		f.requireListing(q, delayq.Filter{Recurring: true, KeyPrefix: "s139"}, "139")
		f.requireListing(q, delayq.Filter{Recurring: true, DueBefore: listing[0].Due})
		f.deadLetterDelivery(f.requireDueAt(q, "0", f.rescheduleMessage(q, "s0", time.Time{})), "why")
		for _, state := range []delayq.State{delayq.StateReady, delayq.StateInFlight, delayq.StateDead} {
			f.requireListing(q, delayq.Filter{Recurring: true, State: state})
		}
	}},
	{"recurring/invalid", func(f *fixture) {
		q := f.openQueue()
		for _, m := range []delayq.Message{
			{Key: "k", Cron: "0 0 31 2 *"},
			{Key: "k", Cron: "CRON_TZ=UTC"},
			{Key: "k", Cron: "CRON_TZ=Mars/Olympus @daily"},
			{Cron: "@daily"},
			{Key: "k", Cron: "@daily", After: time.Second},
			{Key: "k", Cron: "@daily", At: f.getFarFutureTime()},
			{Key: strings.Repeat("k", delayq.MaxCronKeyBytes+1), Cron: "@daily"},
		} {
			f.require.ErrorIs(q.Schedule(f.ctx, newKeyedMessage("valid", time.Time{}), m), delayq.ErrInvalid, "%+v", m)
		}
		f.requireListing(q, delayq.Filter{})
	}},
	{"far/recurring/wakes_a_waiting_receiver", func(f *fixture) {
		q, editor := f.openQueue(), f.openQueue()
		instant := f.clock.Now().Truncate(time.Second)
		f.scheduleMessages(editor, newSchedule("k", "@every 90s", "b"))
		for range 3 {
			instant = instant.Add(90 * time.Second)
			f.ackDelivery(f.requireReceiveResult(f.startReceive(f.ctx, q), "b", newExactRange(instant)))
		}
		f.cancelKeys(editor, "k")
		f.requireNoDelivery(q, instant.Add(time.Hour))
	}},
	{"far/recurring/restart_keeps_an_overdue_instant", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newSchedule("k", "0 15 * * *", "old"))
		f.advanceTo(getTimeOfDay(0, 15, 3))
		for range 3 {
			f.scheduleMessages(f.openQueue(), newSchedule("k", "0 15 * * *", "new"))
		}
		f.requireStats(q, delayq.Stats{Ready: 1, OldestOverdue: getTimeOfDay(0, 15, 0)})
		f.ackDelivery(f.requireOccurrence(q, "k", "new", getTimeOfDay(0, 15, 0)))
		f.ackDelivery(f.requireOccurrence(q, "k", "new", getTimeOfDay(1, 15, 0)))
	}},
	{"far/recurring/missed_instants_yield_the_latest_in_order", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newSchedule("hourly", "@hourly", "hourly"), newSchedule("interval", "@every 50m", "interval"),
			newMessageAt("before", getTimeOfDay(1, 11, 0)), newMessageAt("after", getTimeOfDay(1, 12, 5)))
		f.advanceTo(getTimeOfDay(1, 12, 9))
		f.ackInOrder(q, "before")
		f.ackDelivery(f.requireOccurrence(q, "interval", "interval", getTimeOfDay(1, 11, 20)))
		f.ackDelivery(f.requireOccurrence(q, "hourly", "hourly", getTimeOfDay(1, 12, 0)))
		f.ackInOrder(q, "after")
		f.ackDelivery(f.requireOccurrence(q, "interval", "interval", getTimeOfDay(1, 12, 10)))
	}},
	{"far/recurring/another_expression_starts_from_now", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newSchedule("k", "0 1 * * *", "b"))
		f.deadLetterDelivery(f.requireOccurrence(q, "k", "b", getTimeOfDay(1, 1, 0)), "why")
		f.advanceTo(getTimeOfDay(1, 15, 0))
		f.scheduleMessages(q, newSchedule("k", "0 2 * * *", "b"))
		f.ackDelivery(f.requireOccurrence(q, "k", "b", getTimeOfDay(2, 2, 0)))
	}},
	{"far/recurring/reschedule_moves_the_next_occurrence_only", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newSchedule("k", "@every 1h", "b"))
		moveOccurrence := func(instant, due, next time.Time) {
			f.rescheduleMessage(q, "k", due)
			info := f.getMessage(q, "k")
			times, err := info.NextOccurrences(2)
			f.require.NoError(err)
			f.require.Equal([]time.Time{due, next}, times)
			d := f.requireDueAt(q, "b", newExactRange(due))
			f.require.Equal(formatOccurrenceKey("k", instant), d.Key)
			f.ackDelivery(d)
			f.ackDelivery(f.requireOccurrence(q, "k", "b", next))
		}
		moveOccurrence(getTimeOfDay(0, 13, 0), getTimeOfDay(0, 12, 20), getTimeOfDay(0, 14, 0))
		moveOccurrence(getTimeOfDay(0, 15, 0), getTimeOfDay(0, 17, 20), getTimeOfDay(0, 18, 0))
	}},
	{"far/recurring/occurrences_are_independent", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newSchedule("k", "* * * * *", strings.Repeat("b", 1000)),
			withKey(formatOccurrenceKey("k", getTimeOfDay(0, 12, 3)), newMessageAt("existing", getTimeOfDay(0, 12, 30))))
		first := f.requireOccurrence(q, "k", strings.Repeat("b", 1000), getTimeOfDay(0, 12, 1))
		f.cancelKeys(q, f.requireOccurrence(q, "k", strings.Repeat("b", 1000), getTimeOfDay(0, 12, 2)).Key)
		f.requireNoDelivery(q, getTimeOfDay(0, 12, 3)) // a live message has the occurrence's key
		f.requireNextDue(q, "k", getTimeOfDay(0, 12, 4))
		f.cancelKeys(q, "k")
		f.retryDelivery(first, 0)
		f.require.Equal(first.ID, f.requireNextDelivery(q, string(first.Body)).ID)
		f.requireListing(q, delayq.Filter{}, string(first.Body), "existing")
	}},
	{"far/recurring/run_due", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newSchedule("k", "@daily", "b"))
		for dayCount := 1; dayCount <= 3; dayCount++ {
			var keys []string
			w := delayq.Worker{Handler: func(_ context.Context, job delayq.Job) error {
				keys = append(keys, job.Key)
				return nil
			}}
			f.advanceTo(getTimeOfDay(dayCount, 0, 0))
			_, err := w.RunDue(f.ctx, q)
			f.require.NoError(err)
			f.require.Equal([]string{formatOccurrenceKey("k", getTimeOfDay(dayCount, 0, 0))}, keys)
		}
	}},
	newDSTCase("fixed_time_in_a_gap", "CRON_TZ=America/Los_Angeles 30 2 * * *", "2025-03-08T00:00Z",
		"2025-03-08T10:30Z", "2025-03-09T10:00Z", "2025-03-10T09:30Z"),
	newDSTCase("fixed_time_repeated", "CRON_TZ=America/New_York 30 1 * * *", "2026-10-31T00:00Z",
		"2026-10-31T05:30Z", "2026-11-01T05:30Z", "2026-11-02T06:30Z"),
	newDSTCase("wildcard_hour_repeated", "CRON_TZ=America/Los_Angeles 0 * * * *", "2026-11-01T06:30Z",
		"2026-11-01T07:00Z", "2026-11-01T08:00Z", "2026-11-01T09:00Z", "2026-11-01T10:00Z"),
	newDSTCase("stepped_hour_in_a_gap", "CRON_TZ=Africa/Cairo 0 */2 * * *", "2025-04-24T19:10Z",
		"2025-04-24T20:00Z", "2025-04-24T23:00Z", "2025-04-25T01:00Z"),
	newDSTCase("leap_day_after_2096", "0 0 29 2 *", "2096-03-01T00:00Z", "2104-02-29T00:00Z"),
}
