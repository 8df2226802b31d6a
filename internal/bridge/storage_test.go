package bridge

import (
	"context"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
)

// testServiceQueueIsUntouched starts a bridge with the URL of a service's queue,
// and has its producer use the service's keys.
func testServiceQueueIsUntouched(t *testing.T, f *fixture) {
	f.cfg.Queue = ""
	service := f.openQueue()
	require.NoError(t, service.Schedule(f.ctx,
		delayq.Message{Body: []byte("ready")},
		delayq.Message{Body: []byte("same key"), Key: "a", After: time.Second},
		delayq.Message{Body: []byte("cancelled key"), Key: "b", After: time.Second}))
	f.startBridge()
	f.publishToSource("", amqp.Table{cancelHeader: "b"})
	f.publishToSource("bridged", amqp.Table{keyHeader: "a", delayHeader: int32(1500)})
	f.requireBody("bridged")

	ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
	defer cancel()
	var bodies []string
	for range 3 {
		d, err := service.Receive(ctx)
		require.NoError(t, err)
		assert.Equal(t, 1, d.Attempt)
		require.NoError(t, d.Ack(ctx))
		bodies = append(bodies, string(d.Body))
	}
	assert.ElementsMatch(t, []string{"ready", "same key", "cancelled key"}, bodies)
	_, err := service.Dead().TryReceive(ctx)
	assert.ErrorIs(t, err, delayq.ErrEmpty)
}

// testExplicitQueueNeedsFlag leaves a message in the URL's queue, as releases
// without Config.Queue did.
func testExplicitQueueNeedsFlag(t *testing.T, f *fixture) {
	require.NoError(t, f.openBridge().Close())
	p := storedMessage{f.cfg.From, f.cfg.To, "k", amqp.Publishing{Body: []byte("stored")}}
	message, err := p.encodeMessage()
	require.NoError(t, err)
	require.NoError(t, f.openQueue().Schedule(f.ctx, message))

	withoutQueue := f.cfg
	withoutQueue.Queue = ""
	for range 2 { // the first failure must not declare the default queue
		_, err := Open(f.ctx, withoutQueue, discardLogs, topology.WithDialer(f.dial))
		require.ErrorIs(t, err, delayq.ErrInvalid)
		require.ErrorContains(t, err, "--queue")
	}
	f.startBridge()
	f.requireBody("stored")
}

func testLongSourceName(_ *testing.T, f *fixture) {
	for _, c := range []struct{ from, queue string }{
		{strings.Repeat("x", 194), ""},
		{strings.Repeat("订", 85), ""},
		{strings.Repeat("x", 255), f.cfg.Queue},
	} {
		f.cfg.From, f.cfg.Queue = c.from, c.queue
		stop := f.startBridge()
		f.publishToSource(c.from, nil)
		f.requireBody(c.from)
		stop()
	}
}

func TestOnlyNamesOverTheLimitAreShortened(t *testing.T) {
	from := strings.Repeat("x", delayq.MaxNameBytes)
	assert.Equal(t, "delayq1.bridge-intake."+from, newObjectNames(from).source)
	assert.Equal(t, "bridge."+from[:193], DefaultQueue(from[:193]))

	assert.NotEqual(t, newObjectNames(from+"a").source, newObjectNames(from+"b").source)
	assert.NotEqual(t, DefaultQueue(from+"a"), DefaultQueue(from+"b"))
	// Messages wait under these names for years.
	assert.Equal(t, "bridge."+from[:153]+"~941ea0c27c1e8e6d8f7c4f3a2065dc5c", DefaultQueue(from))
}

// testProvisioned declares what DefaultQueue and Topology describe, and nothing else.
func testProvisioned(t *testing.T, f *fixture) {
	f.cfg.Queue = ""
	base, _, _ := strings.Cut(f.cfg.URL, "?")
	spec, err := topology.ParseQueueSpec(base + "?queue=" + url.QueryEscape(DefaultQueue(f.cfg.From)))
	require.NoError(t, err)
	topology := Topology(f.cfg.From)
	topology.Add(spec.Core)
	topology.Add(spec.Streams)
	require.NoError(t, topology.Declare(f.ch))
	// An expires policy deletes this queue, which has no consumer.
	_, err = f.ch.QueueDelete(newObjectNames(f.cfg.From).oversize, false, false, false)
	require.NoError(t, err)

	f.cfg.URL = base + "?declare=false"
	f.startBridge()
	f.publishToSource("provisioned", nil)
	f.requireBody("provisioned")
}
