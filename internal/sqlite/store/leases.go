package store

import (
	"cmp"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/lifecycle"
)

const (
	// PrefetchWindow is the longest time before its due time at which a message is leased.
	PrefetchWindow = int64(250 * time.Millisecond)
	// maxPrefetchBytes is the largest body and header of such a message. It bounds a receiver's memory.
	maxPrefetchBytes = 32 << 10
)

// Lease identifies one delivery of a message. A cancellation deletes the row, and every other
// change that supersedes the delivery gives the row a new sequence number.
type Lease struct {
	seq, session, deadline int64
	key                    string
	state                  lifecycle.State
}

// LeasedMessage is a message and its new lease.
type LeasedMessage struct {
	delayq.MessageInfo
	Lease Lease
}

// CompareDeliveryOrder orders live messages.
func CompareDeliveryOrder(a, b LeasedMessage) int {
	return cmp.Or(cmp.Compare(a.Lease.state.Due, b.Lease.state.Due), cmp.Compare(a.Lease.seq, b.Lease.seq))
}

// LeaseRequest selects the messages that AcquireLeases leases.
type LeaseRequest struct {
	DeadLettered             bool
	MaxCount                 int
	Session, Now, AckTimeout int64
	// A message that becomes due within PrefetchWindow is leased too, if fewer than PrefetchCount
	// precede it. Its AckTimeout counts from its due time.
	PrefetchCount int
	// OnAdvanceError is called with the error of each schedule that cannot be advanced.
	OnAdvanceError func(error)
}

// LeaseResult is what AcquireLeases has leased, in delivery order.
type LeaseResult struct {
	Due, Prefetched []LeasedMessage
	// NextTime is the earliest time at which there can be another message, unless the queue changes.
	NextTime int64
	// IsPrefetchBlocked means that NextTime is within PrefetchWindow, and is that of a schedule, a large message or a lease's expiry.
	IsPrefetchBlocked bool
}

// AcquireLeases leases the next messages, in order, and advances the schedules that precede them.
func (q *Queue) AcquireLeases(r LeaseRequest) LeaseResult {
	leased, dueCount, isComplete := q.selectLeases(r)
	if !isComplete {
		return LeaseResult{NextTime: r.Now}
	}
	if len(leased) > 0 {
		q.storeLeases(r, leased[0].Lease, leased[len(leased)-1].Lease)
	}
	result := LeaseResult{Due: leased[:dueCount], Prefetched: leased[dueCount:], NextTime: q.nextExpiry}
	if dueCount == r.MaxCount {
		result.NextTime = r.Now
	} else if !r.DeadLettered {
		result.NextTime = min(q.nextExpiry, q.GetNextDue())
		result.IsPrefetchBlocked = len(leased) < r.PrefetchCount && result.NextTime <= r.Now+PrefetchWindow
	}
	return result
}

