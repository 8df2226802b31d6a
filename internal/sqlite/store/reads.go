package store

import (
	"time"

	"github.com/delayq/delayq"
)

// View reads one queue at one time. Its statements must be in a read transaction.
type View struct {
	*Statements
	ID  QueueID
	Now int64
}

// NeedsRefresh reports whether a lease has expired or a session has timed out, which a
// Transaction must apply before the View is exact.
func (v View) NeedsRefresh() (needed bool) {
	var version int
	if !v.NewQuery(`SELECT (SELECT version FROM delayq_schema), (`+selectNextExpiry+`) <= ?3 OR EXISTS (SELECT 1 FROM delayq_sessions WHERE queue = ?1 AND heartbeat < ?4)
		FROM delayq_queues WHERE id = ?1 AND uid = ?2`, v.ID.Number, v.ID.UID, v.Now, getSessionCutoff()).ScanRow(&version, &needed) {
		v.Fail(ErrNoQueue)
	}
	v.checkSchemaVersion(version)
	return needed
}

// GetMessage reports whether the key is live.
func (v View) GetMessage(key string) (info delayq.MessageInfo, found bool) {
	var row messageRow
	if found = v.NewQuery(`SELECT`+messageColumns+`FROM`+fromKeyed+whereKeyed+`AND key = ?2`, v.ID.Number, toBlob(key)).ScanRow(row.listColumns()...); found {
		info = row.toMessageInfo(v.Now)
	}
	return info, found
}

// CanDeliver reports whether prefetched messages, which are in delivery order, still have their leases,
// and whether no message that is ready can precede them. It avoids their rows, which are on different pages.
func (v View) CanDeliver(messages []LeasedMessage) bool {
	first, last := messages[0].Lease, messages[len(messages)-1].Lease
	leasedCount := 0
	var seq, deadline int64
	v.NewQuery(`SELECT lease_deadline, seq FROM`+fromLeased+whereLeased+`AND lease_deadline BETWEEN ?2 AND ?3
		AND EXISTS (SELECT 1 FROM delayq_sessions WHERE session = ?4) AND (`+selectNextExpiry+`) > ?5
		AND ifnull((SELECT (due, seq) > (?6, ?7) FROM`+fromPending+wherePending+`ORDER BY due, seq LIMIT 1), 1)
		ORDER BY lease_deadline, seq`, v.ID.Number, first.deadline, last.deadline, first.session, v.Now, last.state.Due, last.seq).ScanRows(func() bool {
		if l := &messages[leasedCount].Lease; l.deadline == deadline && l.seq == seq && l.session == first.session {
			leasedCount++
		}
		return leasedCount < len(messages)
	}, &deadline, &seq)
	return leasedCount == len(messages)
}

// GetStats takes time in proportion to the smaller of Waiting and Ready.
func (v View) GetStats() (stats delayq.Stats) {
	var liveCount, leasedCount int
	var oldestDue int64
	v.NewQuery(`SELECT count(*), count(*) FILTER (WHERE due <= ?2) FROM`+fromLeased+whereLeased+`AND is_dead = 0`, v.ID.Number, v.Now).
		ScanRow(&leasedCount, &stats.InFlight)
	v.NewQuery(`SELECT live_count, dead_count,
		(SELECT count(*) FROM delayq_sessions WHERE queue = ?1 AND is_consumer),
		(SELECT ifnull(min(due), 0) FROM`+fromPending+wherePending+`)
		FROM delayq_queues WHERE id = ?1`, v.ID.Number).ScanRow(&liveCount, &stats.Dead, &stats.Consumers, &oldestDue)
	pendingCount := liveCount - leasedCount
	countPending := func(condition string, limit int) int {
		return int(v.NewQuery(`SELECT count(*) FROM (SELECT 1 FROM`+fromPending+wherePending+condition+` LIMIT ?3)`, v.ID.Number, v.Now, limit).GetInteger())
	}
	for limit := 1 << 14; ; limit *= 8 {
		if stats.Ready = countPending(`AND due <= ?2`, limit); stats.Ready < limit {
			break
		}
		if waitingCount := countPending(`AND due > ?2`, limit); waitingCount < limit {
			stats.Ready = pendingCount - waitingCount
			break
		}
	}
	if stats.Waiting = liveCount - stats.InFlight - stats.Ready; stats.Ready > 0 {
		stats.OldestOverdue = time.Unix(0, oldestDue)
	}
	return stats
}
