package policytest

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/testnode"
)

// The sleeps in this file let the broker's own timers expire.

func TestMessageTTLPolicyLosesNoMessage(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		for name, test := range map[string]struct {
			keyed         bool
			receiverCount int
		}{
			"unkeyed":         {false, 1},
			"keyed":           {true, 1},
			"three_receivers": {false, 3},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				url := b.createVhost(t, vhostConfig{policy: object{"message-ttl": 2000}})
				producer, messages := openQueue(t, url), newMessages(20, time.Second, test.keyed)
				scheduleMessages(t, producer, messages...)
				time.Sleep(7 * time.Second)
				assertStats(t, producer, len(messages), 0)
				require.NoError(t, producer.Close())

				receivers := make([]delayq.Delayer, test.receiverCount)
				for index := range receivers {
					receivers[index] = openQueue(t, url)
				}
				receiveAll(t, listBodies(messages), operationTimeout, receivers...)
				for _, receiver := range receivers {
					require.NoError(t, receiver.Close())
				}

				// A later receiver must not restore the same messages again.
				laterReceiver := openQueue(t, url)
				requireNoDelivery(t, laterReceiver)
				assertStats(t, laterReceiver, 0, 0)
			})
		}
	})
}

func TestMessageTTLPolicyBelowTheDelayDeliversOnTime(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		queue := openQueue(t, b.createVhost(t, vhostConfig{policy: object{"message-ttl": 2000}}))
		messages := newMessages(20, 14*time.Second, false)
		scheduleMessages(t, queue, messages...)
		time.Sleep(7 * time.Second)
		receiveAll(t, listBodies(messages), operationTimeout, queue).assertOnTime(t)
	})
}

func TestDeadLetterOutlivesMessageTTLPolicy(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		url := b.createVhost(t, vhostConfig{policy: object{"message-ttl": 2000}})
		id := createDeadLetter(t, url, "order-1")
		// The second iteration shows that a restored dead letter outlives the TTL again.
		for range 2 {
			time.Sleep(5 * time.Second)
			queue := openQueue(t, url)
			assertStats(t, queue, 0, 1)
			requireDeadLetter(t, queue, id)
			requireNoDelivery(t, queue)
			require.NoError(t, queue.Close())
		}

		queue := openQueue(t, url)
		require.NoError(t, requireDeadLetter(t, queue, id).Retry(newContext(t, operationTimeout), 0))
		receiveAll(t, []string{deadLetterBody}, operationTimeout, queue)
		requireNoDelivery(t, queue.Dead())
	})
}

func TestDeadLetterOutlivesDeliveryLimitPolicy(t *testing.T) {
	const listingCount = 5
	config := vhostConfig{policy: object{"delivery-limit": 2}}
	// The broker duplicates a message if the overflow stream does not confirm it within the node's
	// timeout of 2 s, which can happen while every other test starts.
	runAloneOnBackends(t, func(t *testing.T, b backend) {
		t.Run("new_handles", func(t *testing.T) {
			t.Parallel()
			url := b.createVhost(t, config)
			id := createDeadLetter(t, url, "")
			for range listingCount {
				queue := openQueue(t, url)
				requireDeadLetter(t, queue, id)
				require.NoError(t, queue.Close())
			}
			requireOnlyDeadLetter(t, openQueue(t, url), id)
		})
		t.Run("release", func(t *testing.T) {
			t.Parallel()
			url := b.createVhost(t, config)
			id := createDeadLetter(t, url, "")
			queue := openQueue(t, url)
			for range listingCount {
				require.NoError(t, requireDeadLetter(t, queue, id).Release(newContext(t, operationTimeout)))
			}
			require.NoError(t, queue.Close())
			requireOnlyDeadLetter(t, openQueue(t, url), id)
		})
	})
}

func requireOnlyDeadLetter(t *testing.T, queue delayq.Delayer, id delayq.ID) {
	t.Helper()
	assertStats(t, queue, 0, 1)
	requireDeadLetter(t, queue, id)
	requireNoDelivery(t, queue.Dead())
}

func TestOpenHandleKeepsQueuesUnderExpiresPolicy(t *testing.T) {
	const delay = 66 * time.Second
	config := vhostConfig{policy: object{"expires": 45_000}}
	runOnBackends(t, func(t *testing.T, b backend) {
		t.Run("producer_receives", func(t *testing.T) {
			t.Parallel()
			url := b.createVhost(t, config)
			id := createDeadLetter(t, url, "")
			queue, messages := openQueue(t, url), newMessages(5, delay, false)
			scheduleMessages(t, queue, messages...)
			receiveAll(t, listBodies(messages), delay+maxLateness, queue).assertOnTime(t)
			requireDeadLetter(t, queue, id)
		})
		t.Run("only_an_idle_handle_stays_open", func(t *testing.T) {
			t.Parallel()
			url := b.createVhost(t, config)
			id := createDeadLetter(t, url, "")
			// idleHandle opens before the TTL queues exist, and never publishes to them.
			idleHandle := openQueue(t, url)
			producer, messages := openQueue(t, url), newMessages(5, delay, true)
			scheduleMessages(t, producer, messages...)
			require.NoError(t, producer.Close())
			time.Sleep(delay - time.Second)
			receiveAll(t, listBodies(messages), time.Second+maxLateness, idleHandle).assertOnTime(t)
			requireDeadLetter(t, idleHandle, id)
		})
	})
}

