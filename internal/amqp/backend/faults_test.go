package backend_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

// injectOnce applies action to the next publish that has a body.
func (f *fixture) injectOnce(action simbroker.PublishAction) {
	var used atomic.Bool
	f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
		if len(p.Body) > 0 && !used.Swap(true) {
			return action
		}
		return simbroker.Accept
	})
}

func TestUnconfirmedPublishIsSentAgainAndDeliveredOnce(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		for _, action := range []simbroker.PublishAction{simbroker.Nack, simbroker.DropBefore, simbroker.DropAfter} {
			for _, key := range []string{"", "k"} {
				f.injectOnce(action)
				f.schedule(q, key, "a", time.Minute)
				f.advanceBy(time.Minute)
				require.NoError(f, f.requireDelivery(q, "a").Ack(f.ctx))
				f.requireEmpty(q)
			}
		}
	})
}

func TestPartialFailureNamesTheUnconfirmed(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
			if strings.HasSuffix(string(p.Body), "refused") {
				return simbroker.Nack
			}
			return simbroker.Accept
		})
		err := q.Schedule(f.ctx, delayq.Message{}, delayq.Message{Key: "k"}, delayq.Message{Body: []byte("refused")}, delayq.Message{})
		var unconfirmed *delayq.UnconfirmedError
		require.ErrorAs(f, err, &unconfirmed)
		assert.Equal(f, []int{1, 2}, unconfirmed.Indexes)
	})
}

func TestOutageIsNotAddedToTheDelay(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.SetDown(true)
		f.DropConnections()
		done := make(chan error)
		go func() { done <- q.Schedule(f.ctx, delayq.Message{After: time.Minute, Body: []byte("a")}) }()
		f.advanceBy(50 * time.Second)
		require.Error(f, q.Health(f.ctx))
		f.SetDown(false)
		require.NoError(f, <-done)
		f.advanceBy(10 * time.Second)
		f.requireDelivery(q, "a")
	})
}

func TestTimedOutScheduleIsNotSentLater(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.SetDown(true)
		f.DropConnections()
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		require.ErrorIs(f, q.Schedule(ctx, delayq.Message{}), context.DeadlineExceeded)
		f.SetDown(false)
		f.waitForReconnect()
		f.requireEmpty(q)
	})
}

func TestConnectionLossDoesNotDeadLetter(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "", "held", 0)
		f.schedule(q, "", "neighbour", 0)
		for range 25 {
			d := f.requireDelivery(q, "held")
			f.DropConnections()
			f.waitForReconnect()
			require.ErrorIs(f, d.Ack(f.ctx), delayq.ErrStale)
		}
		f.requireDelivery(q, "held")
		f.requireDelivery(q, "neighbour")
	})
}

func TestOnlyPoisonMessageIsDeadLettered(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		for _, body := range []string{"slow 1", "slow 2", "poison", "slow 3"} {
			f.schedule(q, "", body, 0)
		}
		// Handlers run concurrently. A slow one takes 10 s, and the poison message kills the process
		// immediately.
		handled, killCount := map[string]bool{}, 0
		for p := f.startProcess(nil); len(handled) < 3; require.Less(f, killCount, 20) {
			var running []*delayq.Delivery
			for second := 0; second < 10 && !p.isKilled(); second++ {
				for d, err := p.TryReceive(f.ctx); err == nil; d, err = p.TryReceive(f.ctx) {
					if running = append(running, d); string(d.Body) == "poison" {
						p.kill()
						break
					}
				}
				f.advanceBy(time.Second)
			}
			if p.isKilled() {
				killCount++
				p = f.startProcess(nil)
				continue
			}
			for _, d := range running {
				require.NoError(f, d.Ack(f.ctx))
				handled[string(d.Body)] = true
			}
		}
		for p := f.startProcess(nil); ; p = f.startProcess(nil) {
			if _, err := p.TryReceive(f.ctx); err != nil {
				break
			}
			p.kill()
			killCount++
		}
		f.advanceBy(0)
		assert.Equal(f, 10, killCount)
		assert.Equal(f, delayq.ReasonAbandoned, f.requireDelivery(q.Dead(), "poison").Reason)
		f.requireEmpty(q.Dead())
	})
}

func TestUndecodableMessageIsDeadLetteredIntact(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("")
		f.runOnChannel(func(ch transport.Channel) error {
			return ch.Publish(readyQueue, "", false, false, amqp.Publishing{Body: []byte("foreign"), Headers: amqp.Table{"n": int64(7)}})
		})
		f.schedule(q, "", "ours", 0)
		f.requireDelivery(q, "ours")
		f.advanceBy(0)
		d := f.requireDelivery(q.Dead(), "foreign")
		assert.Contains(f, d.Reason, "not written by delayq")
		require.NoError(f, d.Retry(f.ctx, 0))
		assert.Equal(f, map[string]string{"n": "7"}, f.requireDelivery(q, "foreign").Header)
	})
}

func TestDeletedQueuesAreDeclaredAgain(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		q := f.openHandle("")
		received := f.startReceiver(q)
		var expected []string
		for _, queue := range []string{"", readyQueue, "delayq1.rung-9500ms-v2.q"} {
			if queue != "" {
				require.Contains(f, f.Queues(), queue)
				f.DeleteQueue(queue)
			}
			f.schedule(q, "", "now", 0)
			f.schedule(q, "", "later", 10*time.Second)
			f.waitForReconnect()
			f.advanceBy(10*time.Second - 1)
			expected = append(expected, "now")
			require.Equal(f, expected, received())
			f.advanceBy(1)
			expected = append(expected, "later")
			require.Equal(f, expected, received())
		}
	})
}

