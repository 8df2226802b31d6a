package memory_test

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/delayq/delayq"
)

// model is a reference implementation of the queue, with slices that it sorts and searches
// on demand.
type model struct {
	now          time.Time
	lastSequence int
	queued       []*message
	dead         []*message
	activeLeases []*modelLease
}

type message struct {
	delayq.Job
	sequence       int
	expiryCount    int
	reason         string
	deadLetteredAt time.Time
	deadLettered   bool
	superseded     bool
}

// modelLease pairs a lease in the model with the queue's Delivery.
type modelLease struct {
	*message
	handle   int
	deadline time.Time
	closed   bool
	settled  bool
	delivery *delayq.Delivery
}

func (m *model) appendMessage(msg *message) {
	m.lastSequence++
	msg.sequence = m.lastSequence
	m.requeueMessage(msg)
}

func (m *model) requeueMessage(msg *message) {
	switch {
	case msg.superseded:
	case msg.deadLettered:
		m.dead = append(m.dead, msg)
	default:
		m.queued = append(m.queued, msg)
	}
}

func (m *model) findLiveMessage(key string) *message {
	all := slices.Clone(m.queued)
	for _, l := range m.activeLeases {
		all = append(all, l.message)
	}
	for _, msg := range all {
		if key != "" && msg.Key == key && !msg.deadLettered && !msg.superseded {
			return msg
		}
	}
	return nil
}

func (m *model) cancelKey(key string) {
	if msg := m.findLiveMessage(key); msg != nil {
		msg.superseded = true
		m.queued = slices.DeleteFunc(m.queued, func(o *message) bool { return o == msg })
	}
}

func (m *model) scheduleMessage(msg delayq.Message) {
	if msg.IfAbsent && m.findLiveMessage(msg.Key) != nil {
		return
	}
	m.cancelKey(msg.Key)
	m.appendMessage(&message{Job: delayq.Job{Key: msg.Key, Body: msg.Body, Header: msg.Header, Due: msg.Due(m.now), Attempt: 1}})
}

func (m *model) rescheduleMessage(key string, at time.Time) error {
	msg := m.findLiveMessage(key)
	if msg == nil {
		return delayq.ErrNotFound
	}
	m.cancelKey(key)
	moved := &message{Job: msg.Job}
	moved.Due = (&delayq.Message{At: at}).Due(m.now)
	m.appendMessage(moved)
	return nil
}

func (m *model) getState(msg *message) delayq.State {
	switch {
	case msg.deadLettered:
		return delayq.StateDead
	case !slices.Contains(m.queued, msg):
		return delayq.StateInFlight
	case msg.Due.After(m.now):
		return delayq.StateWaiting
	}
	return delayq.StateReady
}

func compareMessages(a, b *message) int {
	if a.deadLettered {
		return a.sequence - b.sequence
	}
	return cmp.Or(a.Due.Compare(b.Due), a.sequence-b.sequence)
}

// listMessages returns the messages that f selects, in order. If after is not nil, it
// returns only those that follow it.
func (m *model) listMessages(f delayq.Filter, after *message) []*message {
	all := slices.Clone(m.dead)
	if f.State != delayq.StateDead {
		all = slices.Clone(m.queued)
		for _, l := range m.activeLeases {
			if !l.deadLettered && !l.superseded {
				all = append(all, l.message)
			}
		}
	}
	slices.SortFunc(all, compareMessages)
	return slices.DeleteFunc(all, func(msg *message) bool {
		return after != nil && compareMessages(msg, after) <= 0 ||
			!strings.HasPrefix(msg.Key, f.KeyPrefix) ||
			msg.Key == "" && !f.IncludeUnkeyed && !msg.deadLettered ||
			!f.DueFrom.IsZero() && msg.Due.Before(f.DueFrom) ||
			!f.DueBefore.IsZero() && !msg.Due.Before(f.DueBefore) ||
			f.State != 0 && f.State != m.getState(msg)
	})
}

func (m *model) receiveMessage(handle int, timeout time.Duration, dead bool) *modelLease {
	slices.SortFunc(m.queued, compareMessages)
	slices.SortFunc(m.dead, compareMessages)
	source := &m.queued
	if dead {
		source = &m.dead
	}
	if len(*source) == 0 || (*source)[0].Due.After(m.now) {
		return nil
	}
	l := &modelLease{message: (*source)[0], handle: handle, deadline: m.now.Add(timeout)}
	*source, m.activeLeases = (*source)[1:], append(m.activeLeases, l)
	return l
}

func (m *model) endLease(l *modelLease) bool {
	i := slices.Index(m.activeLeases, l)
	if i >= 0 {
		m.activeLeases = slices.Delete(m.activeLeases, i, i+1)
	}
	return i >= 0
}

func (m *model) settleLease(l *modelLease, o delayq.Outcome) error {
	switch {
	case l.settled:
		return delayq.ErrSettled
	case l.closed:
		return delayq.ErrClosed
	case !m.endLease(l):
		return delayq.ErrStale
	case l.superseded && o.Verb != delayq.VerbAck:
		return delayq.ErrSuperseded
	}
	switch o.Verb {
	case delayq.VerbRelease:
		m.requeueMessage(l.message)
	case delayq.VerbDeadLetter:
		l.deadLettered, l.reason, l.deadLetteredAt = true, o.Reason, m.now
		m.appendMessage(l.message)
	case delayq.VerbRetry:
		if l.deadLettered {
			if m.findLiveMessage(l.Key) != nil {
				m.requeueMessage(l.message)
				return delayq.ErrStale
			}
			l.Attempt = 0
		}
		l.Attempt, l.Due = l.Attempt+1, m.now.Add(o.After)
		l.deadLettered, l.reason, l.deadLetteredAt, l.expiryCount = false, "", time.Time{}, 0
		m.appendMessage(l.message)
	}
	l.settled = true
	return nil
}

func (m *model) advanceClock(to time.Time) {
	m.now = to
	slices.SortStableFunc(m.activeLeases, func(a, b *modelLease) int { return cmp.Or(a.deadline.Compare(b.deadline), a.handle-b.handle) })
	for len(m.activeLeases) > 0 && !m.activeLeases[0].deadline.After(to) {
		l := m.activeLeases[0]
		m.endLease(l)
		if l.expiryCount++; l.expiryCount == delayq.MaxAbandons && !l.deadLettered {
			l.deadLettered, l.reason, l.deadLetteredAt = true, delayq.ReasonAbandoned, l.deadline
			m.appendMessage(l.message)
		} else {
			m.requeueMessage(l.message)
		}
	}
}

func (m *model) closeHandle(handle int, leases []*modelLease) {
	for _, l := range leases {
		if l.handle == handle {
			l.closed = true
			if m.endLease(l) {
				m.requeueMessage(l.message)
			}
		}
	}
}

func (m *model) getStats() delayq.Stats {
	s := delayq.Stats{Dead: len(m.dead)}
	for _, msg := range m.queued {
		if msg.Due.After(m.now) {
			s.Waiting++
		} else if s.Ready++; s.Ready == 1 || msg.Due.Before(s.OldestOverdue) {
			s.OldestOverdue = msg.Due
		}
	}
	for _, l := range m.activeLeases {
		if l.deadLettered {
			s.Dead++
		} else if !l.superseded {
			s.InFlight++
		}
	}
	return s
}
