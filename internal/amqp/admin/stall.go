package admin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/stall"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/management"
)

// sampleWindow is longer than two of the broker's sampling intervals, which are 5 s by default.
const sampleWindow = 11 * time.Second

// checkStall looks for a stalled dead-letter worker. Like checkBacklog it only warns, because
// the queue still schedules and receives.
func (d *doctor) checkStall(ctx context.Context) CheckResult {
	if d.DelayQueues == nil {
		return CheckResult{Status: Skipped, Detail: "this backend has no TTL queues"}
	}
	if exists, err := d.hasReadyQueue(ctx); err == nil && !exists {
		return CheckResult{Status: Skipped, Detail: "the queue has no TTL queues in topology 2"}
	}
	// Both wait for about 10 s if there is a stall, so they run concurrently.
	sampleResult := make(chan error, 1)
	go func() { sampleResult <- d.sampleWorkers(ctx) }()
	probeErr := d.probeWorkers(ctx)
	sampleErr := <-sampleResult
	for _, err := range []error{sampleErr, probeErr} {
		if errors.Is(err, delayq.ErrStalled) {
			result := newFailedResult(err, "")
			result.Status = Warned
			return result
		}
	}
	switch {
	case probeErr != nil:
		return CheckResult{Status: Skipped, Detail: "cannot probe the TTL queues: " + newFailedResult(probeErr, "").Detail}
	case sampleErr != nil || d.management == nil:
		return newPassedResult("no TTL queue is blocked; only the management API shows a stall of fewer than 32 messages")
	}
	return newPassedResult("no TTL queue is stalled")
}

// probeWorkers returns the first result of a new handle's stall.Detector.
func (d *doctor) probeWorkers(ctx context.Context) error {
	results := make(chan error, 1)
	observer := stall.Observer(func(err error) {
		select {
		case results <- err:
		default:
		}
	})
	return d.withQueue(ctx, d.formatURL("declare", "false"), topology.WithDialer(d.Dial), func(q delayq.Delayer) error {
		if err := q.Health(ctx); err != nil { // starts the detector
			return err
		}
		select {
		case err := <-results:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}, delayq.WithExtension(observer))
}

// sampleWorkers reports a TTL queue whose worker holds messages, and whose counts do not change
// during sampleWindow. A busy worker also holds messages, but its counts change.
func (d *doctor) sampleWorkers(ctx context.Context) error {
	if d.management == nil {
		return nil
	}
	suspects, err := d.management.ListQueues(ctx)
	maps.DeleteFunc(suspects, func(name string, q management.Queue) bool {
		return q.DeadLettering == nil || q.Ready == nil || *q.DeadLettering == 0 ||
			!slices.Contains(d.DelayQueues, name) && !slices.Contains(d.Legacy.DelayQueues, name)
	})
	for start := d.Clock.Now(); err == nil && len(suspects) > 0; {
		if d.Clock.Since(start) >= sampleWindow {
			name := slices.Min(slices.Collect(maps.Keys(suspects)))
			return stall.NewError("the dead-letter worker of %q has made no progress for %v (held messages: %d, stalled TTL queues: %d)",
				name, sampleWindow, *suspects[name].DeadLettering, len(suspects))
		}
		select {
		case <-d.Clock.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
		var samples map[string]management.Queue
		samples, err = d.management.ListQueues(ctx)
		maps.DeleteFunc(suspects, func(name string, first management.Queue) bool {
			last := samples[name]
			return last.DeadLettering == nil || last.Ready == nil || *last.DeadLettering != *first.DeadLettering || *last.Ready != *first.Ready
		})
	}
	return err
}
