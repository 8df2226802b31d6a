package store

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/delayq/delayq/internal/lifecycle"
)

// A handle that receives has a session, which owns its leases. Heartbeats are in real time,
// because they tell whether a process runs.
const (
	// HeartbeatInterval is how often a handle must call RenewSession.
	HeartbeatInterval = 2 * time.Second
	// HeartbeatRetryInterval replaces it after a failure, so that no session is revoked just after a fault has ended.
	HeartbeatRetryInterval = 25 * time.Millisecond
	// sessionTimeout is how long a session lasts without a heartbeat.
	sessionTimeout = 10 * time.Second

	// isolationThreshold is the number of expired leases after which a crash returns messages
	// isolationInterval apart, so that only the one that causes the crashes is dead-lettered.
	isolationThreshold = 2
	isolationInterval  = 2 * time.Second
)

// getSessionCutoff returns the heartbeat before which a session has timed out.
func getSessionCutoff() int64 { return time.Now().Add(-sessionTimeout).UnixNano() }

// RenewSession returns the handle's session, which is new if the previous one was revoked.
// If the previous heartbeat is younger than sessionTimeout/2, it also revokes the sessions that have timed out.
func (q *Queue) RenewSession(handle int64, isConsumer bool, now int64) (session int64) {
	var heartbeat int64
	var wasConsumer bool
	found := q.NewQuery(`SELECT session, heartbeat, is_consumer FROM delayq_sessions WHERE handle = ?`, handle).ScanRow(&session, &heartbeat, &wasConsumer)
	age := time.Since(time.Unix(0, heartbeat)).Abs()
	if !found {
		session = rand.Int64()
	} else if age < HeartbeatInterval/2 && wasConsumer == isConsumer {
		return session
	}
	q.Exec(`INSERT OR REPLACE INTO delayq_sessions VALUES (?, ?, ?, ?, ?)`, handle, session, q.id, time.Now().UnixNano(), isConsumer)
	if found && age < sessionTimeout/2 {
		q.RevokeSessions(now)
	} else if found { // a lock or a clock step that has delayed this heartbeat has delayed all
		q.Exec(`UPDATE delayq_sessions SET heartbeat = max(heartbeat, ?)`, getSessionCutoff()+int64(sessionTimeout/2))
	}
	return session
}

// HasTimedOutSession reports whether RevokeSessions has work.
func (q *Queue) HasTimedOutSession() bool {
	return q.NewQuery(`SELECT count(*) FROM delayq_sessions WHERE queue = ? AND heartbeat < ?`, q.id, getSessionCutoff()).GetInteger() > 0
}

// RevokeSessions makes the leases of the sessions that have timed out expire.
func (q *Queue) RevokeSessions(now int64) {
	var sessions []int64
	var session int64
	q.NewQuery(`DELETE FROM delayq_sessions WHERE queue = ? AND heartbeat < ? RETURNING session`, q.id, getSessionCutoff()).ScanRows(func() bool {
		sessions = append(sessions, session)
		return true
	}, &session)
	for _, session := range sessions {
		leases := q.listLeases(`lease_session = ?2`, session)
		slices.SortStableFunc(leases, compareForIsolation)
		isolatedCount := int64(0)
		for _, l := range leases {
			deadline := now
			if l.state.ExpiryCount >= isolationThreshold {
				deadline, isolatedCount = min(now+isolatedCount*int64(isolationInterval), l.deadline), isolatedCount+1
			}
			q.Exec(`UPDATE delayq_messages SET lease_deadline = ? WHERE seq = ?`, deadline, l.seq)
			q.recordDeadline(deadline)
		}
	}
	if q.nextExpiry <= now {
		q.expireLeases(now)
	}
}

// compareForIsolation reverses the order after each crash. A message that follows the one
// which crashes runs alone in the restarted process, so each other message is delivered alone in one of the two orders.
func compareForIsolation(a, b Lease) int {
	getRank := func(l Lease) int64 { return l.seq * int64(1-l.state.ExpiryCount%2*2) }
	return cmp.Compare(getRank(a), getRank(b))
}

// EndSession requeues the handle's leases.
func (q *Queue) EndSession(handle, now int64) {
	var session int64
	if !q.NewQuery(`DELETE FROM delayq_sessions WHERE handle = ? RETURNING session`, handle).ScanRow(&session) {
		return
	}
	for _, l := range q.listLeases(`lease_session = ?2`, session) {
		q.applyDecision(&l, lifecycle.DecideRedelivery(l.state), now)
	}
}