// selectLeases returns the messages to lease, of which the first dueCount are due. isComplete is false
// if it has advanced maxAdvanceCount schedules, and more precede those messages.
func (q *Queue) selectLeases(r LeaseRequest) (leased []LeasedMessage, dueCount int, isComplete bool) {
	// SQLite compiles a statement again on each run if its LIMIT is a bare parameter.
	query := q.NewQuery(`SELECT`+messageColumns+`FROM`+fromPending+wherePending+`AND due <= ?2 ORDER BY due, seq LIMIT ?3 + 0`,
		q.id, r.Now+PrefetchWindow, max(r.MaxCount, r.PrefetchCount))
	if r.DeadLettered {
		query = q.NewQuery(`SELECT`+messageColumns+`FROM`+fromDeadLetters+whereDeadLetter+`ORDER BY seq LIMIT ?2 + 0`, q.id, r.MaxCount)
	}
	var row messageRow
	for advanceCount := 0; ; leased, dueCount = leased[:0], 0 {
		var schedules []messageRow
		query.ScanRows(func() bool {
			isSchedule, startTime := row.cron.Valid && !row.isDead, r.Now
			switch {
			case row.due > r.Now && !row.isDead:
				if isSchedule || len(leased) >= r.PrefetchCount || len(row.body)+len(row.header) > maxPrefetchBytes {
					return false
				}
				startTime = row.due
			case dueCount == r.MaxCount:
				return false
			case isSchedule:
				schedules = append(schedules, row)
				return true
			default:
				dueCount++
			}
			info := row.toMessageInfo(r.Now)
			state := lifecycle.State{Due: row.due, Attempt: info.Attempt, ExpiryCount: int(row.expiryCount), DeadLettered: row.isDead}
			leased = append(leased, LeasedMessage{info, Lease{row.seq, r.Session, startTime + r.AckTimeout, info.Key, state}})
			return true
		}, row.listColumns()...)
		if len(schedules) == 0 || advanceCount >= maxAdvanceCount {
			return leased, dueCount, len(schedules) == 0
		}
		for i := range schedules {
			if err := q.advanceSchedule(&schedules[i], r.Now); err != nil {
				r.OnAdvanceError(err)
			}
		}
		advanceCount += len(schedules)
	}
}

// storeLeases updates the rows from first to last, which are the first in delivery order.
func (q *Queue) storeLeases(r LeaseRequest, first, last Lease) {
	const setLease = `SET is_leased = 1, lease_session = ?2, lease_deadline = `
	// OR FAIL saves the statement's own undo log, which is needless because an error rolls back the transaction.
	const updatePending = `UPDATE OR FAIL` + fromPending + setLease + `max(due, ?3) + ?4` + wherePending
	if r.DeadLettered {
		q.Exec(`UPDATE`+fromDeadLetters+setLease+`?3`+whereDeadLetter+`AND seq <= ?4`, q.id, r.Session, last.deadline, last.seq)
	} else {
		// A row value would not use the sequence number to seek among equal due times.
		if first.state.Due < last.state.Due {
			q.Exec(updatePending+`AND due < ?5`, q.id, r.Session, r.Now, r.AckTimeout, last.state.Due)
		}
		q.Exec(updatePending+`AND due = ?5 AND seq <= ?6`, q.id, r.Session, r.Now, r.AckTimeout, last.state.Due, last.seq)
	}
	q.recordDeadline(first.deadline)
}

// GetNextDue returns the earliest due time of the live messages that are not leased, or Never.
func (q *Queue) GetNextDue() int64 {
	due := int64(Never)
	q.NewQuery(`SELECT due FROM`+fromPending+wherePending+`ORDER BY due LIMIT 1`, q.id).ScanRow(&due)
	return due
}

func (q *Queue) recordDeadline(deadline int64) {
	q.nextExpiry = min(q.nextExpiry, deadline)
	q.wakeReceiversAt(deadline)
}

// SettleLease applies o, and returns the caller's result. After any result the lease has ended.
func (q *Queue) SettleLease(l *Lease, o delayq.Outcome, now int64) error {
	state := l.state
	state.LeaseEnded = now >= l.deadline
	d := lifecycle.DecideSettlement(state, o, now)
	if d.Action == lifecycle.ActionRedrive {
		d = lifecycle.DecideRedrive(d, q.IsKeyLive(l.key))
	}
	if d.Action == lifecycle.ActionNone || q.applyDecision(l, d, now) {
		return d.Err
	}
	return lifecycle.DecideSettlement(q.getLostLeaseState(l), o, now).Err
}

// getLostLeaseState returns the state of a lease that its row no longer has. Either the lease
// was revoked, or the message was superseded.
func (s *Statements) getLostLeaseState(l *Lease) lifecycle.State {
	state := l.state
	state.Superseded = true
	state.LeaseEnded = s.NewQuery(`SELECT EXISTS (SELECT 1 FROM delayq_messages WHERE seq = ?) OR NOT EXISTS (SELECT 1 FROM delayq_sessions WHERE session = ?)`,
		l.seq, l.session).GetInteger() != 0
	return state
}

