package backend

import (
	"context"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/browser"
)

func (b *backend) GetStats(ctx context.Context) (delayq.Stats, error) {
	stats, hasKeys, err := b.inspector.CountStored(ctx)
	var keyed browser.KeyedStats
	if err == nil && hasKeys {
		keyed, err = b.countKeyedMessages(ctx)
	}
	if err != nil {
		return delayq.Stats{}, b.connections.DescribeTimeout(err)
	}
	live, dead := b.live.consumer.GetLocalStats(), b.dead.consumer.GetLocalStats()
	stats.Waiting, stats.Ready = stats.Waiting+live.Waiting, stats.Ready+live.Ready
	stats.InFlight, stats.Dead = live.InFlight, stats.Dead+dead.Ready+dead.InFlight
	stats.OldestOverdue = getEarlier(stats.OldestOverdue, live.OldestOverdue)
	hasNativeKeyed, hasNativeUnkeyed := b.inspector.FindNativeDelays(b.producer.Clock.Now())
	stats = applyKeyedStats(stats, keyed, b.spec.DelayQueues != nil && !hasNativeKeyed)
	if b.spec.DelayQueues == nil || hasNativeUnkeyed {
		stats.Waiting = -1
	}
	if stats.Ready == 0 || stats.OldestOverdue.After(b.producer.Clock.Now()) {
		stats.OldestOverdue = time.Time{}
	}
	return stats, nil
}

// countKeyedMessages returns zero counts if an alarm or a refusal keeps this handle
// from reading the keys. The broker's own counts then stand.
func (b *backend) countKeyedMessages(ctx context.Context) (stats browser.KeyedStats, err error) {
	b.producer.Keys.RunUntilFault(ctx, func(ctx context.Context) { stats, _ = b.liveBrowser.CountMessages(ctx) })
	return stats, ctx.Err()
}

// applyKeyedStats replaces the keyed messages in the broker's counts by the key
// stream's. A waiting message is in the ready queue for its last second, so keyed
// ones that the delay queues lack are taken from there, if isKeyedInDelayQueues is set.
func applyKeyedStats(stats delayq.Stats, keyed browser.KeyedStats, isKeyedInDelayQueues bool) delayq.Stats {
	unkeyedWaiting := stats.Waiting - keyed.Live.Waiting - keyed.Superseded.Waiting
	unkeyedReady := stats.Ready - keyed.Live.Due - keyed.Superseded.Due
	if stats.Waiting = keyed.Live.Waiting + max(unkeyedWaiting, 0); isKeyedInDelayQueues {
		unkeyedReady += min(unkeyedWaiting, 0)
	}
	stats.Ready, stats.InFlight = keyed.Live.Due+max(unkeyedReady, 0), max(stats.InFlight-keyed.LeasedSupersededCount, 0)
	if keyed.Live.Due > 0 {
		stats.OldestOverdue = getEarlier(stats.OldestOverdue, time.Unix(0, keyed.OldestDue))
	}
	return stats
}

// getEarlier ignores a zero time.
func getEarlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