func TestUnprovisionedTTLQueueErrorNamesTheFix(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		f.schedule(f.openHandle(""), "", "first", 10*time.Second)
		q := f.openHandle("&declare=false")
		f.schedule(q, "", "second", 10*time.Second)
		require.ErrorContains(f, q.Schedule(f.ctx, delayq.Message{After: time.Hour}), "delayq provision")
	})
}

func TestDistinctDelaysStayWithinTheQueueBudget(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		msgs := make([]delayq.Message, 5000)
		for i := range msgs {
			msgs[i].After = time.Duration(i*i) * 12_345 * time.Millisecond // up to 9.8 years
		}
		require.NoError(f, f.openHandle("").Schedule(f.ctx, msgs...))
		ttlQueues := slices.DeleteFunc(f.Queues(), func(name string) bool { return !strings.Contains(name, "rung") })
		assert.Greater(f, len(ttlQueues), 90)
		assert.LessOrEqual(f, len(ttlQueues), 100)
		assert.Len(f, f.Queues(), len(ttlQueues)+5)
	})
}

func TestFixedDelay(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		q := f.openHandle("&fixed=30m")
		f.schedule(q, "", "a", 30*time.Minute)
		assert.Len(f, f.Queues(), 6)
		f.advanceBy(30*time.Minute - 1)
		f.requireEmpty(q)
		f.advanceBy(1)
		f.requireDelivery(q, "a")
	})
}

func TestStalledReceiverRequeuesItsBuffer(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		stalled, other := f.openHandle(""), f.openHandle("")
		var expected []string
		for i := range 50 {
			expected = append(expected, strconv.Itoa(i))
			f.schedule(stalled, "", expected[i], 0)
		}
		require.NoError(f, f.requireDelivery(stalled, "0").Ack(f.ctx))
		received := f.startReceiver(other)
		require.Empty(f, received())
		f.advanceBy(2 * time.Second)
		assert.ElementsMatch(f, expected[1:], received())
	})
}

func TestReceiverRespectsMaxBytes(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("&max_bytes=1MiB")
		body := strings.Repeat("x", 100<<10)
		for range 50 {
			f.schedule(q, "", body, 0)
		}
		for remaining := 49; remaining >= 0; remaining-- {
			require.NoError(f, f.requireDelivery(q, body).Ack(f.ctx))
			f.advanceBy(0)
			f.runOnChannel(func(ch transport.Channel) error {
				queued, err := transport.CountMessages(ch, readyQueue)
				assert.LessOrEqual(f, remaining-queued, 15, "prefetched messages")
				return err
			})
		}
	})
}

func TestPluginURLOnAStockBroker(t *testing.T) {
	runWithMockClock(t, "amqp+plugin", func(f *fixture) {
		stock := simbroker.New(f.clock)
		defer stock.Close()
		_, err := delayq.Open(f.ctx, "amqp+plugin://sim/", topology.WithDialer(stock.Dial))
		require.ErrorContains(f, err, "rabbitmq_delayed_message_exchange")
		require.ErrorContains(f, err, "amqp://")
	})
}

func TestRepublishOverASlowConnection(t *testing.T) {
	for _, delay := range []time.Duration{100 * time.Millisecond, 400 * time.Millisecond, 600 * time.Millisecond} {
		t.Run(delay.String(), func(t *testing.T) {
			runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
				var declareCount atomic.Int64
				producer := f.openWithRetries(f.Dial, "")
				f.schedule(producer, "k", "a", 47*time.Hour)
				require.NoError(f, producer.Close())
				time.Sleep(day - time.Hour) // with no open handle, whose renewals are slow to simulate
				require.Zero(f, f.Depth(readyQueue), "the message arrived before the receiver started")
				f.startReceiver(f.openWithRetries(newSlowDeclareDialer(f.Dial, func(string, <-chan struct{}) { declareCount.Add(1); time.Sleep(delay) }), ""))
				time.Sleep(time.Hour + 5*time.Minute)
				assert.Zero(f, f.Depth(readyQueue), "still not republished after %d declarations", declareCount.Load())
			})
		})
	}
}

func TestTryReceiveDrainsInAnAlarm(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		q := f.openHandle("&ack_timeout=1m")
		f.schedule(q, "", "slow", 0)
		f.schedule(q, "", "plain", 2*time.Minute)
		f.requireDelivery(q, "slow")
		f.SetAlarm(true)
		defer f.SetAlarm(false)
		f.advanceBy(time.Minute)
		f.advanceBy(time.Minute)
		_, err := q.TryReceive(f.newTimeoutContext(10 * time.Second))
		require.NoError(f, err)
	})
}

func TestOpenMeetsItsDeadline(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		start := time.Now()
		dial := newSlowDeclareDialer(f.Dial, func(_ string, aborted <-chan struct{}) { <-aborted })
		_, err := delayq.Open(f.newTimeoutContext(100*time.Millisecond), "amqp://sim/", topology.WithDialer(dial))
		require.ErrorIs(f, err, context.DeadlineExceeded)
		assert.Less(f, time.Since(start), 300*time.Millisecond)
	})
}

func TestScheduleNamesARefusalAfterAReconnect(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		require.NoError(f, f.openHandle("").Close())
		q := f.openHandle("&declare=false")
		f.DeleteQueue(readyQueue)
		require.ErrorContains(f, q.Schedule(f.newTimeoutContext(time.Minute), delayq.Message{}), "provision")
	})
}
