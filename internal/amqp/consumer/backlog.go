package consumer

import (
	"time"

	"github.com/delayq/delayq/internal/amqp/flowcontrol"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// maxGetCount is the most messages for which basic.get is cheaper than a consumer.
const maxGetCount = 4

// backlogFetcher performs flowcontrol.StepFetchBacklog.
type backlogFetcher struct {
	state         *sessionState
	subscriptions *subscriptions
	returner      *returner
}

func (f *backlogFetcher) fetchBacklog() error {
	s := f.state
	f.awaitPendingReturns()
	s.mu.Lock()
	s.flow.StartFetch(s.now(), f.returner.hasPendingReturns())
	s.mu.Unlock()

	reachedEnd, err := f.fetchQueuedMessages()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flow.FinishFetch(s.takeSnapshot(), s.now(), reachedEnd)
	s.notifyWaiters()
	return nil
}

// awaitPendingReturns waits up to StallTimeout for returned messages, so that they keep their order.
func (f *backlogFetcher) awaitPendingReturns() {
	for timeout := time.After(time.Duration(flowcontrol.StallTimeout)); ; {
		f.state.mu.Lock()
		pending := f.returner.hasPendingReturns()
		f.state.mu.Unlock()
		if !pending {
			return
		}
		select {
		case <-f.returner.returnsConfirmed:
		case <-timeout:
			return
		}
	}
}

func (f *backlogFetcher) fetchQueuedMessages() (reachedEnd bool, err error) {
	s, u := f.state, f.subscriptions
	if err := u.cancelConsumers(); err != nil {
		return false, err
	}
	if err := f.returner.acks.Flush(); err != nil {
		return false, err
	}
	s.mu.Lock()
	fetchQuarantined, full := s.now() >= s.getNextQuarantineFetch(), s.flow.IsFull(s.takeSnapshot())
	s.mu.Unlock()
	if full {
		return false, nil
	}
	remainingCount, err := u.getMessage(u.main)
	if err == nil && fetchQuarantined {
		// Renewals requeue the first message of a large backlog, which can quarantine
		// it. It keeps its position if this fetch takes it from the quarantine queue.
		f.awaitPendingReturns()
		_, err = u.getMessage(u.quarantine)
	}
	s.mu.Lock()
	quota := s.flow.StartQuota(remainingCount)
	s.mu.Unlock()
	for err == nil && remainingCount > 0 {
		s.mu.Lock()
		size := s.flow.GetFetchSize(s.takeSnapshot(), remainingCount, quota, s.now())
		s.mu.Unlock()
		if size == 0 {
			return false, nil
		}
		consumedCount := 0
		if size > maxGetCount {
			// The last message is left to basic.get, which returns the remaining count.
			if consumedCount, err = f.consumeWindow(size - 1); err != nil {
				return false, err
			}
		}
		var queuedCount int
		queuedCount, err = u.getMessage(u.main)
		remainingCount, quota = min(remainingCount-consumedCount-1, queuedCount), quota-consumedCount-1
	}
	return true, err
}

// consumeWindow fetches up to limit messages with one consumer, and returns how many arrived.
func (f *backlogFetcher) consumeWindow(limit int) (count int, err error) {
	u := f.subscriptions
	c, err := u.replaceConsumer(u.main, limit)
	if err != nil {
		return 0, err
	}
	countArrivals := func() int {
		f.state.mu.Lock()
		defer f.state.mu.Unlock()
		return c.window.ArrivalCount
	}
	for previous := -1; count < limit && count > previous; count = countArrivals() {
		previous = count
		select {
		case <-c.filled:
		case <-time.After(transport.FetchIdleTimeout):
		case <-u.link.Ctx.Done():
		}
	}
	err = u.cancelConsumers()
	return countArrivals(), err
}
