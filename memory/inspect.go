package memory

import (
	"context"
	"slices"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/lifecycle"
)

// snapshot is a message as it was while the lock was held. It is decoded after the lock is
// released, because a blob may be large.
type snapshot struct {
	record record // a copy
	blob   string
	due    int64
	state  delayq.State
	deadLetterInfo
}

// getLiveState returns the state at now of a record that is not a dead letter.
func getLiveState(rec record, due, now int64) delayq.State {
	switch {
	case rec.state() == stateUnindexed:
		return delayq.StateInFlight
	case due <= now:
		return delayq.StateReady
	}
	return delayq.StateWaiting
}

// takeSnapshot appends the record at r to buffer, and returns the extended buffer.
func (q *queue) takeSnapshot(buffer []byte, r recordRef, due int64, state delayq.State, info deadLetterInfo) (snapshot, []byte) {
	start := len(buffer)
	buffer = append(buffer, q.records.getRecord(r)...)
	s := snapshot{record: buffer[start:], due: due, state: state, deadLetterInfo: info}
	if s.record.hasFlag(blobFlag) {
		s.blob = q.records.readBlob(r)
	}
	return s, buffer
}

// decodeSnapshot does not require mu.
func (q *queue) decodeSnapshot(s *snapshot) delayq.MessageInfo {
	info := delayq.MessageInfo{Key: string(s.record.key()), Due: time.Unix(0, s.due), Attempt: s.record.attempt(), State: s.state}
	if q.writeID(&info.ID, s.record); s.record.hasFlag(occurrenceFlag) {
		info.ID = lifecycle.DeriveOccurrenceID(info.Key)
	}
	if info.Type = string(s.record.messageType()); s.record.hasFlag(cronFlag) {
		info.Cron, info.Instant = string(s.record.cron()), time.Unix(0, s.record.instant())
	}
	if s.blob != "" {
		info.Header, info.Body = decodeBlob(s.blob, s.record.hasFlag(headerFlag))
	} else if body := s.record.body(); len(body) > 0 {
		info.Body = slices.Clone(body)
	}
	if s.state == delayq.StateDead {
		info.Reason, info.DeadLetteredAt = s.reason, time.Unix(0, s.deadLetteredAt)
	}
	return info
}

func (h *handle) GetMessage(_ context.Context, key string) (delayq.MessageInfo, error) {
	q := h.queue
	if !h.lockIfOpen() {
		return delayq.MessageInfo{}, delayq.ErrClosed
	}
	now := q.refreshState()
	r := q.findLiveRef(key)
	if r == noRef {
		q.mu.Unlock()
		return delayq.MessageInfo{}, delayq.ErrNotFound
	}
	rec := q.records.getRecord(r)
	s, _ := q.takeSnapshot(nil, r, rec.due(), getLiveState(rec, rec.due(), now), deadLetterInfo{})
	q.mu.Unlock()
	return q.decodeSnapshot(&s), nil
}