func TestMaxLengthPolicyLosesNoConfirmedMessage(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		for name, getDelay := range map[string]func(index int) time.Duration{
			"due_now": func(int) time.Duration { return 0 },
			// No TTL queue reaches the limit, so the ready queue fills after the confirms.
			"five_delays": func(index int) time.Duration { return time.Duration(3+index%5) * time.Second },
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				queue := openQueue(t, b.createVhost(t, vhostConfig{policy: object{"max-length": 50}}))
				messages := newMessages(200, 0, false)
				for index := range messages {
					messages[index].After = getDelay(index)
				}
				// The broker applies the limit with a lag, so only the second half is certain to meet a full queue.
				confirmed, failed := scheduleSeparately(newContext(t, operationTimeout), queue, messages[:100])
				laterConfirmed, laterFailed := scheduleSeparately(newContext(t, 2*failureTimeout), queue, messages[100:])
				confirmed = append(confirmed, laterConfirmed...)
				maps.Copy(failed, laterFailed)
				t.Logf("%d confirmed, %d failed", len(confirmed), len(failed))
				require.NotEmpty(t, confirmed)
				for body, err := range failed {
					if !assert.Regexp(t, "max-length|length limit", err.Error(), "error of %q", body) {
						break
					}
				}
				time.Sleep(getDelay(4) + time.Second)
				receiveAll(t, confirmed, operationTimeout, queue)
			})
		}
	})
}

// No Schedule publishes to a full queue. The ready queue fills when the messages fall due.
func TestMaxLengthPolicyLosesNoMessageAtItsDueTime(t *testing.T) {
	// A delay of at most 16 s uses one TTL queue, so the eight delays put 15 messages in each.
	const maxDelay = 16 * time.Second
	runOnBackends(t, func(t *testing.T, b backend) {
		queue := openQueue(t, b.createVhost(t, vhostConfig{policy: object{"max-length": 50}}))
		messages := newMessages(120, 0, false)
		for index := range messages {
			messages[index].After = maxDelay - time.Duration(index%8)*500*time.Millisecond
		}
		scheduleMessages(t, queue, messages...)
		time.Sleep(maxDelay)
		receiveAll(t, listBodies(messages), operationTimeout, queue)
	})
}

// The broker interleaves acks and nacks for a batch that fills a queue. No nack may be reported as a confirm.
func TestBatchThatOverfillsTTLQueueLosesNoConfirmedMessage(t *testing.T) {
	t.Parallel()
	queue := openQueue(t, rabbitBackend.createVhost(t, vhostConfig{policy: object{"max-length": 50}}))
	// Each of these delays starts in the TTL queue of 16 s.
	messages := newMessages(160, 0, false)
	for index := range messages {
		messages[index].After = 20*time.Second + time.Duration(index%8)*500*time.Millisecond
	}
	var confirmed []string
	for batch := range slices.Chunk(messages, 40) {
		unconfirmed := &delayq.UnconfirmedError{}
		if err := queue.Schedule(newContext(t, operationTimeout), batch...); err != nil {
			require.ErrorAs(t, err, &unconfirmed)
		}
		for index, body := range listBodies(batch) {
			if !slices.Contains(unconfirmed.Indexes, index) {
				confirmed = append(confirmed, body)
			}
		}
	}
	t.Logf("%d of %d confirmed", len(confirmed), len(messages))
	require.NotEmpty(t, confirmed)
	receiveAll(t, confirmed, 2*operationTimeout, queue)
}

func TestQueueLimitReturnsErrRefused(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		queue := openQueue(t, b.createVhost(t, vhostConfig{limits: object{"max-queues": 12}}))
		var confirmed, refused []string
		// The longest delay is first, so that each confirmed message is still waiting when the receiver starts.
		for index := range 30 {
			body := fmt.Sprintf("message-%d", index)
			delay := 16*time.Second - time.Duration(index)*500*time.Millisecond
			err := queue.Schedule(newContext(t, operationTimeout), delayq.Message{After: delay, Body: []byte(body)})
			if err == nil {
				confirmed = append(confirmed, body)
				continue
			}
			require.NotErrorIs(t, err, delayq.ErrUnconfirmed)
			require.ErrorIs(t, err, delayq.ErrRefused)
			require.Regexp(t, `queue limit.*\(12\)`, err.Error())
			refused = append(refused, body)
		}
		t.Logf("%d confirmed, %d refused", len(confirmed), len(refused))
		require.NotEmpty(t, confirmed)
		if testnode.HasNativeDelay(sharedNode.Version()) {
			assert.Empty(t, refused, "native delay needs no TTL queue")
		}
		log := receiveAll(t, confirmed, operationTimeout, queue)
		log.assertOnTime(t)
		for _, body := range refused {
			assert.NotContains(t, log, body, "a refused message was delivered")
		}
	})
}
