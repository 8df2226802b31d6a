package consumer

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/delayq/delayq/internal/amqp/flowcontrol"
	"github.com/delayq/delayq/internal/amqp/quarantine"
	"github.com/delayq/delayq/internal/duequeue"
	"github.com/delayq/delayq/internal/lease"
)

// sharedState is the data that outlives a connection. Its mutex also guards each sessionState.
type sharedState struct {
	Config

	mu                                sync.Mutex
	closed                            bool
	receiveWaiters, tryReceiveWaiters duequeue.DeadlineCond
	settled                           settledCache
	cleanRequeues                     quarantine.CleanRequeueCounts
	lastRequeue                       time.Time
	settledCount                      uint64
}

func (s *sharedState) now() int64 { return s.Clock.Now().UnixNano() }

// notifyWaiters makes blocked callers check again. A Receive that succeeds calls it for the next one.
func (s *sharedState) notifyWaiters() {
	s.receiveWaiters.Wake()
	s.tryReceiveWaiters.WakeAll()
}

func (s *sharedState) wakeAllWaiters() {
	s.receiveWaiters.WakeAll()
	s.tryReceiveWaiters.WakeAll()
}

// sessionState is the data of one connection. It is dropped with the connection,
// so a delivery tag can never be used on another channel.
type sessionState struct {
	*sharedState

	buffer     prefetchBuffer
	leases     lease.List[leaseState]
	flow       flowcontrol.Controller
	quarantine quarantine.Tracker
	// mainConsumer is on the ready queue or the dead-letter queue. Either may be nil.
	mainConsumer, quarantineConsumer *amqpConsumer
	// unackedCount is the number of messages that have arrived and are not settled.
	unackedCount int
	// republishCount and republishBytes measure the messages whose copies are not yet confirmed.
	republishCount int
	republishBytes int64
	snapshot       flowcontrol.Snapshot

	controlLoop duequeue.DeadlineCond
	// controlLoopDeadline is when the control loop wakes by itself, or MinTime while it runs.
	controlLoopDeadline int64
	// hasDemand passes to the control loop that a caller is about to block in Receive.
	hasDemand bool
}

// takeSnapshot returns the input of flow control. It is valid until the mutex is released.
func (s *sessionState) takeSnapshot() *flowcontrol.Snapshot {
	s.snapshot = flowcontrol.Snapshot{
		Unkeyed: s.buffer.unkeyed.getHead(), Keyed: s.buffer.keyed.getHead(),
		Bytes: s.countBytes(), RepublishCount: s.republishCount, UnackedCount: s.unackedCount,
		NextLeaseExpiry: s.leases.NextDeadline(),
		Main:            s.mainConsumer.getWindow(), Quarantine: s.quarantineConsumer.getWindow(),
		NextQuarantineFetch: s.getNextQuarantineFetch(), ExclusiveUntil: s.quarantine.ExclusiveUntil,
	}
	return &s.snapshot
}

func (s *sessionState) countBytes() int64 {
	return s.buffer.unkeyed.bytes + s.buffer.keyed.bytes + s.republishBytes
}

func (s *sessionState) getNextQuarantineFetch() int64 {
	if s.DeadLettered {
		return duequeue.Never
	}
	return s.quarantine.NextFetchTime
}

// wakeControlLoop follows every change of state. It wakes the control loop only if
// that has work before its deadline. hasDemand means that the caller will block in Receive.
func (s *sessionState) wakeControlLoop(now int64, hasDemand bool) {
	if s.controlLoopDeadline == duequeue.MinTime {
		return // it plans again before it waits
	}
	hasDemand = hasDemand || s.receiveWaiters.WaiterCount() > 0
	if step := s.flow.Plan(s.takeSnapshot(), now, hasDemand); step.Kind != flowcontrol.StepWait || step.Until < s.controlLoopDeadline {
		s.controlLoopDeadline, s.hasDemand = duequeue.MinTime, hasDemand
		s.controlLoop.Wake()
	}
}

// collectUnacked empties the buffer and ends every lease. It returns the messages that no settlement owns.
func (s *sessionState) collectUnacked() []*bufferedMessage {
	messages := s.buffer.popUntil(duequeue.Never)
	for l := range s.leases.PopAll {
		if !l.Value.settling {
			messages = append(messages, l.Value.message)
		}
	}
	return messages
}

// settledCache holds fingerprints of attempts that this handle has settled, to
// drop most duplicates after a fault. Each overwrites the previous one in its slot.
type settledCache struct {
	slots *[1 << 16]uint64
}

func getFingerprint(m *bufferedMessage) uint64 {
	return binary.LittleEndian.Uint64(m.ID[:]) ^ binary.LittleEndian.Uint64(m.Token[:]) ^ m.Seq
}

func (c *settledCache) add(m *bufferedMessage) {
	if c.slots == nil {
		c.slots = new([1 << 16]uint64)
	}
	fingerprint := getFingerprint(m)
	c.slots[uint16(fingerprint)] = fingerprint
}

func (c *settledCache) contains(m *bufferedMessage) bool {
	fingerprint := getFingerprint(m)
	return c.slots != nil && fingerprint != 0 && c.slots[uint16(fingerprint)] == fingerprint
}
