package faulttest

import (
	"context"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// keysPerCall sets how many key records share one message of the stream.
const keysPerCall = 100

// scheduleKeys is the role that schedules Count keyed messages with a delay of Duration.
func scheduleKeys(ctx context.Context, q delayq.Delayer, s *childConfig) error {
	for chunk := range slices.Chunk(makeRange(s.FirstNumber, s.Count), keysPerCall) {
		if err := q.Schedule(ctx, newKeyedMessages(s.Duration, chunk...)...); err != nil {
			return err
		}
	}
	return nil
}

func isUncancelled(n uint64) bool { return n%10 == 0 }

// cancelKeys is the role that cancels nine in ten of Count messages.
func cancelKeys(ctx context.Context, q delayq.Delayer, s *childConfig) error {
	for chunk := range slices.Chunk(slices.DeleteFunc(makeRange(s.FirstNumber, s.Count), isUncancelled), keysPerCall) {
		if err := q.Cancel(ctx, formatKeys(chunk)...); err != nil {
			return err
		}
	}
	return nil
}

func formatKeys(numbers []uint64) (keys []string) {
	for _, n := range numbers {
		keys = append(keys, formatKey(n))
	}
	return keys
}

func TestCancelAcrossProcesses(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		s := childConfig{URL: b.formatURL(t, b.getSharedNode(t).Addr()), Count: selectByTestSize(3000, 100_000), Duration: selectByTestSize(5*time.Second, 15*time.Second)}
		s.Role = "schedule keys"
		startChild(t, s, nil).wait(t)
		allDue := time.Now().Add(s.Duration)
		s.Role = "cancel keys"
		startChild(t, s, nil).wait(t)

		counter := newDeliveryCounter()
		c := startChild(t, childConfig{Role: "work", URL: s.URL}, counter.recordEvent)
		uncancelled := slices.DeleteFunc(makeRange(0, s.Count), func(n uint64) bool { return !isUncancelled(n) })
		counter.waitForCount(t, len(uncancelled))
		time.Sleep(time.Until(allDue))
		c.stop(t)
		counter.requireExactlyOnce(t, uncancelled)
		q := openQueue(t, s.URL)
		requireNoDelivery(t, q, time.Second)
		requireNoDelivery(t, q.Dead(), 0)
	})
}

func TestUnkeyedUseCreatesNoStream(t *testing.T) {
	t.Parallel()
	node := rabbit.getSharedNode(t)
	q, ctx := openQueue(t, rabbit.formatURL(t, node.Addr())), newDefaultContext(t)
	findStream := func() error {
		return discardValue(openChannel(t, node).QueueDeclarePassive(getObjectName(t, "keys"), true, false, false, false, nil))
	}
	scheduleMessages(t, q, newMessages(2*time.Second, 1))
	require.NoError(t, requireDelivery(t, q).Retry(ctx, 0))
	require.NoError(t, requireDelivery(t, q).Release(ctx))
	require.NoError(t, requireDelivery(t, q).DeadLetter(ctx, "test reason"))
	require.NoError(t, requireDelivery(t, q.Dead()).Retry(ctx, 0))
	requireDeliveries(t, q, 1)
	require.NoError(t, discardValue(q.Stats(ctx)))
	require.NoError(t, q.Health(ctx))

	var amqpError *amqp.Error
	require.ErrorAs(t, findStream(), &amqpError)
	assert.Equal(t, amqp.NotFound, amqpError.Code)
	require.NoError(t, q.Cancel(ctx, "first key"))
	require.NoError(t, findStream(), "the stream exists under this name after the first keyed call")
}

// The memory bound is stated for a stream of replayRecordCount records.
const replayRecordCount, maxReplayMiB = 1_000_000, 256

