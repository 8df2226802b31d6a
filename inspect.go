package delayq

import (
	"fmt"
	"slices"
	"time"
)

// State is where a message is in its life cycle.
type State int

// The states. The zero State, in a [Filter], selects the first three.
const (
	// StateWaiting is a message that is not yet due.
	StateWaiting State = iota + 1
	// StateReady is a message that is due and not leased. A broker backend also
	// reports this for a message that another handle has leased.
	StateReady
	// StateInFlight is a message that is leased and not settled.
	StateInFlight
	// StateDead is a message in the dead-letter queue.
	StateDead
)

var stateNames = []string{"waiting", "ready", "in_flight", "dead"}

// String returns "waiting", "ready", "in_flight" or "dead".
func (s State) String() string {
	if s < StateWaiting || s > StateDead {
		return fmt.Sprintf("State(%d)", int(s))
	}
	return stateNames[s-StateWaiting]
}

// MarshalText returns what String returns.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (s *State) UnmarshalText(text []byte) error {
	index := slices.Index(stateNames, string(text))
	if index < 0 {
		return fmt.Errorf("%w: state %q is not one of %q", ErrInvalid, text, stateNames)
	}
	*s = StateWaiting + State(index)
	return nil
}

// MessageInfo is a copy of a stored message. Its Body and Header belong to the caller.
type MessageInfo struct {
	Job
	State State
	// Cron is the expression of a recurring message, whose Due is then that of its next occurrence.
	Cron string
	// Instant is the scheduled instant of that occurrence. It equals Due until RescheduleMessage changes Due.
	Instant time.Time
	// Reason and DeadLetteredAt are set for StateDead.
	Reason         string
	DeadLetteredAt time.Time
	// Cursor is set by ListMessages. As [Filter.Cursor] it continues that listing
	// after this message, on any handle, even if the message is gone by then.
	Cursor string
}

// Filter selects messages for ListMessages. The zero Filter selects every live
// keyed message: those that are waiting, ready or in flight.
type Filter struct {
	// KeyPrefix selects the messages whose Key starts with it.
	KeyPrefix string
	// State selects one state. StateDead selects dead letters, keyed or not, except
	// those that are leased from [Delayer.Dead] at the time.
	State State
	// DueFrom and DueBefore select DueFrom <= Due < DueBefore. A zero time is no bound.
	DueFrom, DueBefore time.Time
	// IncludeUnkeyed adds the live messages that have no key. AMQP cannot browse
	// those, so a broker backend returns an error that matches [errors.ErrUnsupported].
	IncludeUnkeyed bool
	// Recurring selects only the messages that have a Cron.
	Recurring bool
	// Cursor is the [MessageInfo.Cursor] after which to continue.
	Cursor string
}
