package flowcontrol

// StepKind is an operation of the consumer's control loop.
type StepKind int

// The steps.
const (
	StepWait StepKind = iota
	StepExpireLeases
	StepFetchBacklog
	StepRequeueExcess
	StepCancelConsumers
	StepReplaceMainConsumer
	StepReplaceQuarantineConsumer
)

// Step is the control loop's next operation.
type Step struct {
	Kind StepKind
	// Prefetch is set for StepReplaceMainConsumer.
	Prefetch int
	// Until is set for StepWait: the time at which to plan again.
	Until int64
}

// Plan returns the next step. hasWaiter means that a caller is blocked in Receive. It changes nothing.
func (c *Controller) Plan(s *Snapshot, now int64, hasWaiter bool) Step {
	stall := c.getStallTime(s, now, hasWaiter)
	switch {
	case s.NextLeaseExpiry <= now:
		return Step{Kind: StepExpireLeases}
	case c.backlog.requested > c.backlog.started:
		return Step{Kind: StepFetchBacklog}
	case stall <= now:
		return Step{Kind: StepRequeueExcess}
	}
	wait := Step{Until: min(s.NextLeaseExpiry, stall)}
	for _, t := range [...]int64{s.NextQuarantineFetch, s.ExclusiveUntil} {
		if t > now {
			wait.Until = min(wait.Until, t)
		}
	}
	if !c.consumersEnabled || c.IsFull(s) || now < s.ExclusiveUntil {
		if s.Main != nil || s.Quarantine != nil {
			return Step{Kind: StepCancelConsumers}
		}
		return wait
	}
	if prefetch := c.getNextPrefetch(s, now, hasWaiter); prefetch > 0 {
		return Step{Kind: StepReplaceMainConsumer, Prefetch: prefetch}
	}
	if now >= s.NextQuarantineFetch && (s.Quarantine == nil || s.Quarantine.IsSaturated()) {
		return Step{Kind: StepReplaceQuarantineConsumer}
	}
	return wait
}

// needsMessages reports whether callers have nothing to receive, so that another window could help.
func (c *Controller) needsMessages(s *Snapshot, now int64) bool {
	return s.Unkeyed.Due > now && (s.Keyed.Due > now || c.lastKeySyncTimeout > now-StallTimeout)
}

// getNextPrefetch returns the prefetch of a new consumer, or 0 to keep the current one.
func (c *Controller) getNextPrefetch(s *Snapshot, now int64, hasWaiter bool) int {
	w, limit := s.Main, c.getMaxPrefetch()
	switch {
	case w == nil || w.Prefetch > 2*limit:
		return min(c.prefetch, limit)
	case !c.needsMessages(s, now) || (!hasWaiter && !w.lastArrivedEarly):
		return 0
	case w.filledWithinThreshold && w.Prefetch < limit && (w.IsSaturated() || !w.lastArrivedEarly):
		return min(2*w.Prefetch, limit)
	case w.IsSaturated():
		return min(w.Prefetch, limit)
	}
	return 0
}

// getStallTime returns when the first due message will have been buffered for StallTimeout.
func (c *Controller) getStallTime(s *Snapshot, now int64, hasWaiter bool) int64 {
	stall := int64(never)
	if hasWaiter && now >= s.ExclusiveUntil {
		// The waiter receives what it can. Plan again in case its context ends first.
		if next := s.NextDue(); next != never {
			stall = max(next, now) + 2*StallTimeout
		}
		return stall
	}
	if h := s.Unkeyed; h.Due != never {
		stall = max(h.Due, h.Arrived, c.lastStall) + StallTimeout
	}
	if h := s.Keyed; h.Due != never {
		stall = min(stall, max(h.Due, h.Arrived, c.lastStall, c.lastKeySyncTimeout)+StallTimeout)
	}
	return stall
}
