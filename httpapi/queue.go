package httpapi

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/delayq/delayq"
)

// probeTimeout limits the calls whose failure is reported as a queue's status and not as an error.
const probeTimeout = 3 * time.Second

// servedQueue is a Queue and the state that the handler keeps for it.
type servedQueue struct {
	Queue
	canListUnkeyed bool
	keyLocks       keyLocks

	stats      resultCache[struct{}, delayq.Stats]
	reasons    resultCache[struct{}, reasonCounts]
	histograms resultCache[histogramShape, histogram]
}

func newServedQueues(queues []Queue) (served []*servedQueue, err error) {
	if len(queues) == 0 {
		return nil, newConfigError("Config.Queues is empty")
	}
	for _, q := range queues {
		if err := delayq.ValidateName(q.Name); err != nil {
			return nil, err
		}
		switch {
		case slices.Contains([]string{"", ".", "..", "/"}, q.Name):
			return nil, newConfigError("queue name %q cannot be a segment of a URL path: serve the queue under another name", q.Name)
		case findQueue(served, q.Name) != nil:
			return nil, newConfigError("two queues have the name %q", q.Name)
		case q.Delayer == nil:
			return nil, newConfigError("queue %q has no Delayer", q.Name)
		}
		served = append(served, &servedQueue{Queue: q, canListUnkeyed: probeUnkeyedListing(q.Delayer)})
	}
	return served, nil
}

func findQueue(queues []*servedQueue, name string) *servedQueue {
	if index := slices.IndexFunc(queues, func(q *servedQueue) bool { return q.Name == name }); index >= 0 {
		return queues[index]
	}
	return nil
}

// probeUnkeyedListing lists an empty range. A broker backend refuses that without any I/O.
func probeUnkeyedListing(q delayq.Delayer) bool {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	for _, err := range q.ListMessages(ctx, delayq.Filter{IncludeUnkeyed: true, DueBefore: time.Unix(0, 0)}) {
		return !errors.Is(err, errors.ErrUnsupported)
	}
	return true
}

func (q *servedQueue) getTime() time.Time { return q.Delayer.Clock().Now().UTC() }
