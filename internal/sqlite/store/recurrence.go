package store

import (
	"database/sql"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/header"
	"github.com/delayq/delayq/internal/lifecycle"
)

// maxAdvanceCount is about the most schedules that one AcquireLeases advances, which bounds its time with the write lock.
const maxAdvanceCount = 1024

// registerSchedule stores m, which has a Cron.
func (q *Queue) registerSchedule(now time.Time, m *delayq.Message) {
	var live lifecycle.Recurrence
	var id []byte
	isLive := q.NewQuery(`SELECT ifnull(cron, ''), ifnull(instant, 0), due, id FROM`+fromKeyed+whereKeyed+`AND key = ?2`, q.id, toBlob(m.Key)).
		ScanRow(&live.Cron, &live.Instant, &live.Due, &id)
	if isLive && m.IfAbsent {
		return
	} else if isLive {
		q.CancelKeys(m.Key)
	}
	state, isSameSchedule := lifecycle.DecideRegistration(m, live, now)
	if !isSameSchedule {
		id = generateID()
	}
	q.addCount(false, q.Exec(`INSERT INTO delayq_messages (queue, seq, due, id, key, header, body, type, cron, instant) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		q.id, q.ReserveSequence(), state.Due, id, toBlob(m.Key), toBlob(header.Encode(m.Header)), toBlob(m.Body), toText(m.Type), state.Cron, state.Instant))
	q.wakeReceiversAt(state.Due)
}

// advanceSchedule applies lifecycle.DecideAdvance to row, and returns its Err. It wakes no
// receiver, because none waits beyond the row's due time.
func (q *Queue) advanceSchedule(row *messageRow, now int64) error {
	advance := lifecycle.DecideAdvance(string(row.key), lifecycle.Recurrence{Cron: row.cron.String, Instant: row.instant.Int64, Due: row.due}, now)
	q.Exec(`UPDATE OR FAIL delayq_messages SET seq = ?, due = ?, instant = ? WHERE seq = ?`, q.ReserveSequence(), advance.Next.Due, advance.Next.Instant, row.seq)
	if advance.Err == nil {
		id := lifecycle.DeriveOccurrenceID(advance.OccurrenceKey)
		q.addCount(false, q.Exec(typedInsert.row, q.id, row.seq, advance.OccurrenceDue, id[:], toBlob(advance.OccurrenceKey), row.header, row.body, row.messageType))
	}
	return advance.Err
}

// toText stores an empty value as NULL.
func toText(value string) sql.NullString { return sql.NullString{String: value, Valid: value != ""} }
