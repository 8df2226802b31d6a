package streamlog

import (
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

const (
	// readPrefetch bounds the messages that the client library buffers, which are mostly up to 64 KiB.
	readPrefetch = 256
	// cursorTimeout bounds the wait for the message at which a reader starts. A
	// consumer that starts past the end of a truncated stream receives nothing.
	cursorTimeout = 3 * time.Second
	// ackDelay keeps the broker's consumer_timeout from closing the channel of an idle stream.
	ackDelay = time.Second
)

// reader applies a stream to a state machine.
type reader struct {
	// Connection is the reader's, which never publishes.
	Connection *reconnect.Connection

	cfg          Config
	writer       *writer
	status       *syncStatus
	markerWrites sync.WaitGroup

	sync.Mutex
	machine StateMachine
	tracker keyindex.SyncTracker
	session *reconnect.Session
	// last follows the last message applied. Its Offset is 0 if there is none.
	last wire.Cursor
	// badCursor is a Start.Cursor whose message was not in the stream.
	badCursor wire.Cursor
}

func newReader(cfg Config, machine StateMachine, w *writer, status *syncStatus) *reader {
	r := &reader{cfg: cfg, machine: machine, writer: w, status: status}
	r.Connection = cfg.Connections.NewConnection(cfg.Role, r.startSession, status.recordFailure)
	return r
}

func (r *reader) startSession(s *reconnect.Session) error {
	start, err := r.machine.Prepare(s.Conn)
	if err != nil {
		return err
	}
	ch, err := s.OpenChannel()
	if err != nil {
		return err
	}
	r.Lock()
	r.session = s
	if r.last.Offset > 0 {
		start.Cursor = r.last
	} else if start.Cursor == r.badCursor {
		start.Cursor = wire.Cursor{}
	}
	r.Unlock()
	from := start.Fallback
	if start.Cursor.Offset > 0 {
		from = start.Cursor.Offset - 1
	}
	deliveries, err := transport.ConsumeStream(ch, r.cfg.Stream, "keys", from, readPrefetch)
	if err != nil {
		return err
	}
	// A booting broker confirms the consumer, and can then scan the stream for many seconds.
	// It answers the channel's next request after that, so cursorTimeout does not include the scan.
	if err := ch.Qos(readPrefetch, 0, false); err != nil {
		return err
	}
	r.Lock()
	// An earlier marker may have been lost with a deleted stream, or may precede the
	// end of the snapshot at which this session starts.
	r.tracker.RenewPendingMarker()
	r.appendPendingMarker()
	r.Unlock()
	s.Go(func() error { return r.readDeliveries(s, ch, deliveries, start.Cursor) })
	return nil
}

// appendPendingMarker needs the lock. A marker needs no order among the handle's
// other records, so it does not wait for the write in flight.
func (r *reader) appendPendingMarker() {
	token, pending := r.tracker.GetPendingMarker()
	if !pending || r.writer.ctx.Err() != nil {
		return
	}
	r.markerWrites.Go(func() {
		marker := r.cfg.Format.EncodeMarker(token)
		request := publisher.Request{To: r.cfg.Route, Body: append(r.cfg.Format.EncodeHeader(), marker...)}
		if r.cfg.Publisher.Send(r.writer.ctx, request) != nil && r.writer.ctx.Err() == nil {
			r.writer.appendAsync(marker, nil) // which reports the failure and retries
		}
	})
}

// readDeliveries checks the first message against cursor, if its Offset is not 0.
// Offsets are reused after a power loss or a deleted stream.
func (r *reader) readDeliveries(s *reconnect.Session, ch transport.Channel, deliveries <-chan amqp.Delivery, cursor wire.Cursor) error {
	var timeout <-chan time.Time
	if cursor.Offset > 0 {
		timeout = time.After(cursorTimeout)
	}
	var ackTimer <-chan time.Time
	var lastTag uint64
	for unackedCount := 0; ; {
		isAckDue := false
		select {
		case <-ackTimer:
			isAckDue = true
		case <-timeout:
			r.rejectCursor(cursor)
			return nil
		case <-s.Ctx.Done():
			return nil
		case d, ok := <-deliveries:
			if !ok {
				return s.WaitForCloseError(errors.New("the broker cancelled the key stream's consumer"))
			}
			after := wire.NewCursorAfter(transport.GetStreamOffset(&d), d.Body)
			if timeout != nil && !after.IsSamePosition(cursor) {
				r.rejectCursor(cursor)
				return nil
			}
			if timeout = nil; r.applyMessage(s, after, d.Body) {
				r.status.recordResult(nil)
			}
			if lastTag, unackedCount = d.DeliveryTag, unackedCount+1; unackedCount == 1 {
				ackTimer = time.After(ackDelay)
			}
		}
		if isAckDue || unackedCount >= readPrefetch/4 {
			if err := ch.Ack(lastTag, true); err != nil {
				return s.WaitForCloseError(err)
			}
			unackedCount, ackTimer = 0, nil
		}
	}
}

func (r *reader) rejectCursor(cursor wire.Cursor) {
	r.Lock()
	defer r.Unlock()
	r.badCursor = cursor
	r.RestartReplay("the key stream has changed")
}

// applyMessage reports whether callers that wait for a sync must be woken.
func (r *reader) applyMessage(s *reconnect.Session, after wire.Cursor, body []byte) bool {
	r.Lock()
	defer r.Unlock()
	if r.session != s || after.Offset <= r.last.Offset { // a session resumes with the last message applied
		return false
	}
	r.last = after
	markers, notify, err := r.machine.Apply(after.Offset-1, body)
	if err != nil {
		r.cfg.Log.Warn("delayq: skipped a message in the key stream", "error", err)
	}
	for _, marker := range markers {
		if r.tracker.RecordMarker(marker) {
			r.machine.RecordSync()
			notify = true
		}
	}
	return notify
}

// RestartReplay resets the state machine, for a new connection to build again. It needs the lock.
func (r *reader) RestartReplay(reason string) {
	r.machine.Reset()
	r.tracker.Reset()
	r.last = wire.Cursor{}
	if r.session != nil {
		r.session.Fail(fmt.Errorf("%w: %s", reconnect.ErrRestart, reason))
		r.session = nil
	}
}
