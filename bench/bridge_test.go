package main

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq/internal/testnode"
)

// BenchmarkBridgeLateness offers b.N persistent messages of 128 bytes to a bridge
// process at 2,000 a second, with delays uniform in 1 to 16 s. Lateness counts
// from the planned due time, so that it includes producer stalls.
func BenchmarkBridgeLateness(b *testing.B) {
	const interval = time.Second / 2000
	conn, deliveries := startBridge(b)
	producer, err := conn.Channel()
	require.NoError(b, err)
	require.NoError(b, producer.Confirm(false))
	b.ResetTimer()

	var group errgroup.Group
	group.Go(func() error {
		random, start := rand.New(rand.NewPCG(1, 2)), time.Now()
		for i := range b.N {
			sendTime := start.Add(time.Duration(i) * interval)
			time.Sleep(time.Until(sendTime))
			delay := time.Duration(1000+random.Int64N(15_000)) * time.Millisecond
			body := make([]byte, 128)
			binary.BigEndian.PutUint64(body, uint64(sendTime.Add(delay).UnixNano()))
			msg := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body, Headers: amqp.Table{"x-delay": delay.Milliseconds()}}
			if err := producer.Publish("in", "", false, false, msg); err != nil {
				return err
			}
		}
		return nil
	})
	lateness := make([]time.Duration, b.N)
	for i := range lateness {
		d := receiveDelivery(b, deliveries)
		lateness[i] = time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(d.Body))))
		if d.DeliveryTag%100 == 0 {
			require.NoError(b, d.Ack(true))
		}
	}
	require.NoError(b, group.Wait())
	slices.Sort(lateness)
	require.GreaterOrEqual(b, lateness[0], time.Duration(0), "a message was early")
	b.ReportMetric(0, "ns/op") // the send schedule decides it
	for unit, index := range map[string]int{"p50-ms": b.N / 2, "p99-ms": b.N * 99 / 100, "max-ms": b.N - 1} {
		b.ReportMetric(lateness[index].Seconds()*1000, unit)
	}
}

// startBridge starts a node and a bridge from the exchange "in" to a quorum queue.
// It returns a producer's connection and that queue's deliveries.
func startBridge(b *testing.B) (*amqp.Connection, <-chan amqp.Delivery) {
	node := testnode.Start(b)
	binary := filepath.Join(b.TempDir(), "delayq")
	output, err := exec.CommandContext(b.Context(), "go", "build", "-C", "..", "-o", binary, "./cmd/delayq").CombinedOutput()
	require.NoError(b, err, "%s", output)
	dial := func() *amqp.Connection {
		conn, err := amqp.Dial(node.URL())
		require.NoError(b, err)
		b.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	ch, err := dial().Channel()
	require.NoError(b, err)
	require.NoError(b, ch.ExchangeDeclare("in", "fanout", true, false, false, false, nil))
	_, err = ch.QueueDeclare("out", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	require.NoError(b, err)
	require.NoError(b, ch.QueueBind("out", "", "amq.fanout", false, nil))
	require.NoError(b, ch.Qos(1000, 0, false))
	deliveries, err := ch.Consume("out", "", false, false, false, false, nil)
	require.NoError(b, err)

	ctx, kill := context.WithCancel(b.Context())
	bridge := exec.CommandContext(ctx, binary, "bridge", "--url", node.URL(), "--from", "in", "--to", "amq.fanout")
	bridge.Stderr = os.Stderr
	b.Cleanup(func() {
		kill()
		_ = bridge.Wait() // reports the kill
	})
	require.NoError(b, bridge.Start())

	// The broker returns the first message until the bridge has bound its queue.
	require.NoError(b, ch.Confirm(false))
	returns := ch.NotifyReturn(make(chan amqp.Return, 1))
	for deadline := time.Now().Add(time.Minute); ; <-returns {
		confirm, err := ch.PublishWithDeferredConfirm("in", "", true, false, amqp.Publishing{})
		require.NoError(b, err)
		require.True(b, confirm.Wait())
		if len(returns) == 0 {
			break
		}
		require.True(b, time.Now().Before(deadline), "the bridge did not start within a minute")
		time.Sleep(100 * time.Millisecond)
	}
	receiveDelivery(b, deliveries)
	return dial(), deliveries
}

func receiveDelivery(b *testing.B, deliveries <-chan amqp.Delivery) (d amqp.Delivery) {
	select {
	case d = <-deliveries:
		require.NotZero(b, d.DeliveryTag, "the consumer's connection closed")
	case <-time.After(time.Minute):
		require.FailNow(b, "no delivery within a minute")
	}
	return d
}
