package policytest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

// countConnections returns the broker's number of connections to the vhost of queueURL.
func countConnections(t *testing.T, queueURL string) int {
	t.Helper()
	parsed, err := url.Parse(queueURL)
	require.NoError(t, err)
	output, err := sharedNode.Ctl("list_connections", "vhost")
	require.NoError(t, err)
	return strings.Count(output, strings.TrimPrefix(parsed.Path, "/"))
}

// useEveryRole makes queue open all of its connections, and leaves it empty.
func useEveryRole(ctx context.Context, queue delayq.Delayer) error {
	if err := queue.Schedule(ctx, delayq.Message{Key: "key"}); err != nil {
		return err
	}
	delivery, err := queue.Receive(ctx)
	if err != nil {
		return err
	}
	if err := delivery.DeadLetter(ctx, deadLetterReason); err != nil {
		return err
	}
	if delivery, err = queue.Dead().Receive(ctx); err != nil {
		return err
	}
	_, err = queue.Stats(ctx)
	return errors.Join(err, delivery.Ack(ctx))
}

// An alarm affects every vhost, so this test does not run in parallel.
func TestTwentyHandlesShareConnectionsDuringAlarm(t *testing.T) {
	const handleCount, roleCount, maxConnectionCount = 20, 6, 8
	baseURL := rabbitBackend.createVhost(t, vhostConfig{})
	queues := make([]delayq.Delayer, handleCount)
	var users errgroup.Group
	for index := range queues {
		queues[index] = openQueue(t, fmt.Sprint(baseURL, index))
		users.Go(func() error { return useEveryRole(newContext(t, operationTimeout), queues[index]) })
	}
	require.NoError(t, users.Wait())
	require.Equal(t, roleCount, countConnections(t, baseURL))
	for _, queue := range queues {
		scheduleMessages(t, queue, delayq.Message{Body: []byte("before")})
	}

	raiseMemoryAlarm(t, sharedNode)
	clearMemoryAlarmOnce := sync.OnceFunc(func() { clearMemoryAlarm(t, sharedNode) })
	defer clearMemoryAlarmOnce()
	// The broker blocks a connection only after it has read a publish, which it may confirm.
	var err error
	for attempt := 0; attempt < 10 && err == nil; attempt++ {
		err = queues[0].Schedule(newContext(t, quietPeriod), delayq.Message{Body: []byte("before")})
	}
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "alarm")
	var producers errgroup.Group
	for _, queue := range queues[1:] {
		producers.Go(func() error {
			return queue.Schedule(newContext(t, operationTimeout), delayq.Message{Body: []byte("during")})
		})
	}
	require.NoError(t, queues[0].Close())
	queues[0] = openQueue(t, fmt.Sprint(baseURL, 0))
	for index, queue := range queues {
		delivery, err := queue.Receive(newContext(t, operationTimeout))
		require.NoError(t, err, "handle %d", index)
		require.Equal(t, "before", string(delivery.Body))
		require.NoError(t, delivery.Ack(t.Context()))
	}
	require.LessOrEqual(t, countConnections(t, baseURL), maxConnectionCount)

	clearMemoryAlarmOnce()
	require.NoError(t, producers.Wait())
	for _, queue := range queues[1:] {
		require.Equal(t, "during", string(requireDelivery(t, queue).Body))
	}
}
