package consumer

import (
	"github.com/delayq/delayq/internal/amqp/flowcontrol"
	"github.com/delayq/delayq/internal/amqp/quarantine"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/duequeue"
)

// messageOverhead is roughly the memory of a buffered message beyond its bytes.
const messageOverhead = 512

// bufferedMessage is a message that the broker has delivered and that is not acknowledged.
type bufferedMessage struct {
	wire.Message
	// deliverAt is when it may be leased: Due, or MinTime for a dead letter.
	deliverAt int64
	arrived   int64
	size      int64

	tag uint64
	// consumer is nil after a basic.get.
	consumer *amqpConsumer
	history  quarantine.History
	// syncCount is the key resolver's at arrival. Only a later sync is sure to include the message's Intent.
	syncCount uint64
	// requeueIsCounted means that the broker counts a requeue as a redelivery, as it does before 4.3.
	requeueIsCounted bool
	// modified means that the broker's copy is out of date.
	modified bool
	// contentDropped marks the lease record of a dead letter, which can only be requeued.
	contentDropped bool
}

func (m *bufferedMessage) isBefore(other *bufferedMessage) bool {
	return m.deliverAt < other.deliverAt || (m.deliverAt == other.deliverAt && m.Seq < other.Seq)
}

func (m *bufferedMessage) isDuplicateOf(other *bufferedMessage) bool {
	return m.Seq == other.Seq && m.ID == other.ID && m.Token == other.Token && m.Undecodable == nil
}

// prefetchBuffer holds the messages that wait to be leased. Keyed ones are
// separate, so that the others can skip them while the key stream is unavailable.
type prefetchBuffer struct {
	unkeyed, keyed dueQueue
}

func (b *prefetchBuffer) selectQueue(m *bufferedMessage) *dueQueue {
	if m.Key != "" && m.deliverAt != duequeue.MinTime {
		return &b.keyed
	}
	return &b.unkeyed
}

func (b *prefetchBuffer) push(m *bufferedMessage) { b.selectQueue(m).push(m) }

func (b *prefetchBuffer) getNextDue() int64 {
	return min(b.unkeyed.getHead().Due, b.keyed.getHead().Due)
}

// peek returns the first message, or nil.
func (b *prefetchBuffer) peek() *bufferedMessage {
	m := b.unkeyed.peek()
	if keyed := b.keyed.peek(); m == nil || (keyed != nil && keyed.isBefore(m)) {
		return keyed
	}
	return m
}

// popUntil removes, in order, the messages that are due by until.
func (b *prefetchBuffer) popUntil(until int64) (messages []*bufferedMessage) {
	for {
		m := b.peek()
		if m == nil || m.deliverAt > until {
			return messages
		}
		messages = append(messages, b.selectQueue(m).pop())
	}
}

// visitMessages calls visit for each message, in no set order.
func (b *prefetchBuffer) visitMessages(visit func(*bufferedMessage)) {
	for _, q := range []*dueQueue{&b.unkeyed, &b.keyed} {
		for e := range q.entries.All {
			visit(e.Value)
		}
	}
}

func (b *prefetchBuffer) countMessages(now int64) (waitingCount, dueCount int) {
	b.visitMessages(func(m *bufferedMessage) {
		if m.deliverAt > now {
			waitingCount++
		} else {
			dueCount++
		}
	})
	return waitingCount, dueCount
}

// dueQueue orders messages by deliverAt, and adds up their size.
type dueQueue struct {
	entries duequeue.Queue[*bufferedMessage]
	bytes   int64
}

func (q *dueQueue) push(m *bufferedMessage) {
	q.entries.Push(duequeue.Entry[*bufferedMessage]{At: m.deliverAt, Seq: m.Seq, Value: m})
	q.bytes += m.size
}

// peek returns nil if the queue is empty.
func (q *dueQueue) peek() *bufferedMessage {
	e, _ := q.entries.Peek()
	return e.Value
}

func (q *dueQueue) pop() *bufferedMessage {
	e, _ := q.entries.Pop()
	q.bytes -= e.Value.size
	return e.Value
}

func (q *dueQueue) getHead() flowcontrol.Head {
	if m := q.peek(); m != nil {
		return flowcontrol.Head{Due: m.deliverAt, Arrived: m.arrived}
	}
	return flowcontrol.Head{Due: duequeue.Never}
}
