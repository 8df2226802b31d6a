// Package delayq is a delay queue: schedule a message now, receive it when it is due.
//
// This file is the whole contract. A backend is chosen by the URL given to
// [Open], and is linked in by importing its package:
//
//	import _ "github.com/delayq/delayq/memory" // memory://
//	import _ "github.com/delayq/delayq/sqlite" // sqlite:
//	import _ "github.com/delayq/delayq/rabbit" // amqp://, amqps://
//	import _ "github.com/delayq/delayq/plugin" // amqp+plugin://, amqps+plugin://
package delayq

import (
	"context"
	"iter"
	"time"

	"github.com/benbjohnson/clock"
)

// Delayer is one handle on a delay queue. Every method is safe for concurrent use, returns
// promptly when its context is done, and returns [ErrClosed] after Close.
type Delayer interface {
	Receiver

	// Schedule adds messages. The whole batch is validated before any of it is sent. On a broker,
	// nil means that every message is stored; Schedule blocks during an outage, and returns an
	// [*UnconfirmedError] if it stops waiting. The caller may reuse each Body and Header as soon
	// as it returns.
	Schedule(ctx context.Context, msgs ...Message) error

	// Cancel removes the pending message of each key. It is guaranteed to take effect if it
	// returns nil before the due time, and is best-effort afterwards. An unknown key is not an
	// error. Dead letters are not affected.
	Cancel(ctx context.Context, keys ...string) error

	// GetMessage returns the key's live message, or [ErrNotFound]. A dead letter is
	// not live. Like ListMessages, it changes nothing, and reflects every Schedule,
	// Cancel and RescheduleMessage that returned nil before the call, in any process.
	GetMessage(ctx context.Context, key string) (MessageInfo, error)

	// ListMessages yields the selected messages in bounded memory: live ones by due
	// time and then schedule order, dead letters oldest first. A message that stays
	// unchanged meanwhile is yielded exactly once. An error ends the sequence.
	ListMessages(ctx context.Context, filter Filter) iter.Seq2[MessageInfo, error]

	// RescheduleMessage makes the key's live message due at the given time, or now if
	// that is zero or past. The message keeps its ID, Body, Header and Attempt, and a
	// delivery of it that is in flight is superseded. It returns [ErrNotFound] if the
	// key is not live, so it never undoes a Cancel. For a message with a Cron, it moves
	// the next occurrence only.
	RescheduleMessage(ctx context.Context, key string, at time.Time) error

	// Dead receives from the dead-letter queue, in the order of dead-lettering. There, Ack
	// discards, Retry redrives from Attempt 1 and never before the message's Due (or returns
	// [ErrKeyInUse]), Release requeues the dead letter, and DeadLetter moves it to the tail with a
	// new reason.
	Dead() Receiver

	// Stats counts the queue's messages.
	Stats(ctx context.Context) (Stats, error)

	// Health returns nil if the handle can schedule and receive now, and
	// otherwise the reason. It does not wait for an outage to end. An error that
	// matches ErrStalled means only that some messages are late.
	Health(ctx context.Context) error

	// Close requeues this handle's unsettled deliveries and frees its resources. It takes a few
	// seconds at most, even if the broker is unresponsive. A second Close returns nil.
	Close() error
}

// Receiver delivers messages that are due: never early, in order of due time, and ties in the
// order they were scheduled. An unsettled delivery is redelivered when its handle closes or
// its process exits, or after the ack timeout.
type Receiver interface {
	// Receive blocks until a message is due.
	Receive(ctx context.Context) (*Delivery, error)

	// TryReceive returns [ErrEmpty] when no message is due. It may have to query the broker, so
	// like Receive it blocks during an outage.
	TryReceive(ctx context.Context) (*Delivery, error)

	// Clock is the clock that decides what is due.
	Clock() clock.Clock
}

// Message is what a caller schedules. With neither At nor After, or with a time
// in the past, it is due now. Setting both is [ErrInvalid], as is a delay over
// [MaxDelay] or an At before the year 0.
type Message struct {
	// Key is optional. It names the message for Cancel, and replaces the
	// message that is waiting under the same key.
	Key    string
	At     time.Time
	After  time.Duration
	Body   []byte
	Header map[string]string
	// IfAbsent leaves the key's live message unchanged, if it has one, and Schedule
	// still returns nil. Of concurrent callers in any processes, one wins. It needs a Key.
	IfAbsent bool
	// IfPresent only replaces the key's live message, so it never undoes a Cancel. If there is none,
	// Schedule returns [ErrNotFound]. It needs a Key, and must be the only message of its call.
	IfPresent bool
	// Type is optional text without control characters. A [Mux] selects the handler by it.
	Type string
	// Cron makes the message recur. It needs a Key, and excludes At and After. It is five
	// fields, a descriptor such as "@daily", or "@every 90s", in UTC unless it starts with a
	// zone: "CRON_TZ=Asia/Shanghai 0 9 * * *". Each instant yields one ordinary message with the
	// key KEY@INSTANT, and missed instants yield one for the latest of them. Scheduling the same
	// Key and Cron again updates the content and keeps the due time, so every replica may do so.
	Cron string
}

// Job is a message that is due. Body and Header belong to the receiver,
// and are nil when empty; changing them does not change a later attempt.
type Job struct {
	// ID is the same on every attempt and every duplicate.
	ID     ID
	Key    string
	Type   string
	Body   []byte
	Header map[string]string
	// Due is the due time of this attempt.
	Due time.Time
	// Attempt counts from 1. Only Retry increments it.
	Attempt int
}

// Stats counts a queue's messages, and never a cancelled or replaced one. It is exact
// in memory and on SQLite. On a broker, keyed messages are counted exactly and the others are
// estimated, InFlight is this handle's, and -1 means unknown.
type Stats struct {
	Waiting  int `json:"waiting"`   // not yet due
	Ready    int `json:"ready"`     // due, and not leased
	InFlight int `json:"in_flight"` // leased, and not settled
	Dead     int `json:"dead"`      // in the dead-letter queue, leased or not
	// OldestOverdue is the earliest due time among the Ready messages, or zero if there is none.
	OldestOverdue time.Time `json:"oldest_overdue,omitzero"`
	// Consumers is the number of open handles that wait for messages with Receive.
	Consumers int `json:"consumers"`
}
