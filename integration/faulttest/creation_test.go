package faulttest

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The broker confirms messages in a new queue before it has persisted the queue's name.
func TestKillJustAfterFirstUse(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		node := b.startCluster(t, 1, listNodeOptions()...)[0]
		q := openQueue(t, b.formatURL(t, node.Addr()))
		scheduleMessages(t, q, newMessages(0, 1), newMessages(4*time.Second, 2), newMessages(5*time.Second, 3), newMessages(6*time.Second, 4))
		require.NoError(t, errors.Join(node.Kill(), node.Restart()))
		requireDeliveries(t, q, 1, 2, 3, 4)
	})
}

// A broker that is killed within a second of creating its first stream loses its stream
// coordinator and the stream. Deleting the coordinator reproduces that state deterministically.
// Keyed calls must recover, and no message may be lost.
func TestLostStreamIsRecreated(t *testing.T) {
	t.Parallel()
	node := rabbit.startCluster(t, 1, listNodeOptions()...)[0]
	q := openQueue(t, rabbit.formatURL(t, node.Addr()))
	scheduleMessages(t, q, newKeyedMessages(0, 1))
	_, err := node.Ctl("eval", "ok = ra:force_delete_server(coordination, {rabbit_stream_coordinator, node()}).")
	require.NoError(t, errors.Join(err, node.Kill(), node.Restart()))

	scheduleMessages(t, q, newKeyedMessages(0, 2))
	requireDeliveries(t, q, 2)
	require.Contains(t, node.Log(), "Stream not found")
	require.NoError(t, requireDelivery(t, q.Dead()).Retry(newDefaultContext(t), 0))
	requireDeliveries(t, q, 1)
	require.NoError(t, waitUntil(operationTimeout, func() error { return q.Health(newDefaultContext(t)) }))
}
