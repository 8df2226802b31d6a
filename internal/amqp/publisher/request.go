package publisher

import (
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// Request is one message to publish. It is sent again on every new connection
// until it is confirmed or its caller's context ends.
type Request struct {
	Body []byte
	// Undecodable replaces Body for a message that delayq did not write.
	Undecodable *amqp.Publishing
	// To is a fixed destination. If it is nil, the message is delayed to reach the
	// ready queue by Until. That route is chosen when the message is written, so an
	// outage is not added to the delay.
	To    *topology.Route
	Until int64
	// RedeclareBefore, if not 0, has the route declared again unless it was declared after that time.
	// It also rules out native delay.
	RedeclareBefore int64
	// Optional means that the broker may discard the message if its queue does not exist.
	Optional bool

	// pinnedRoute is the route being declared, which is valid until pinnedUntil.
	pinnedRoute *topology.Route
	pinnedUntil int64
	batch       *batch
	nackCount   int
	// written and confirmed are guarded by batch.mu.
	written, confirmed bool
}

// NewRequest returns the request that stores m at the route.
func NewRequest(m *wire.Message, to *topology.Route) Request {
	if m.Undecodable != nil {
		return Request{To: to, Undecodable: m.Undecodable}
	}
	return Request{To: to, Body: m.Encode()}
}

// NewCopyRequest returns the request that stores d's message at the route. The copy
// has no redelivery count, so crashCount is added to its stored count.
func NewCopyRequest(d *amqp.Delivery, to *topology.Route, crashCount int) Request {
	m := wire.DecodeDelivery(d, 0)
	m.LeaseExpiryCount += crashCount
	return NewRequest(&m, to)
}

// IsConfirmed reports, once Send has returned, whether the broker confirmed r.
func (r *Request) IsConfirmed() bool { return r.confirmed }

func (r *Request) buildPublishing(route *topology.Route) amqp.Publishing {
	if r.Undecodable != nil {
		return *r.Undecodable
	}
	return amqp.Publishing{DeliveryMode: amqp.Persistent, ContentType: wire.ContentType, Headers: route.Headers, Body: r.Body}
}

// ErrNacked is the cause of a publish that the broker rejects repeatedly.
var ErrNacked error = &topology.RemediationError{
	Cause: errors.New("the broker rejects the publish (basic.nack), as it does when a queue is full"),
	Fix:   "raise or remove the max-length or max-length-bytes policy on the broker queues",
}

// batch is the requests of one Send. It ends when each is confirmed or refused, or one fails.
type batch struct {
	mu sync.Mutex
	// pendingCount is 0 once the batch has ended.
	pendingCount int
	// err is why the outcome is unknown, and refusal why some requests were never written.
	err, refusal error
	// nacked and written mean that this has happened to any of the requests.
	nacked, written bool
	done            chan struct{}
}

func newBatch(count int) *batch { return &batch{pendingCount: count, done: make(chan struct{})} }

// update runs change and returns true, unless the batch has ended.
func (b *batch) update(change func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pendingCount == 0 {
		return false
	}
	if change(); b.pendingCount == 0 {
		close(b.done)
	}
	return true
}

func (b *batch) hasEnded() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

func (b *batch) fail(err error) {
	b.update(func() {
		if b.nacked && errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("%w: %w", err, ErrNacked)
		}
		b.pendingCount, b.err = 0, err
	})
}

// refuseAll ends the batch, with a certain refusal if none of it has been written.
func (b *batch) refuseAll(err error) {
	b.update(func() {
		if b.pendingCount, b.refusal = 0, err; b.written {
			b.err = err
		}
	})
}

// beginWrite reports whether the batch still needs r.
func (r *Request) beginWrite() bool {
	return r.batch.update(func() { r.written, r.batch.written = true, true })
}

func (r *Request) confirm() {
	r.batch.update(func() { r.confirmed, r.batch.pendingCount = true, r.batch.pendingCount-1 })
}

// refuse ends r. The batch's other requests continue if r was never written.
func (r *Request) refuse(err error) {
	b := r.batch
	b.update(func() {
		if r.written {
			b.pendingCount, b.err = 0, err
		} else {
			b.pendingCount, b.refusal = b.pendingCount-1, err
		}
	})
}

// NewBatchError lists the failed ones of count messages or keys, in a
// *delayq.RefusedError if refused is set and otherwise in a *delayq.UnconfirmedError.
func NewBatchError(refused bool, cause error, count int, hasFailed func(index int) bool) error {
	var indexes []int
	for i := range count {
		if hasFailed(i) {
			indexes = append(indexes, i)
		}
	}
	if refused {
		return &delayq.RefusedError{Indexes: indexes, Cause: UnwrapBatchError(cause)}
	}
	return &delayq.UnconfirmedError{Indexes: indexes, Cause: UnwrapBatchError(cause)}
}

// UnwrapBatchError returns the cause of a result of NewBatchError, or any other error unchanged.
func UnwrapBatchError(err error) error {
	if e, ok := errors.AsType[*delayq.UnconfirmedError](err); ok {
		return e.Cause
	}
	if e, ok := errors.AsType[*delayq.RefusedError](err); ok {
		return e.Cause
	}
	return err
}
