package policytest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// runRoundTrip returns the first error of Open, Schedule and Receive for a keyed message.
func runRoundTrip(t *testing.T, url string) error {
	queue, err := tryOpenQueue(t, url)
	if err != nil {
		return err
	}
	if err := queue.Schedule(newContext(t, operationTimeout/2), newMessages(1, 2*time.Second, true)...); err != nil {
		return err
	}
	_, err = queue.Receive(newContext(t, operationTimeout/2))
	return err
}

func TestErrorNamesMissingReadPermission(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		err := runRoundTrip(t, b.createVhost(t, vhostConfig{readPattern: `^(?!delayq1\.keys-v2\.)`}))
		require.ErrorContains(t, err, "ACCESS_REFUSED")
		require.ErrorContains(t, err, "delayq1.keys-v2.orders")
	})
}

func TestErrorNamesChannelLimit(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b backend) {
		require.ErrorContains(t, runRoundTrip(t, b.createVhost(t, vhostConfig{})+"&channel_max=1"), "channel_max")
	})
}

// An alarm affects every vhost, so this test does not run in parallel.
func TestErrorNamesMemoryAlarm(t *testing.T) {
	queue := openQueue(t, rabbitBackend.createVhost(t, vhostConfig{}))
	scheduleMessages(t, queue, delayq.Message{})

	raiseMemoryAlarm(t, sharedNode)
	defer clearMemoryAlarm(t, sharedNode)
	// The broker blocks a connection only after it has read a publish, which it may confirm.
	var err error
	for attempt := 0; attempt < 10 && err == nil; attempt++ {
		err = queue.Schedule(newContext(t, quietPeriod), delayq.Message{})
	}
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "alarm")
	require.ErrorContains(t, err, "memory")
}
