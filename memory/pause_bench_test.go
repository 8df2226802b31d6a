package memory_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/memory"
)

// BenchmarkLongestCall fills a queue with 10,000,000 keys, makes half of them due, cancels 99% and
// receives the rest. It fails if a call takes over 10 ms, or if over a tenth of the heap stays in use.
func BenchmarkLongestCall(b *testing.B) {
	const count, keptCount = 10_000_000, 100_000
	ctx, body := context.Background(), make([]byte, 16)
	longest := map[string]time.Duration{}
	timeCall := func(name string, call func() error) {
		start := time.Now()
		reportError(b, call())
		longest[name] = max(longest[name], time.Since(start))
	}
	for b.Loop() {
		clk, order := newManualClock(), rand.Perm(count)
		q, before := openQueue(b, "memory://", clk), measureHeapBytes()
		for i := range count {
			m := delayq.Message{Key: formatKey(i), After: rand.N(2 * time.Hour), Body: body}
			timeCall("Schedule", func() error { return q.Schedule(ctx, m) })
		}
		fullBytes := measureHeapBytes() - before
		clk.advanceBy(time.Hour)
		for n, i := range order[keptCount:] {
			if n%keptCount == 0 {
				timeCall("Stats", func() error { _, err := q.Stats(ctx); return err })
			}
			key := formatKey(i)
			timeCall("Cancel", func() error { return q.Cancel(ctx, key) })
		}
		remainingBytes := measureHeapBytes() - before
		b.ReportMetric(float64(fullBytes>>20), "full-MiB")
		b.ReportMetric(float64(remainingBytes>>20), "remaining-MiB")
		assert.Less(b, remainingBytes, fullBytes/10)
		clk.advanceBy(time.Hour)
		for range order[:keptCount] {
			timeCall("Receive+Ack", func() error {
				d, err := q.TryReceive(ctx)
				if err != nil {
					return err
				}
				return d.Ack(ctx)
			})
		}
		timeCall("Close", q.Close)
	}
	for name, duration := range longest {
		b.ReportMetric(duration.Seconds()*1000, name+"-ms")
		assert.LessOrEqual(b, duration, maxDeliveryDelay, name)
	}
}

// BenchmarkBlockedReceivers delivers 10,000 messages within one second to 65,536 blocked receivers.
// It fails if one is over 10 ms late.
func BenchmarkBlockedReceivers(b *testing.B) {
	const receiverCount, count = 1 << 16, 10_000
	var worstDelay time.Duration
	for b.Loop() {
		q, err := memory.New(memory.Config{})
		require.NoError(b, err)
		delays := make(chan time.Duration, count)
		var receivers sync.WaitGroup
		for range receiverCount {
			receivers.Go(func() {
				for d, err := q.Receive(b.Context()); err == nil; d, err = q.Receive(b.Context()) {
					delays <- time.Since(d.Due)
				}
			})
		}
		measureHeapBytes() // the stacks have grown the heap, so a collection is due
		for range count {
			reportError(b, q.Schedule(b.Context(), delayq.Message{After: time.Second + rand.N(time.Second)}))
		}
		for range count {
			worstDelay = max(worstDelay, <-delays)
		}
		reportError(b, q.Close())
		receivers.Wait()
	}
	b.ReportMetric(worstDelay.Seconds()*1000, "worst-delay-ms")
	assert.LessOrEqual(b, worstDelay, maxDeliveryDelay)
}
