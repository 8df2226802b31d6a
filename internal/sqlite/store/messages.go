package store

import (
	"crypto/rand"
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/header"
)

// toBlob returns nil, which is stored as NULL, for an empty value.
func toBlob[T ~string | ~[]byte](value T) []byte {
	if len(value) == 0 {
		return nil
	}
	return []byte(value)
}

// chunkRowCount is the number of rows of insertStatements.chunk, which costs less for each row than an insert of one.
const chunkRowCount = 32

// insertStatements insert one row, and chunkRowCount rows.
type insertStatements struct{ row, chunk string }

func newInsertStatements(columns string) insertStatements {
	values := `(?` + strings.Repeat(`, ?`, strings.Count(columns, ",")) + `)`
	row := `INSERT OR IGNORE INTO delayq_messages (` + columns + `) VALUES ` + values
	return insertStatements{row, row + strings.Repeat(`, `+values, chunkRowCount-1)}
}

// Messages with no type have their own statements, because each parameter takes time to bind.
var (
	untypedInsert = newInsertStatements(`queue, seq, due, id, key, header, body`)
	typedInsert   = newInsertStatements(`queue, seq, due, id, key, header, body, type`)
)

func generateID() []byte {
	var id delayq.ID
	_, _ = rand.Read(id[:]) // never fails
	return id[:]
}

// ScheduleMessages adds msgs in order. Their delays count from now.
func (q *Queue) ScheduleMessages(now time.Time, msgs []delayq.Message) {
	start := 0
	for i := range msgs {
		if msgs[i].Cron != "" {
			q.insertMessages(now, msgs[start:i])
			q.registerSchedule(now, &msgs[i])
			start = i + 1
		}
	}
	q.insertMessages(now, msgs[start:])
}

func (q *Queue) insertMessages(now time.Time, msgs []delayq.Message) {
	var args []any
	for chunk := range slices.Chunk(msgs, chunkRowCount) {
		lastSeq, insert := *q.lastSeq, untypedInsert
		hasType := slices.ContainsFunc(chunk, func(m delayq.Message) bool { return m.Type != "" })
		if args = args[:0]; hasType {
			insert = typedInsert
		}
		for i := range chunk {
			m := &chunk[i]
			due := m.Due(now).UnixNano()
			args = append(args, q.id, q.ReserveSequence(), due, generateID(), toBlob(m.Key), toBlob(header.Encode(m.Header)), toBlob(m.Body))
			if hasType {
				args = append(args, toText(m.Type))
			}
			q.wakeReceiversAt(due)
		}
		if len(chunk) == chunkRowCount {
			if q.Exec(insert.chunk, args...) == chunkRowCount {
				q.addCount(false, chunkRowCount)
				continue
			}
			// A key was live, so the result depends on the order of the messages.
			q.Exec(`DELETE FROM delayq_messages WHERE seq > ?`, lastSeq)
		}
		columnCount := len(args) / len(chunk)
		for i := range chunk {
			q.insertMessage(&chunk[i], insert.row, args[i*columnCount:][:columnCount])
		}
	}
}

// insertMessage replaces the live message of m.Key, unless m.IfAbsent is set.
func (q *Queue) insertMessage(m *delayq.Message, statement string, args []any) {
	count := q.Exec(statement, args...)
	if count == 0 && !m.IfAbsent {
		q.CancelKeys(m.Key)
		count = q.Exec(statement, args...)
	}
	q.addCount(false, count)
}

// CancelKeys deletes the live message of each key, even if it is leased.
func (q *Queue) CancelKeys(keys ...string) {
	for _, key := range keys {
		q.addCount(false, -q.Exec(`DELETE FROM`+fromKeyed+whereKeyed+`AND key = ?2`, q.id, toBlob(key)))
	}
}

// RescheduleMessage reports whether the key is live. It ends the message's lease.
func (q *Queue) RescheduleMessage(key string, due int64) (found bool) {
	q.wakeReceiversAt(due)
	return q.Exec(`UPDATE`+fromKeyed+`SET seq = ?3, due = ?4, is_leased = 0, expiry_count = 0`+whereKeyed+`AND key = ?2`,
		q.id, toBlob(key), q.ReserveSequence(), due) > 0
}

// IsKeyLive reports whether key has a message that is not a dead letter.
func (q *Queue) IsKeyLive(key string) bool {
	return q.NewQuery(`SELECT count(*) FROM`+fromKeyed+whereKeyed+`AND key = ?2`, q.id, toBlob(key)).GetInteger() > 0
}

// messageColumns are those that messageRow.listColumns scans.
const messageColumns = ` seq, is_dead, is_leased, due, attempt, expiry_count, dead_lettered_at, id, key, reason, header, body, type, cron, instant `

// messageRow is one row of delayq_messages.
type messageRow struct {
	seq, due, deadLetteredAt      int64
	isDead, isLeased              bool
	attempt, expiryCount          int64
	id, key, reason, header, body []byte
	messageType, cron             sql.NullString
	instant                       sql.NullInt64
}

func (r *messageRow) listColumns() []any {
	return []any{
		&r.seq, &r.isDead, &r.isLeased, &r.due, &r.attempt, &r.expiryCount, &r.deadLetteredAt,
		&r.id, &r.key, &r.reason, &r.header, &r.body, &r.messageType, &r.cron, &r.instant,
	}
}

func getState(isDead, isLeased bool, due, now int64) delayq.State {
	switch {
	case isDead:
		return delayq.StateDead
	case isLeased && due <= now: // before its due time it is only prefetched
		return delayq.StateInFlight
	case due <= now:
		return delayq.StateReady
	}
	return delayq.StateWaiting
}

func (r *messageRow) toMessageInfo(now int64) delayq.MessageInfo {
	info := delayq.MessageInfo{
		Key: string(r.key), Body: r.body, Header: header.Encoded(r.header).ToMap(), Due: time.Unix(0, r.due), Attempt: int(r.attempt),
		State: getState(r.isDead, r.isLeased, r.due, now), Type: r.messageType.String,
	}
	if r.cron.Valid {
		info.Cron, info.Instant = r.cron.String, time.Unix(0, r.instant.Int64)
	}
	if copy(info.ID[:], r.id); r.isDead {
		info.Reason, info.DeadLetteredAt = string(r.reason), time.Unix(0, r.deadLetteredAt)
	}
	return info
}
