package delayq

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	// maxLimiterWaiters is how many leased messages wait for one route's limiter.
	maxLimiterWaiters = 64
	minRequeueDelay   = 100 * time.Millisecond
	// A requeue's delay is at most maxDelayFactor times the age of the backlog, which counts as at
	// least minBacklogAge. That bounds the effect of an early, wrong estimate of the rate.
	maxDelayFactor = 16
	minBacklogAge  = 100 * time.Millisecond
	// maxTurnCount bounds the history on which the estimate is based.
	maxTurnCount = 4096
)

// limiterQueue orders the messages that wait for a route's limiter, and decides when those
// beyond maxLimiterWaiters return. A Limiter does not tell its rate, so the queue measures it,
// and spaces the requeued messages by that. Each is then requeued only a few times.
type limiterQueue struct {
	mu sync.Mutex
	// turns has a channel for each waiter, oldest first. The first is closed.
	turns []chan struct{}
	limiterBacklog
}

// limiterBacklog is a period in which messages wait or are requeued.
type limiterBacklog struct {
	start time.Time
	// The turnCount completed turns took turnDuration. The current one began at turnStart.
	turnCount    int64
	turnDuration time.Duration
	turnStart    time.Time
	// lastSpacedDue is the due time of the last message that was spaced by the rate, and lastDue of any.
	lastSpacedDue, lastDue time.Time
}

// addWaiter returns a channel that is closed when the caller may wait for the limiter. If the
// queue is full, it returns nil and the delay with which to requeue the message.
func (q *limiterQueue) addWaiter(now time.Time) (turn chan struct{}, requeueDelay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.turns) == maxLimiterWaiters {
		return nil, q.reserveDelay(now)
	}
	turn = make(chan struct{})
	if q.turns = append(q.turns, turn); len(q.turns) == 1 {
		if now.After(q.lastDue) {
			q.limiterBacklog = limiterBacklog{start: now}
		}
		q.turnStart = now
		close(turn)
	}
	return turn, 0
}

func (q *limiterQueue) removeWaiter(turn chan struct{}, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.turns, turn)
	if q.turns = slices.Delete(q.turns, i, i+1); i > 0 {
		return
	}
	q.turnCount, q.turnDuration, q.turnStart = q.turnCount+1, q.turnDuration+now.Sub(q.turnStart), now
	if q.turnCount == maxTurnCount {
		q.turnCount, q.turnDuration = q.turnCount/2, q.turnDuration/2
	}
	if len(q.turns) > 0 {
		close(q.turns[0])
	}
}

// reserveDelay returns the delay of the next requeued message.
func (b *limiterBacklog) reserveDelay(now time.Time) time.Duration {
	interval := (b.turnDuration + now.Sub(b.turnStart)) / time.Duration(b.turnCount+1)
	// Messages return slightly faster than the limiter admits them, so that it is never idle.
	delay := max(b.lastSpacedDue.Sub(now), minRequeueDelay) + interval - interval/8
	if limit := maxDelayFactor * min(max(now.Sub(b.start), minBacklogAge), MaxDelay/maxDelayFactor); delay > limit {
		delay = limit - rand.N(limit/2)
	} else {
		b.lastSpacedDue = now.Add(delay)
	}
	if due := now.Add(delay); due.After(b.lastDue) {
		b.lastDue = due
	}
	return delay
}
