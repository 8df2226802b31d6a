package delayq

import (
	"time"

	"github.com/delayq/delayq/internal/cron"
)

// maxOccurrenceCount bounds the time and memory of one NextOccurrences.
const maxOccurrenceCount = 100_000

// NextOccurrences returns the first count instants of a [Message.Cron] expression that follow after.
// They are in the expression's zone, and an @every interval counts from after. The error matches
// [ErrInvalid] if Schedule would reject the expression, or if count is not from 0 to 100,000.
func NextOccurrences(expression string, after time.Time, count int) ([]time.Time, error) {
	return listInstants(expression, after, after, count)
}

// NextOccurrences returns the next count due times of a recurring message, of which the first is Due.
func (m *MessageInfo) NextOccurrences(count int) ([]time.Time, error) {
	after := m.Due
	if m.Instant.After(after) {
		after = m.Instant
	}
	instants, err := listInstants(m.Cron, m.Instant, after, count)
	if len(instants) > 0 {
		copy(instants[1:], instants)
		instants[0] = m.Due.In(instants[0].Location())
	}
	return instants, err
}

func listInstants(expression string, origin, after time.Time, count int) ([]time.Time, error) {
	if count < 0 || count > maxOccurrenceCount {
		return nil, newInvalidError("count %d is not from 0 to %d", count, maxOccurrenceCount)
	}
	schedule, next, err := parseCron(expression, origin, after)
	if err != nil {
		return nil, err
	}
	var instants []time.Time
	for ; len(instants) < count && !next.IsZero(); next = schedule.FindNext(origin, next) {
		instants = append(instants, next)
	}
	return instants, nil
}

// parseCron also returns the first instant that follows after.
func parseCron(expression string, origin, after time.Time) (schedule cron.Schedule, first time.Time, err error) {
	if len(expression) > MaxCronBytes {
		return schedule, first, newInvalidError("Cron of %d bytes is over the limit of 255 bytes", len(expression))
	}
	if schedule, err = cron.Parse(expression); err != nil {
		return schedule, first, newInvalidError("Cron %q: %v", expression, err)
	}
	if first = schedule.FindNext(origin, after); first.IsZero() || first.Sub(after) > MaxDelay {
		return schedule, time.Time{}, newInvalidError("Cron %q has no instant within the limit of 10 years", expression)
	}
	return schedule, first, nil
}

func (m *Message) validateCron(now time.Time) error {
	switch {
	case m.Key == "":
		return newInvalidError("Cron needs a Key")
	case !m.At.IsZero() || m.After != 0:
		return newInvalidError("Cron cannot be combined with At or After")
	case len(m.Key) > MaxCronKeyBytes:
		return newInvalidError("key of %d bytes is over the limit of %d bytes for a message with Cron", len(m.Key), MaxCronKeyBytes)
	}
	_, _, err := parseCron(m.Cron, now, now)
	return err
}
