package memory_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/memory"
)

// These benchmarks are for tuning. The comparison with other libraries is in bench/.

// measureConcurrently calls f(0) to f(n-1), distributed over the goroutines, and returns
// the elapsed nanoseconds divided by n.
func measureConcurrently(n, goroutines int, f func(i int)) float64 {
	start := time.Now()
	var wg sync.WaitGroup
	for g := range goroutines {
		wg.Go(func() {
			for i := g; i < n; i += goroutines {
				f(i)
			}
		})
	}
	wg.Wait()
	return float64(time.Since(start)) / float64(n)
}

func reportError(b *testing.B, err error) {
	if err != nil {
		b.Error(err)
	}
}

// BenchmarkBacklog schedules n messages, waits until all are due, and receives and acks
// them.
func BenchmarkBacklog(b *testing.B) {
	const window = 500 * time.Millisecond
	ctx := context.Background()
	for _, c := range []struct{ n, body, goroutines int }{
		{1e6, 16, 1}, {1e6, 16, 8}, {1e6, 16, 64}, {1e7, 16, 1}, {1e6, 1 << 10, 1}, {1e4, 64 << 10, 1}, {1e4, 64 << 10, 8},
	} {
		b.Run(fmt.Sprintf("n=%d/body=%d/goroutines=%d", c.n, c.body, c.goroutines), func(b *testing.B) {
			body := make([]byte, c.body)
			var schedule, receive, size float64
			for b.Loop() {
				q, err := memory.New(memory.Config{})
				require.NoError(b, err)
				before := measureHeapBytes()
				schedule += measureConcurrently(c.n, c.goroutines, func(int) {
					reportError(b, q.Schedule(ctx, delayq.Message{After: rand.N(window), Body: body}))
				})
				size += float64(measureHeapBytes()-before)/float64(c.n) - float64(c.body)
				time.Sleep(window)
				receive += measureConcurrently(c.n, c.goroutines, func(int) {
					d, err := q.Receive(ctx)
					if err == nil {
						err = d.Ack(ctx)
					}
					reportError(b, err)
				})
				reportError(b, q.Close())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(schedule/float64(b.N), "ns/schedule")
			b.ReportMetric(receive/float64(b.N), "ns/receive+ack")
			b.ReportMetric(size/float64(b.N), "B/waiting")
		})
	}
}

// BenchmarkCancel schedules a million keys, and cancels them in another order.
func BenchmarkCancel(b *testing.B) {
	const n = 1_000_000
	ctx, body, order := context.Background(), make([]byte, 16), rand.Perm(n)
	keys, shuffled := make([]string, n), make([]string, n)
	for i := range keys {
		keys[i], shuffled[i] = "order-"+strconv.Itoa(i), "order-"+strconv.Itoa(order[i])
	}
	runCase := func(name string, start func() (schedule, cancel func(key string))) {
		b.Run(name, func(b *testing.B) {
			var scheduleNanos, cancelNanos float64
			for b.Loop() {
				runtime.GC()
				schedule, cancel := start()
				scheduleNanos += measureConcurrently(n, 1, func(i int) { schedule(keys[i]) })
				cancelNanos += measureConcurrently(n, 1, func(i int) { cancel(shuffled[i]) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(scheduleNanos/float64(b.N), "ns/schedule")
			b.ReportMetric(cancelNanos/float64(b.N), "ns/cancel")
		})
	}
	runCase("memory", func() (schedule, cancel func(string)) {
		q, err := memory.New(memory.Config{})
		require.NoError(b, err)
		b.Cleanup(func() { reportError(b, q.Close()) })
		return func(key string) {
				reportError(b, q.Schedule(ctx, delayq.Message{Key: key, After: time.Hour + rand.N(time.Hour), Body: body}))
			}, func(key string) {
				reportError(b, q.Cancel(ctx, key))
			}
	})
	runCase("AfterFunc", func() (schedule, cancel func(string)) {
		var mu sync.Mutex
		timers, due := map[string]*time.Timer{}, make(chan []byte)
		return func(key string) {
				mu.Lock()
				defer mu.Unlock()
				if old := timers[key]; old != nil {
					old.Stop()
				}
				bodyCopy := bytes.Clone(body)
				timers[key] = time.AfterFunc(time.Hour+rand.N(time.Hour), func() { due <- bodyCopy })
			}, func(key string) {
				mu.Lock()
				defer mu.Unlock()
				timers[key].Stop()
				delete(timers, key)
			}
	})
}

// BenchmarkRoundTrip passes one message at a time through an empty queue.
func BenchmarkRoundTrip(b *testing.B) {
	ctx, body := context.Background(), make([]byte, 16)
	q, err := memory.New(memory.Config{})
	require.NoError(b, err)
	defer q.Close()
	b.ReportAllocs()
	for b.Loop() {
		reportError(b, q.Schedule(ctx, delayq.Message{Body: body}))
		d, err := q.Receive(ctx)
		reportError(b, err)
		reportError(b, d.Ack(ctx))
	}
}
