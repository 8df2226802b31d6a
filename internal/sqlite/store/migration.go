package store

import (
	"database/sql"
	"encoding/binary"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/header"
)

// RowID identifies one version of a message. The sequence number alone can repeat in a copy of the file.
type RowID struct {
	Seq int64
	ID  delayq.ID
}

// ImportRecord is what a queue has last imported from one source queue. It is committed with those messages.
type ImportRecord struct {
	// Revision rises with each change of the record.
	Revision int64
	// Rows are in the source, which may still have them.
	Rows []RowID
}

// ReadImportRecord returns the zero record if the queue has imported nothing from source.
func (q *Queue) ReadImportRecord(source QueueID) (record ImportRecord) {
	var encoded []byte
	q.NewQuery(`SELECT revision, row_ids FROM delayq_imports WHERE queue = ? AND source_uid = ?`, q.id, source.UID).ScanRow(&record.Revision, &encoded)
	record.Rows = make([]RowID, len(encoded)/binary.Size(RowID{}))
	_, err := binary.Decode(encoded, binary.BigEndian, record.Rows)
	q.Fail(err)
	return record
}

// WriteImportRecord replaces the record of source.
func (q *Queue) WriteImportRecord(source QueueID, record ImportRecord) {
	encoded, err := binary.Append(nil, binary.BigEndian, record.Rows)
	q.Fail(err)
	q.Exec(`INSERT OR REPLACE INTO delayq_imports VALUES (?, ?, ?, ?)`, q.id, source.UID, record.Revision, toBlob(encoded))
}

// ImportMessage adds m with all its fields, and reports false instead if m is live and so is its key.
func (q *Queue) ImportMessage(m *delayq.MessageInfo, now int64) (isStored bool) {
	due, isDead := m.Due.UnixNano(), m.State == delayq.StateDead
	wakeTime, deadLetteredAt := due, int64(0)
	if isDead {
		wakeTime, deadLetteredAt = now, m.DeadLetteredAt.UnixNano()
	}
	instant := sql.NullInt64{Int64: m.Instant.UnixNano(), Valid: m.Cron != ""}
	count := q.Exec(`INSERT OR IGNORE INTO delayq_messages (queue, seq, is_dead, due, attempt, dead_lettered_at, id, key, reason, header, body, type, cron, instant)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`, q.id, q.ReserveSequence(), isDead, due, m.Attempt, deadLetteredAt,
		m.ID[:], toBlob(m.Key), toBlob(m.Reason), toBlob(header.Encode(m.Header)), toBlob(m.Body), toText(m.Type), toText(m.Cron), instant)
	q.addCount(isDead, count)
	q.wakeReceiversAt(wakeTime)
	return count > 0
}

// DeleteRows deletes those of rows that the queue still has, and returns their number.
func (q *Queue) DeleteRows(rows []RowID) (deletedCount int) {
	for _, row := range rows {
		deletedCount += q.deleteMessages(`seq = ?2 AND +queue = ?1 AND id = ?3`, q.id, row.Seq, row.ID[:])
	}
	return deletedCount
}

func (q *Queue) deleteMessages(condition string, args ...any) (deletedCount int) {
	var isDead bool
	q.NewQuery(`DELETE FROM delayq_messages WHERE `+condition+` RETURNING is_dead`, args...).ScanRows(func() bool {
		q.addCount(isDead, -1)
		deletedCount++
		return true
	}, &isDead)
	return deletedCount
}
