package memory_test

import (
	"context"
	"flag"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/memory"
)

const maxDeliveryDelay = 10 * time.Millisecond

var listingSize = flag.Int("listing-size", 10_000_000, "number of messages in BenchmarkListing")

// openBacklog returns a queue with count keyed messages that are due in one to two hours.
func openBacklog(b *testing.B, count int) delayq.Delayer {
	q, err := memory.New(memory.Config{AckTimeout: time.Hour})
	require.NoError(b, err)
	b.Cleanup(func() { reportError(b, q.Close()) })
	body := make([]byte, 16)
	for i := range count {
		reportError(b, q.Schedule(b.Context(), delayq.Message{Key: formatKey(i), After: time.Hour + rand.N(time.Hour), Body: body}))
	}
	return q
}

// measureWorstDelay runs f while another goroutine repeatedly schedules a message for 1 ms
// later and receives it. It returns the longest time that a cycle took beyond that 1 ms.
func measureWorstDelay(b *testing.B, q delayq.Delayer, f func()) (worstDelay time.Duration) {
	ctx, cancel := context.WithCancel(b.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	due := time.Now().Add(time.Millisecond)
	wg.Go(func() {
		for isLast := false; !isLast; isLast = ctx.Err() != nil {
			reportError(b, q.Schedule(b.Context(), delayq.Message{At: due}))
			d, err := q.Receive(b.Context())
			if err == nil {
				err = d.Ack(b.Context())
			}
			reportError(b, err)
			now := time.Now()
			worstDelay, due = max(worstDelay, now.Sub(due)), now.Add(time.Millisecond)
		}
	})
	f()
	cancel()
	wg.Wait()
	return worstDelay
}

// BenchmarkListing lists a large queue while deliveries run, and fails if one is more than
// maxDeliveryDelay late. A tenth of the messages are in flight, and a tenth are dead letters.
// The idle case lists nothing, and so measures the delay that the machine causes.
func BenchmarkListing(b *testing.B) {
	ctx, tenth := b.Context(), *listingSize/10
	q := openBacklog(b, *listingSize)
	for i := range 2 * tenth {
		reportError(b, q.RescheduleMessage(ctx, formatKey(i), time.Time{}))
		d, err := q.Receive(ctx)
		if err == nil && i < tenth {
			err = d.DeadLetter(ctx, "why")
		}
		reportError(b, err)
	}
	runCase := func(name string, f func(b *testing.B)) {
		b.Run(name, func(b *testing.B) {
			runtime.GC()
			b.ReportAllocs()
			var worstDelay time.Duration
			for b.Loop() {
				worstDelay = max(worstDelay, measureWorstDelay(b, q, func() { f(b) }))
			}
			b.ReportMetric(worstDelay.Seconds()*1000, "worst-delay-ms")
			if worstDelay > maxDeliveryDelay {
				b.Errorf("a delivery was %v late, expected at most %v", worstDelay, maxDeliveryDelay)
			}
		})
	}
	runCase("idle", func(*testing.B) { time.Sleep(5 * time.Second) })
	for _, c := range []struct {
		name          string
		filter        delayq.Filter
		expectedCount int
	}{
		{"live", delayq.Filter{}, *listingSize - tenth},
		{"no_match", delayq.Filter{KeyPrefix: "absent"}, 0},
		{"in_flight", delayq.Filter{State: delayq.StateInFlight}, tenth},
		{"dead", delayq.Filter{State: delayq.StateDead}, tenth},
	} {
		runCase(c.name, func(b *testing.B) {
			count := 0
			for _, err := range q.ListMessages(ctx, c.filter) {
				reportError(b, err)
				count++
			}
			require.Equal(b, c.expectedCount, count)
		})
	}
}

// runKeyBenchmark calls f with random keys of a queue that has a million.
func runKeyBenchmark(b *testing.B, f func(q delayq.Delayer, key string) error) {
	keys := make([]string, 1_000_000)
	for i, index := range rand.Perm(len(keys)) {
		keys[i] = formatKey(index)
	}
	q := openBacklog(b, len(keys))
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		reportError(b, f(q, keys[i%len(keys)]))
	}
}

func BenchmarkGetMessage(b *testing.B) {
	ctx := context.Background()
	runKeyBenchmark(b, func(q delayq.Delayer, key string) error {
		_, err := q.GetMessage(ctx, key)
		return err
	})
}

func BenchmarkRescheduleMessage(b *testing.B) {
	ctx, earliest := context.Background(), time.Now().Add(time.Hour)
	runKeyBenchmark(b, func(q delayq.Delayer, key string) error {
		return q.RescheduleMessage(ctx, key, earliest.Add(rand.N(time.Hour)))
	})
}
