// Package lifecycle decides every state transition of a message. Its functions
// do no I/O and take no lock: each backend applies the result to its own storage.
// Times are Unix nanoseconds.
package lifecycle

import (
	"math"

	"github.com/delayq/delayq"
)

// MaxAttempt is the value at which Attempt saturates. Every backend can store it.
const MaxAttempt = math.MaxInt32 - 1

// State is what a backend knows about a leased message.
type State struct {
	Due     int64
	Attempt int
	// ExpiryCount is how many leases of this attempt have expired.
	ExpiryCount int
	// DeadLettered means that the lease is on the dead-letter queue.
	DeadLettered bool
	// Superseded means that the message's key was cancelled or replaced.
	Superseded bool
	// LeaseEnded means that the lease has expired or was revoked.
	LeaseEnded   bool
	HandleClosed bool
}

// Action is a change to storage. Each action but ActionNone ends the lease.
type Action uint8

// The actions. Retry, redrive and dead-lettering assign a new sequence number.
const (
	// ActionNone changes nothing.
	ActionNone Action = iota
	// ActionRemove deletes the message and frees its key.
	ActionRemove
	// ActionDiscard deletes a superseded message, whose key is no longer its own.
	ActionDiscard
	// ActionRequeue returns the message to the position from which it was leased.
	ActionRequeue
	// ActionRetry schedules the message again.
	ActionRetry
	// ActionRedrive schedules a dead letter again and claims its key. The backend
	// first passes the decision through DecideRedrive.
	ActionRedrive
	// ActionDeadLetter frees the message's key and appends it to the dead-letter queue.
	ActionDeadLetter
)

// Decision is an action, the values that the message has after it, and the caller's result.
type Decision struct {
	Action      Action
	Due         int64
	Attempt     int
	ExpiryCount int
	// Reason is set for ActionDeadLetter.
	Reason string
	Err    error
}

// DependsOnKey reports whether State.Superseded can change the result of verb. A
// backend for which that state is expensive needs it only then.
func DependsOnKey(deadLettered bool, verb delayq.Verb) bool {
	return !deadLettered && verb != delayq.VerbAck
}

// DecideSettlement decides the effect of o at time now.
func DecideSettlement(s State, o delayq.Outcome, now int64) Decision {
	d := Decision{Due: s.Due, Attempt: s.Attempt, ExpiryCount: s.ExpiryCount}
	switch {
	case s.HandleClosed:
		d.Err = delayq.ErrClosed
	case s.LeaseEnded:
		d.Err = delayq.ErrStale
	case s.Superseded:
		if d.Action = ActionDiscard; o.Verb != delayq.VerbAck {
			d.Err = delayq.ErrSuperseded
		}
	case o.Verb == delayq.VerbAck:
		d.Action = ActionRemove
	case o.Verb == delayq.VerbRelease:
		d.Action = ActionRequeue
	case o.Verb == delayq.VerbDeadLetter:
		d.Action, d.Reason = ActionDeadLetter, o.Reason
	case s.DeadLettered: // it may have been dead-lettered before its due time
		d = Decision{Action: ActionRedrive, Due: max(now+int64(o.After), s.Due), Attempt: 1}
	case o.KeepsAttempt:
		d.Action, d.Due = ActionRetry, now+int64(o.After)
	default:
		d = Decision{Action: ActionRetry, Due: now + int64(o.After), Attempt: min(s.Attempt, MaxAttempt-1) + 1}
	}
	return d
}

// CheckLease returns nil if the lease may be extended, and otherwise the reason.
func CheckLease(s State) error {
	return DecideSettlement(s, delayq.Outcome{Verb: delayq.VerbRelease}, 0).Err
}

// DecideRedrive refuses a redrive if another live message has its key, so that a
// dead letter never replaces a newer message.
func DecideRedrive(redrive Decision, keyInUse bool) Decision {
	if keyInUse {
		return Decision{Action: ActionRequeue, Err: delayq.ErrKeyInUse}
	}
	return redrive
}

// DecideExpiry decides the effect of a lease that has passed its ack timeout.
func DecideExpiry(s State) Decision {
	if !s.DeadLettered {
		s.ExpiryCount++
	}
	return DecideRedelivery(s)
}

// DecideRedelivery decides whether a message with s.ExpiryCount may be delivered
// again, which is ActionRequeue.
func DecideRedelivery(s State) Decision {
	d := Decision{Action: ActionRequeue, Due: s.Due, Attempt: s.Attempt, ExpiryCount: s.ExpiryCount}
	switch {
	case s.Superseded:
		d.Action = ActionDiscard
	case !s.DeadLettered && s.ExpiryCount >= delayq.MaxAbandons:
		d.Action, d.Reason = ActionDeadLetter, delayq.ReasonAbandoned
	}
	return d
}