// A new receiver must apply a Cancel that follows a long run of records with no snapshot. Most of
// them are written directly, because scheduling as many messages takes minutes.
func TestNewReceiverReplaysKeys(t *testing.T) {
	const singleRecordCount = 5000 // over twice the stream consumer's prefetch
	t.Parallel()
	url := rabbit.formatURL(t, rabbit.getSharedNode(t).Addr())
	producer := openQueue(t, url)
	scheduleMessages(t, producer, newKeyedMessages(0, 1, 2))
	s := childConfig{Count: 5000, Duration: time.Hour, FirstNumber: 10}
	require.NoError(t, scheduleKeys(t.Context(), producer, &s))
	require.NoError(t, cancelKeys(t.Context(), producer, &s))
	require.NoError(t, producer.Close()) // so that it writes no snapshot of the following records
	appendKeyRecords(t, singleRecordCount, 1)
	appendKeyRecords(t, replayRecordCount-singleRecordCount, 10*keysPerCall)
	require.NoError(t, openQueue(t, url).Cancel(newDefaultContext(t), formatKey(1)))

	counter := newDeliveryCounter()
	c := startChild(t, childConfig{Role: "work", URL: url}, counter.recordEvent)
	counter.waitForCount(t, 1)
	c.stop(t)
	c.assertPeakMemory(t, maxReplayMiB)
	counter.requireExactlyOnce(t, []uint64{2})
}

// appendKeyRecords writes an intent and a commit for each of recordCount/2 new keys to t's key stream.
func appendKeyRecords(t testing.TB, recordCount, recordsPerMessage int) {
	const messagesPerConfirm = 500
	ch, stream := openChannel(t, rabbit.getSharedNode(t)), getObjectName(t, "keys")
	require.NoError(t, ch.Confirm(false))
	var e wire.Envelope
	for index, messageCount := 0, 1; index < recordCount; messageCount++ {
		now := time.Now()
		body := wire.EncodeKeyBatchHeader(now.UnixNano())
		for end := min(index+recordsPerMessage, recordCount); index < end; index++ {
			record := e.NewKeyRecord(wire.KeyCommit)
			if index%2 == 0 {
				e = wire.Envelope{Token: wire.NewToken(), Seq: wire.ReserveSequence(1), Due: now.Add(time.Hour).UnixNano(), Attempt: 1}
				e.Key = formatKey(e.Seq)
				record = e.NewKeyRecord(wire.KeyIntent)
				record.Content = e.Encode()
			}
			body = record.AppendTo(body)
		}
		confirmation, err := ch.PublishWithDeferredConfirm("", stream, false, false, amqp.Publishing{Body: body})
		require.NoError(t, err)
		if messageCount%messagesPerConfirm == 0 || index == recordCount {
			require.True(t, confirmation.Wait())
		}
	}
}

// A receiver evicts a finished key after 5 minutes, so its memory must stop growing then. A test
// in internal/amqp/keyindex asserts the same for the key index, on simulated time.
func BenchmarkKeyMemoryIsBounded(b *testing.B) {
	const keysPerTick, tick, minuteCount, plateauMinute = 50, 100 * time.Millisecond, 8, 6
	url := rabbit.formatURL(b, rabbit.getSharedNode(b).Addr())
	q, counter := openQueue(b, url), newDeliveryCounter()
	c := startChild(b, childConfig{Role: "work", URL: url}, counter.recordEvent)

	var peaks []int64
	var uncancelled []uint64
	ticks, next := time.Tick(tick), uint64(0)
	for range minuteCount {
		for range time.Minute / tick {
			<-ticks
			numbers := makeRange(next, keysPerTick)
			next += keysPerTick
			scheduleMessages(b, q, newKeyedMessages(15*time.Second, numbers...))
			require.NoError(b, q.Cancel(b.Context(), formatKeys(numbers[:keysPerTick/2])...))
			uncancelled = append(uncancelled, numbers[keysPerTick/2:]...)
		}
		peaks = append(peaks, c.peakMiB.Load())
	}
	counter.waitForCount(b, len(uncancelled))
	c.stop(b)
	counter.requireExactlyOnce(b, uncancelled)
	b.Log("peak memory in MiB after each minute:", peaks)
	assert.LessOrEqual(b, peaks[minuteCount-1], peaks[plateauMinute-1]*115/100)
}
