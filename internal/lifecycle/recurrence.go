package lifecycle

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/cron"
)

// unusableCronDelay is how long a schedule waits after a process could not evaluate its expression.
const unusableCronDelay = 10 * time.Second

// Recurrence is the state of a schedule, which is a message with a Cron. A schedule is never
// leased: a receiver that finds it due applies DecideAdvance instead.
type Recurrence struct {
	Cron string
	// Instant is that of the next occurrence. Due equals it, unless the message was rescheduled.
	Instant, Due int64
}

// DecideRegistration returns the state with which m, which has a Cron, replaces the key's live
// message. live is zero if that has no Cron or does not exist. If isSameSchedule, m also takes its ID.
// The backend must store the result only if the live message is still the same.
func DecideRegistration(m *delayq.Message, live Recurrence, now time.Time) (_ Recurrence, isSameSchedule bool) {
	if live.Cron == m.Cron {
		return live, true
	}
	first := m.Due(now).UnixNano()
	return Recurrence{Cron: m.Cron, Instant: first, Due: first}, false
}

// Advance is one atomic change: the schedule takes the state Next, and an occurrence is added with
// its content and its sequence number, unless OccurrenceKey is live.
type Advance struct {
	Next          Recurrence
	OccurrenceKey string
	OccurrenceDue int64
	// Err means that this process cannot evaluate the expression, as when its zone database is older
	// than the writer's. There is then no occurrence, and Next only postpones the schedule.
	Err error
}

// DecideAdvance decides the effect of the schedule with the given key, which is due at now.
func DecideAdvance(key string, r Recurrence, now int64) Advance {
	schedule, err := cron.Parse(r.Cron)
	instant, due, currentTime := time.Unix(0, r.Instant), r.Due, time.Unix(0, now)
	var next time.Time
	if err == nil {
		next = schedule.FindNext(instant, time.Unix(0, max(r.Instant, r.Due)))
		if !next.IsZero() && !next.After(currentTime) { // only the latest missed instant occurs
			instant = schedule.FindLatest(next, currentTime)
			due, next = instant.UnixNano(), schedule.FindNext(instant, instant)
		}
	}
	if next.IsZero() {
		if r.Due = now + int64(unusableCronDelay); err == nil {
			err = fmt.Errorf("it has no instant after %v", instant.UTC())
		}
		return Advance{Next: r, Err: fmt.Errorf("cannot evaluate Cron %q of key %q: %w", r.Cron, key, err)}
	}
	return Advance{
		Next:          Recurrence{Cron: r.Cron, Instant: next.UnixNano(), Due: next.UnixNano()},
		OccurrenceKey: key + "@" + instant.UTC().Format(time.RFC3339), OccurrenceDue: due,
	}
}

// DeriveOccurrenceID returns the ID of an occurrence, which is the same on every backend.
func DeriveOccurrenceID(occurrenceKey string) delayq.ID {
	sum := sha256.Sum256([]byte(occurrenceKey))
	return delayq.ID(sum[:])
}
