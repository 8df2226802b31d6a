package upgradetest

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func listKeys(t *testing.T, queue delayq.Delayer) (keys []string) {
	t.Helper()
	for info, err := range queue.ListMessages(newContext(t, operationTimeout), delayq.Filter{}) {
		require.NoError(t, err)
		keys = append(keys, info.Key)
	}
	return keys
}

func scheduleIfAbsent(t *testing.T, queue delayq.Delayer, m message) {
	t.Helper()
	require.NoError(t, queue.Schedule(newContext(t, operationTimeout),
		delayq.Message{At: m.At, Key: m.Key, Header: m.Header, Body: []byte(m.Body), IfAbsent: true}))
}

func newReplacement(key string, due time.Time) message {
	m := newMessage("replacement of "+key, due)
	m.Key = key
	return m
}

// The released code stored no copy of a message in its key stream, so only IfAbsent sees its keys.
func TestInspectionOfReleasedKeys(t *testing.T) {
	runOnUpgradePaths(t, func(t *testing.T, f fixture) {
		due := time.Now().Add(setupDelay)
		kept := newKeyedMessage("kept", due)
		releasedCLI.scheduleMessages(t, f.releasedURL, kept, newKeyedMessage("cancelled", due), newKeyedMessage("replaced", due))

		queue, ctx := openQueue(t, f.currentURL), newContext(t, operationTimeout)
		_, err := queue.GetMessage(ctx, kept.Key)
		require.ErrorIs(t, err, delayq.ErrNotFound)
		require.ErrorIs(t, queue.RescheduleMessage(ctx, kept.Key, time.Now()), delayq.ErrNotFound)
		scheduleIfAbsent(t, queue, newReplacement(kept.Key, dueNow))
		assert.Empty(t, listKeys(t, queue))

		afterCancel, replacement := newReplacement("cancelled", due), newReplacement("replaced", due)
		require.NoError(t, queue.Cancel(ctx, afterCancel.Key))
		scheduleIfAbsent(t, queue, afterCancel)
		scheduleMessage(t, queue, replacement)
		assert.Equal(t, []string{afterCancel.Key, replacement.Key}, listKeys(t, queue))
		requireDeliveries(t, queue, kept, afterCancel, replacement)
	})
}

// A retry moves a key to the current key stream, where both releases can still cancel and replace it.
func TestRetryAdoptsReleasedKeys(t *testing.T) {
	runOnUpgradePaths(t, func(t *testing.T, f fixture) {
		keys := []string{"rescheduled", "cancelled by the current code", "cancelled by the released code", "replaced"}
		var messages []message
		for _, key := range keys {
			messages = append(messages, newKeyedMessage(key, dueNow))
		}
		releasedCLI.scheduleMessages(t, f.releasedURL, messages...)
		queue, ctx := openQueue(t, f.currentURL), newContext(t, operationTimeout)
		for range keys {
			delivery, err := queue.Receive(ctx)
			require.NoError(t, err)
			require.NoError(t, delivery.Retry(ctx, time.Hour))
		}
		assert.ElementsMatch(t, keys, listKeys(t, queue))

		replacement := newReplacement(keys[3], dueNow)
		require.NoError(t, queue.Cancel(ctx, keys[1]))
		releasedCLI.runCommand(t, f.releasedURL, "cancel", keys[2])
		releasedCLI.scheduleMessages(t, f.releasedURL, replacement)
		assert.Equal(t, keys[:1], listKeys(t, queue))
		requireDeliveries(t, queue, replacement)

		require.NoError(t, queue.RescheduleMessage(newContext(t, operationTimeout), keys[0], time.Now()))
		delivery, err := queue.Receive(newContext(t, maxLateness))
		require.NoError(t, err)
		assert.Equal(t, keys[0], string(delivery.Body))
		assert.Equal(t, 2, delivery.Attempt)
	})
}

// The released producer commits its keys after the whole batch, when the receiver has retried the first ones.
func TestRetryDuringReleasedSchedule(t *testing.T) {
	const keyCount = 1000
	f := newFixture(t, upgradePaths["rabbit"])
	releasedCLI.scheduleMessages(t, f.releasedURL, newKeyedMessage("first", dueNow))
	queue := openQueue(t, f.currentURL)
	keys, messages := []string{"first"}, make([]message, keyCount)
	for i := range messages {
		messages[i] = newKeyedMessage(fmt.Sprint("key ", i), dueNow)
		keys = append(keys, messages[i].Key)
	}
	var retries sync.WaitGroup
	ctx := newContext(t, operationTimeout)
	retryNext := func() {
		if delivery, err := queue.Receive(ctx); assert.NoError(t, err) {
			retries.Go(func() { assert.NoError(t, delivery.Retry(ctx, time.Hour)) })
		}
	}
	retryNext()
	retries.Go(func() {
		for i := 0; i < keyCount && ctx.Err() == nil; i++ {
			retryNext()
		}
	})
	defer retries.Wait()
	releasedCLI.scheduleMessages(t, f.releasedURL, messages...)
	retries.Wait()
	assert.ElementsMatch(t, keys, listKeys(t, queue))
}

// Either message of a key may win, or both, but they must not supersede each other.
func TestBothReleasesScheduleTheSameKeys(t *testing.T) {
	const keyCount, batchSize = 500, 10
	f := newFixture(t, upgradePaths["rabbit"])
	releasedCLI.runCommand(t, f.releasedURL, "cancel", "declares topology 1 and its key stream")
	queue, due := openQueue(t, f.currentURL), time.Now().Add(setupDelay)
	released, current, pending := make([]message, keyCount), make([]delayq.Message, keyCount), map[string]bool{}
	for i := range released {
		key := fmt.Sprint("key ", i)
		released[i], current[i], pending[key] = newKeyedMessage(key, due), delayq.Message{Key: key, At: due}, true
	}
	require.NoError(t, queue.Cancel(newContext(t, operationTimeout), "opens the key streams"))
	var producers sync.WaitGroup
	defer producers.Wait()
	producers.Go(func() {
		// Each key is written once, so that no later call repairs a loss.
		for batch := range slices.Chunk(current, batchSize) {
			assert.NoError(t, queue.Schedule(newContext(t, operationTimeout), batch...))
		}
	})
	releasedCLI.scheduleMessages(t, f.releasedURL, released...)
	producers.Wait()

	ctx := newContext(t, time.Until(due)+2*maxLateness)
	for len(pending) > 0 {
		delivery, err := queue.Receive(ctx)
		require.NoError(t, err, "not delivered: %q", slices.Sorted(maps.Keys(pending)))
		delete(pending, delivery.Key)
		require.NoError(t, delivery.Ack(ctx))
	}
}
