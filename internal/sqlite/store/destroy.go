package store

import "slices"

// Usage is what depends on a queue.
type Usage struct {
	// MessageCount includes dead letters and leased messages.
	MessageCount int
	// ReceiverCount is the number of open handles that have received.
	ReceiverCount int
	LeaseCount    int
}

// ReadUsage also counts the sessions that have timed out but are not revoked.
func (q *Queue) ReadUsage() (u Usage) {
	q.NewQuery(`SELECT live_count + dead_count, (SELECT count(*) FROM delayq_sessions WHERE queue = ?1), (SELECT count(*) FROM`+fromLeased+whereLeased+`)
		FROM delayq_queues WHERE id = ?1`, q.id).ScanRow(&u.MessageCount, &u.ReceiverCount, &u.LeaseCount)
	u.MessageCount += q.liveDelta + q.deadDelta
	return u
}

// DestroyQueue deletes up to maxCount of q's messages. If there were fewer, it also deletes the queue.
func (t *Transaction) DestroyQueue(q *Queue, maxCount int) (deletedCount int) {
	for _, rows := range []string{fromPending + wherePending, fromLeased + whereLeased, fromDeadLetters + whereDeadLetter} {
		deletedCount += q.deleteMessages(`seq IN (SELECT seq FROM`+rows+`LIMIT ?2)`, q.id, maxCount-deletedCount)
	}
	if deletedCount < maxCount {
		t.Exec(`DELETE FROM delayq_sessions WHERE queue = ?`, q.id)
		t.Exec(`DELETE FROM delayq_imports WHERE queue = ?`, q.id)
		t.Exec(`DELETE FROM delayq_queues WHERE id = ?`, q.id)
		// A later operation of this transaction must fail with ErrNoQueue.
		t.queues = slices.DeleteFunc(t.queues, func(other *Queue) bool { return other == q })
	}
	return deletedCount
}
