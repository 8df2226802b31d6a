package faulttest

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
)

func TestStallIsReported(t *testing.T) {
	t.Parallel()
	testStallIsReported(t)
}

func BenchmarkStallIsReported(b *testing.B) {
	assertDuration(b, "report", testStallIsReported(b), 15*time.Second)
}

// testStallIsReported blocks a dead-letter worker with unroutable messages, which it retries
// after 180 s like those that are rejected at a boot. A second queue has a backlog and no fault.
func testStallIsReported(t testing.TB) (reportTime time.Duration) {
	const delay, backlogCount = 5250 * time.Millisecond, 50
	node := rabbit.getSharedNode(t)
	url := rabbit.formatURL(t, node.Addr(), "fixed="+delay.String(), "native_delay=false")
	producer := openQueue(t, url)
	declareFixedQueue(t, producer, node, delay, "fixed-4500ms")
	scheduleMessages(t, producer, newMessages(delay, makeRange(1, 40)...))
	require.NoError(t, producer.Close())
	require.NoError(t, discardValue(openChannel(t, node).QueueDelete(getObjectName(t, "ready"), false, false, false)))
	time.Sleep(delay)

	healthyURL := rabbit.formatURL(t, node.Addr()) + ".healthy"
	healthy := openQueue(t, healthyURL)
	scheduleMessages(t, healthy, newMessages(time.Hour, makeRange(0, backlogCount)...), newMessages(0, makeRange(100, backlogCount)...))

	// In one of every three rounds, a waiting message is ahead of the probe despite its priority.
	for range 4 {
		assert.Equal(t, admin.Passed, runStallCheck(t, healthyURL).Status)
		stats, err := healthy.Stats(newDefaultContext(t))
		require.NoError(t, err)
		// A renewal can hold one message of each queue at this instant.
		assert.LessOrEqual(t, stats.Waiting+stats.Ready+stats.Dead, 2*backlogCount, "Stats counts a probe")
	}

	q, startTime := openQueue(t, url), time.Now()
	doctorResult := make(chan admin.CheckResult, 1)
	go func() { doctorResult <- runStallCheck(t, url) }()
	var err error
	require.NoError(t, waitUntil(operationTimeout, func() error {
		assert.NotErrorIs(t, healthy.Health(t.Context()), delayq.ErrStalled)
		err = q.Health(t.Context())
		return checkCondition(errors.Is(err, delayq.ErrStalled), "Health reports no stall")
	}))
	reportTime = time.Since(startTime)
	require.ErrorContains(t, err, getObjectName(t, "fixed-4500ms"))
	result := <-doctorResult
	assert.Equal(t, admin.Warned, result.Status, result.Detail)
	assert.Contains(t, result.Fix, "dead_letter_worker_publisher_confirm_timeout")

	requireDeliveries(t, healthy, makeRange(100, backlogCount)...)
	require.ErrorIs(t, discardValue(healthy.Dead().TryReceive(newDefaultContext(t))), delayq.ErrEmpty)
	return reportTime
}

// runStallCheck runs doctor up to its stall check, and returns that check's result.
func runStallCheck(t testing.TB, url string) admin.CheckResult {
	q, err := admin.New(url)
	if err != nil { // it runs on its own goroutine, so it must not call FailNow
		return admin.CheckResult{Detail: err.Error()}
	}
	for result := range q.Doctor(t.Context(), operationTimeout, discardLogs) {
		if result.Check == "stall" {
			return result
		}
	}
	return admin.CheckResult{}
}
