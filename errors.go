package delayq

import (
	"errors"
	"fmt"
)

// Match these with [errors.Is].
var (
	// ErrInvalid is bad input. Nothing was changed.
	ErrInvalid = errors.New("delayq: invalid")
	// ErrClosed is a call on a closed handle, or on one of its deliveries.
	ErrClosed = errors.New("delayq: queue is closed")
	// ErrEmpty is returned by TryReceive when no message is due.
	ErrEmpty = errors.New("delayq: nothing is due")
	// ErrNotFound means that a key has no live message.
	ErrNotFound = errors.New("delayq: the key has no live message")
	// ErrFull is a memory queue at its max_bytes, or a sqlite queue on a full disk. None of the batch was added.
	ErrFull = errors.New("delayq: queue is full")
	// ErrSettled is a second settlement of one delivery.
	ErrSettled = errors.New("delayq: delivery is already settled")
	// ErrStale is a delivery whose lease expired or was revoked, or that was superseded.
	ErrStale = errors.New("delayq: delivery's lease has ended or its message was superseded")
	// ErrSuperseded is a delivery whose message was cancelled or replaced, and
	// will not be delivered again. It also matches [ErrStale].
	ErrSuperseded = fmt.Errorf("%w: the message was cancelled or replaced", ErrStale)
	// ErrKeyInUse is a redrive of a dead letter whose key has a newer live message.
	// The dead letter stays. It also matches [ErrStale].
	ErrKeyInUse = fmt.Errorf("%w: a newer message has its key", ErrStale)
	// ErrUnconfirmed is an operation that the broker may or may not have stored, and
	// that may still take effect.
	ErrUnconfirmed = errors.New("delayq: not confirmed by the broker")
	// ErrRefused is an operation that the broker certainly did not store, for a
	// cause that a retry cannot change, such as a queue limit or a missing permission.
	ErrRefused = errors.New("delayq: refused by the broker")
	// ErrStalled is returned by Health while the broker holds messages past their due
	// time in a TTL queue. The handle still schedules and receives.
	ErrStalled = errors.New("delayq: a TTL queue is stalled")
)

// UnconfirmedError identifies the part of a call that the broker did not confirm. It
// matches both [ErrUnconfirmed] and its cause.
type UnconfirmedError struct {
	// Indexes are the unconfirmed messages or keys, in ascending order. The rest
	// are confirmed.
	Indexes []int
	Cause   error
}

// Error returns the count and the cause.
func (e *UnconfirmedError) Error() string {
	return fmt.Sprintf("%v (%d unconfirmed): %v", ErrUnconfirmed, len(e.Indexes), e.Cause)
}

// Unwrap returns ErrUnconfirmed and the cause.
func (e *UnconfirmedError) Unwrap() []error { return []error{ErrUnconfirmed, e.Cause} }

// RefusedError identifies the part of a call that the broker refused. It matches both
// [ErrRefused] and its cause.
type RefusedError struct {
	// Indexes are the refused messages or keys, in ascending order. The rest are confirmed.
	Indexes []int
	Cause   error
}

// Error returns the count and the cause.
func (e *RefusedError) Error() string {
	return fmt.Sprintf("%v (%d refused): %v", ErrRefused, len(e.Indexes), e.Cause)
}

// Unwrap returns ErrRefused and the cause.
func (e *RefusedError) Unwrap() []error { return []error{ErrRefused, e.Cause} }

func newInvalidError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
