package faulttest

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keystream"
	"github.com/delayq/delayq/internal/amqp/transport"
)

const (
	// rewrittenKeyCount keys belong to each child. Message n of a child has its key n%rewrittenKeyCount.
	rewrittenKeyCount = 10 * batchSize
	numbersPerChild   = 1e9
)

// keyPadding makes the key stream grow quickly with few messages.
var keyPadding = map[string]string{"padding": strings.Repeat("x", 1<<10)}

func formatRewrittenKey(n uint64) string {
	return formatKey(n - n%numbersPerChild + n%rewrittenKeyCount)
}

// rewriteKeys is the role that replaces a batch of its keys every Duration, and cancels the first of each batch.
func rewriteKeys(ctx context.Context, q delayq.Delayer, s *childConfig) error {
	callCtx := context.WithoutCancel(ctx)
	for first, ticks := s.FirstNumber, time.Tick(s.Duration); ctx.Err() == nil; first += batchSize {
		msgs := newMessages(time.Hour, makeRange(first, batchSize)...)
		for i := range msgs {
			msgs[i].Key, msgs[i].Header = formatRewrittenKey(first+uint64(i)), keyPadding
		}
		if err := scheduleAndReport(callCtx, q, msgs...); err != nil {
			return err
		}
		reportEvents(event{Kind: cancelStarted, N: first})
		if err := q.Cancel(callCtx, msgs[0].Key); err != nil {
			return err
		}
		reportEvents(event{Kind: cancelConfirmed, N: first})
		<-ticks
	}
	return nil
}

// keyModel holds the bodies that each key may have, where "" means no message. A key has more than one
// only while a call is unconfirmed.
type keyModel struct {
	mu          sync.Mutex
	bodiesByKey map[string][]string
	cancelCount int
}

func (m *keyModel) recordEvent(e event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key, body := formatRewrittenKey(e.N), ""
	if e.Kind == scheduleStarted || e.Kind == scheduleConfirmed {
		body = string(encodeBody(e.N))
	}
	if e.Kind == scheduleConfirmed || e.Kind == cancelConfirmed {
		m.bodiesByKey[key] = nil
	}
	if e.Kind == cancelConfirmed {
		m.cancelCount++
	}
	m.bodiesByKey[key] = append(m.bodiesByKey[key], body)
}

func (m *keyModel) countCancels() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cancelCount
}

// readFirstOffset returns the offset of the oldest message that the broker retains in stream.
func readFirstOffset(t testing.TB, ch *amqp.Channel, stream string) int64 {
	deliveries, err := ch.Consume(stream, "first", false, false, false, false, amqp.Table{transport.StreamOffsetHeader: "first"})
	require.NoError(t, err)
	d := <-deliveries
	require.NoError(t, ch.Cancel("first", false))
	require.NoError(t, d.Ack(false))
	return transport.GetStreamOffset(&d)
}

// The broker drops the start of the stream, so the new handle needs a snapshot, and relocated content
// for the keys that are written only once.
func TestCompactionPreservesLiveKeys(t *testing.T) {
	t.Parallel()
	const retentionBytes, batchesAfterKill = 2 << 20, 10
	node, stream := rabbit.getSharedNode(t), getObjectName(t, "keys")
	runCtl(t, node, "set_policy", "--apply-to", "queues", t.Name(), "^"+regexp.QuoteMeta(stream)+"$",
		fmt.Sprintf(`{"max-length-bytes":%d,"stream-max-segment-size-bytes":%d}`, 2*retentionBytes, retentionBytes/8))
	url, model := rabbit.formatURL(t, node.Addr()), &keyModel{bodiesByKey: map[string][]string{}}
	producer, unchanged := openQueue(t, url), makeRange(0, rewrittenKeyCount)
	scheduleMessages(t, producer, newKeyedMessages(time.Hour, unchanged...))
	require.NoError(t, producer.Close())
	for _, n := range unchanged {
		model.recordEvent(event{Kind: scheduleConfirmed, N: n})
	}

	s := childConfig{Role: "rewrite keys", URL: url, Duration: 80 * time.Millisecond, FirstNumber: numbersPerChild,
		KeyLimits: keystream.Limits{RetentionBytes: retentionBytes, MinTrafficBytes: retentionBytes / 8}}
	killed := startChild(t, s, model.recordEvent)
	s.FirstNumber += numbersPerChild
	survivor := startChild(t, s, model.recordEvent)
	ch := openChannel(t, node)
	require.NoError(t, ch.Qos(1, 0, false))
	require.NoError(t, waitUntil(operationTimeout, func() error {
		return checkCondition(readFirstOffset(t, ch, stream) > 0, "the broker has not truncated the key stream")
	}))
	killed.kill(t)
	expectedCount := model.countCancels() + batchesAfterKill
	require.NoError(t, waitUntil(operationTimeout, func() error {
		return checkCondition(model.countCancels() >= expectedCount, "the surviving handle has stopped writing")
	}))
	survivor.stop(t)

	q, listed := openQueue(t, url), map[string]string{}
	for info, err := range q.ListMessages(newDefaultContext(t), delayq.Filter{}) {
		require.NoError(t, err)
		require.Contains(t, model.bodiesByKey, info.Key)
		require.NotContains(t, listed, info.Key, "listed twice")
		listed[info.Key] = string(info.Body)
	}
	require.Len(t, model.bodiesByKey, 3*rewrittenKeyCount)
	for key, expected := range model.bodiesByKey {
		assert.Contains(t, expected, listed[key], "body of %q in the listing", key)
		info, err := q.GetMessage(newDefaultContext(t), key)
		if listed[key] == "" {
			require.ErrorIs(t, err, delayq.ErrNotFound, key)
		} else {
			require.NoError(t, err, key)
			assert.Equal(t, listed[key], string(info.Body), "body of %q", key)
		}
	}
}
