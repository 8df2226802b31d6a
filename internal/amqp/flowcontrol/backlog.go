package flowcontrol

// A backlog fetch takes what is in the broker's queue while callers wait. It lets
// a consumer that starts late, or has requeued messages, deliver a backlog in
// order, and it lets TryReceive know that nothing is due.
const (
	// LargeSortLimit is the size below which a first backlog is fetched whole, to be sorted.
	LargeSortLimit = 1024
	// smallSortLimit replaces it until the consumer has caught up.
	smallSortLimit = 64
)

// backlog numbers the fetches from 1.
type backlog struct {
	requested, started, finished uint64
	// lastDrained is the last fetch that left nothing due on the broker.
	lastDrained uint64
	// returnedSinceStart means that a message has gone back to the broker since the last fetch started.
	returnedSinceStart    bool
	startTime, finishTime int64
	behind                bool
}

func (c *Controller) requestFetch() {
	if !c.isFetching() {
		c.backlog.requested++
	}
}

func (c *Controller) isFetching() bool { return c.backlog.requested > c.backlog.finished }

// StartedFetchCount returns how many backlog fetches have started.
func (c *Controller) StartedFetchCount() uint64 { return c.backlog.started }

// MustAwaitFetch reports whether deliveries must wait for a backlog fetch. It
// requests one if the broker may hold a message that precedes the next due one.
func (c *Controller) MustAwaitFetch(s *Snapshot, now int64) bool {
	if next := s.NextDue(); next <= now && next > c.completeUntil {
		if receiving := c.IsFull(s) || (s.Main != nil && !s.Main.IsSaturated()); !c.consumersEnabled || !receiving {
			c.requestFetch()
		}
	}
	return c.isFetching()
}

// IsConfirmedEmpty reports whether a fetch later than number after has shown that
// nothing is due, and otherwise makes sure that the caller will be woken.
// syncPending means that a due keyed message waits for a key sync, and
// syncTimedOut that other messages may skip it.
func (c *Controller) IsConfirmedEmpty(s *Snapshot, after uint64, syncPending, syncTimedOut bool) bool {
	drained := c.backlog.lastDrained > after
	switch {
	case c.isFetching():
	case syncPending && (!syncTimedOut || c.IsFull(s) || drained):
	case drained:
		return true
	default:
		c.requestFetch()
	}
	return false
}

// RecordReturn records that a due message is on its way back to the broker's queue.
func (c *Controller) RecordReturn() { c.backlog.lastDrained, c.backlog.returnedSinceStart = 0, true }

// StartFetch starts the requested fetch. returnsPending means that returned
// messages may reach the broker's queue after it.
func (c *Controller) StartFetch(now int64, returnsPending bool) {
	b := &c.backlog
	if b.finished > 0 && b.behind && now-b.finishTime < dueFillThreshold {
		c.prefetch = min(2*c.prefetch, c.limits.MaxPrefetch)
	}
	b.started++
	b.startTime, b.returnedSinceStart = now, returnsPending
}

// StartQuota returns how many of queuedCount messages to fetch even if buffered ones are due.
func (c *Controller) StartQuota(queuedCount int) int {
	whole := queuedCount < smallSortLimit || (queuedCount < LargeSortLimit && !c.backlog.behind)
	c.backlog.behind = c.backlog.behind || queuedCount >= smallSortLimit
	if whole {
		return queuedCount
	}
	return c.prefetch - 1
}

// GetFetchSize returns how many of remainingCount messages to fetch next.
func (c *Controller) GetFetchSize(s *Snapshot, remainingCount, quota int, now int64) int {
	if c.IsFull(s) {
		return 0
	}
	if quota <= 0 && s.NextDue() > now {
		quota = max(c.prefetch, smallSortLimit)
	}
	return max(min(remainingCount, quota, c.getMaxPrefetch()), 0)
}

// FinishFetch ends the fetch. reachedEnd means that it took all that was queued.
func (c *Controller) FinishFetch(s *Snapshot, now int64, reachedEnd bool) {
	b := &c.backlog
	b.finished, b.finishTime = b.started, now
	c.completeUntil, c.lastStall = b.startTime, now // callers could receive nothing meanwhile
	nothingDue := s.NextDue() > now
	if (reachedEnd || (nothingDue && c.IsFull(s))) && !b.returnedSinceStart {
		b.lastDrained = b.finished
	}
	if nothingDue {
		b.behind = false
	}
}