// CheckLease returns the reason if l is no longer valid at now.
func (s *Statements) CheckLease(l *Lease, now int64) error {
	if now >= l.deadline {
		return lifecycle.CheckLease(lifecycle.State{LeaseEnded: true})
	}
	if s.NewQuery(`SELECT count(*) FROM delayq_messages`+whereLease+` AND EXISTS (SELECT 1 FROM delayq_sessions WHERE session = ?2)`,
		l.seq, l.session, l.deadline).GetInteger() > 0 {
		return nil
	}
	return lifecycle.CheckLease(s.getLostLeaseState(l))
}

// ExtendLease returns l with the new deadline. That replaces l once the transaction has committed.
func (q *Queue) ExtendLease(l Lease, deadline, now int64) (Lease, error) {
	if err := q.CheckLease(&l, now); err != nil {
		return l, err
	}
	q.Exec(`UPDATE delayq_messages SET lease_deadline = ?2 WHERE seq = ?1`, l.seq, deadline)
	l.deadline = deadline
	return l, nil
}

const whereLease = ` WHERE seq = ?1 AND is_leased = 1 AND lease_session = ?2 AND lease_deadline = ?3`

// applyDecision ends l at endTime, and reports whether its row still had it.
func (q *Queue) applyDecision(l *Lease, d lifecycle.Decision, endTime int64) bool {
	var count int
	switch isDead := d.Action == lifecycle.ActionDeadLetter; d.Action {
	case lifecycle.ActionRemove:
		count = q.Exec(`DELETE FROM delayq_messages`+whereLease, l.seq, l.session, l.deadline)
		q.addCount(l.state.DeadLettered, -count)
	case lifecycle.ActionRequeue:
		count = q.Exec(`UPDATE delayq_messages SET is_leased = 0, expiry_count = ?4`+whereLease, l.seq, l.session, l.deadline, d.ExpiryCount)
		q.wakeReceiversAt(endTime)
	default:
		wakeTime, deadLetteredAt := d.Due, int64(0)
		if isDead {
			wakeTime, deadLetteredAt = endTime, endTime
		}
		count = q.Exec(`UPDATE delayq_messages SET seq = ?4, is_leased = 0, is_dead = ?5, due = ?6, attempt = ?7, expiry_count = ?8,
			reason = ?9, dead_lettered_at = ?10`+whereLease,
			l.seq, l.session, l.deadline, q.ReserveSequence(), isDead, d.Due, d.Attempt, d.ExpiryCount, toBlob(d.Reason), deadLetteredAt)
		q.addCount(l.state.DeadLettered, -count)
		q.addCount(isDead, count)
		q.wakeReceiversAt(wakeTime)
	}
	return count > 0
}

// listLeases returns the leases that meet condition, in order of deadline. value is its parameter 2.
func (q *Queue) listLeases(condition string, value int64) (leases []Lease) {
	var l Lease
	q.NewQuery(`SELECT seq, lease_session, lease_deadline, due, attempt, expiry_count, is_dead FROM`+fromLeased+whereLeased+
		`AND `+condition+` ORDER BY lease_deadline, due, seq`, q.id, value).ScanRows(func() bool {
		leases = append(leases, l)
		return true
	}, &l.seq, &l.session, &l.deadline, &l.state.Due, &l.state.Attempt, &l.state.ExpiryCount, &l.state.DeadLettered)
	return leases
}

func (q *Queue) expireLeases(now int64) {
	for _, l := range q.listLeases(`lease_deadline <= ?2`, now) {
		q.applyDecision(&l, lifecycle.DecideExpiry(l.state), l.deadline)
	}
	q.NewQuery(selectNextExpiry, q.id).ScanRow(&q.nextExpiry)
}
