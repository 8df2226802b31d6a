package memory_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestBlockedReceiverDetectsEveryMockClockAdvance(t *testing.T) {
	runTest := func(t *testing.T) {
		clk := clock.NewMock()
		q := openQueue(t, "memory://", clk)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		deliveries := make(chan *delayq.Delivery, 1)
		go func() {
			defer close(deliveries)
			for d, err := q.Receive(ctx); err == nil; d, err = q.Receive(ctx) {
				deliveries <- d
			}
		}()
		for i := range 1000 {
			require.NoError(t, q.Schedule(ctx, delayq.Message{After: time.Second}))
			for range i % 4 { // vary the interleaving of the advance and the receiver
				runtime.Gosched()
			}
			clk.Add(time.Second)
			d := <-deliveries
			require.NotNil(t, d, "round %d", i)
			require.NoError(t, d.Ack(ctx))
		}
	}
	t.Run("with synctest", func(t *testing.T) { synctest.Test(t, runTest) })
	t.Run("in real time", runTest)
}

// After any sequence of operations, no receiver stays blocked while a message is available
// to it.
func TestNoWakeupIsLost(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 1))
			q := openQueue(t, "memory://?ack_timeout=3s", nil)
			var blocked [2]atomic.Int32 // receiver counts: the queue, then its dead-letter queue
			var cancelFuncs []context.CancelFunc
			deliveries := make(chan *delayq.Delivery, 1000)
			for range 400 {
				switch key := formatKey(r.IntN(2)); r.IntN(8) {
				case 0, 1:
					ctx, cancel := context.WithCancel(t.Context())
					cancelFuncs = append(cancelFuncs, cancel)
					i := r.IntN(5) / 4
					blocked[i].Add(1)
					go func() {
						defer blocked[i].Add(-1)
						if d, err := []delayq.Receiver{q, q.Dead()}[i].Receive(ctx); err == nil {
							deliveries <- d
						}
					}()
				case 2:
					if len(cancelFuncs) > 0 {
						cancelFuncs[max(len(cancelFuncs)-1-r.IntN(8), 0)]()
					}
				case 3:
					require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: key, After: time.Duration(r.IntN(4)) * time.Second}))
				case 4:
					require.NoError(t, q.Cancel(t.Context(), key))
				case 5:
					if len(deliveries) > 0 {
						// The lease may have expired, so the error is ignored.
						_ = (<-deliveries).Settle(t.Context(), delayq.Outcome{Verb: delayq.VerbAck + delayq.Verb(r.IntN(4)), After: time.Second})
					}
				default:
					time.Sleep(time.Second)
				}
				if r.IntN(2) == 0 {
					continue
				}
				synctest.Wait()
				for i, receiver := range []delayq.Receiver{q, q.Dead()} {
					if blocked[i].Load() > 0 {
						_, err := receiver.TryReceive(t.Context())
						require.ErrorIs(t, err, delayq.ErrEmpty, "seed %d", seed)
					}
				}
			}
		})
	}
}

func TestBlockedDeadLetterReceiverDetectsLeaseExpiryLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := openQueue(t, "memory://?ack_timeout=1m", nil), time.Now()
		require.NoError(t, q.Schedule(t.Context(), delayq.Message{}))
		go func() {
			for range delayq.MaxAbandons {
				_, err := q.Receive(t.Context())
				assert.NoError(t, err)
			}
		}()
		d, err := q.Dead().Receive(t.Context())
		require.NoError(t, err)
		require.Equal(t, delayq.ReasonAbandoned, d.Reason)
		require.Equal(t, delayq.MaxAbandons*time.Minute, time.Since(start))
	})
}

func TestConcurrentReceiversGetEachMessageOnceAtDueTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const goroutineCount, messagesPerGoroutine = 64, 200
		q := openQueue(t, "memory://", nil)
		var ids sync.Map
		var wg sync.WaitGroup
		for range goroutineCount {
			wg.Go(func() {
				for i := range messagesPerGoroutine {
					assert.NoError(t, q.Schedule(t.Context(), delayq.Message{After: time.Duration(i%50) * time.Second}))
				}
			})
			wg.Go(func() {
				for range messagesPerGoroutine {
					d, err := q.Receive(t.Context())
					if err != nil {
						t.Error(err)
						return
					}
					_, isDuplicate := ids.LoadOrStore(d.ID, true)
					assert.False(t, isDuplicate)
					assert.Zero(t, time.Since(d.Due))
					assert.NoError(t, d.Ack(t.Context()))
				}
			})
		}
		wg.Wait()
		require.Equal(t, delayq.Stats{Consumers: 1}, getStats(t, q))
	})
}
