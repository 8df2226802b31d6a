package admin

import "context"

// HeldCounts are the messages that a passive declare omits, from statistics that
// lag by several seconds. A count is nil if a queue has no sample.
type HeldCounts struct {
	Unacknowledged *int `json:"unacknowledged"`
	// DeadLettering counts the messages in the broker's dead-letter worker.
	DeadLettering *int `json:"dead_lettering"`
	// Delayed counts the natively delayed messages. It is nil on a broker without native delay.
	Delayed *int `json:"delayed,omitzero"`
}

// CountHeld sums over the quorum queues of both backends and topologies. It needs a management URL.
func (q *Queue) CountHeld(ctx context.Context) (*HeldCounts, error) {
	samples, err := q.management.ListQueues(ctx)
	if err != nil {
		return nil, err
	}
	inventory, err := q.buildInventory(samples, false)
	if err != nil {
		return nil, err
	}
	held, sampleCount := &HeldCounts{new(0), new(0), new(0)}, 0
	for _, queue := range inventory.Queues {
		if sample, exists := samples[queue.Name]; exists && queue.Args["x-queue-type"] == "quorum" {
			delete(samples, queue.Name) // the inventory repeats names
			held.Unacknowledged = addCounts(held.Unacknowledged, sample.Unacknowledged)
			held.DeadLettering = addCounts(held.DeadLettering, sample.DeadLettering)
			held.Delayed = addCounts(held.Delayed, sample.Delayed)
			sampleCount++
		}
	}
	if sampleCount == 0 {
		return &HeldCounts{}, nil
	}
	return held, nil
}

func addCounts(x, y *int) *int {
	if x == nil || y == nil {
		return nil
	}
	return new(*x + *y)
}
