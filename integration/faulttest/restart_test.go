package faulttest

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/testnode"
)

// These scenarios restart a node that has the broker's default settings, so some TTL queues stall.
const (
	restartQueueCount = 8
	// maxRecoveryTime is how late a keyed message may be, in addition to the downtime.
	maxRecoveryTime = 10 * time.Second
	// maxStallDuration is two of the dead-letter worker's default retry intervals, and a margin.
	maxStallDuration = 380 * time.Second
	// logScanInterval keeps the scans of a large delivery log from taking CPU time from the broker.
	logScanInterval = time.Second
)

// The default leaves two cores the capacity to clear each outage's backlog, which counts as lateness.
var restartRate = flag.Int("restart-rate", 25, "messages per second for each queue of RestartsOfBusyQueues")

func TestRestartsOfBusyQueues(t *testing.T) {
	if !*long {
		t.Skip("it runs only with -long, because booting hundreds of quorum queues needs an idle machine")
	}
	testRestartsOfBusyQueues(t)
}

func BenchmarkRestartsOfBusyQueues(b *testing.B) {
	assertDuration(b, "lateness beyond downtime", testRestartsOfBusyQueues(b), maxRecoveryTime)
}

func TestStalledKeyedMessageArrivesOnce(t *testing.T) {
	t.Parallel()
	testStalledKeyedMessageArrivesOnce(t)
}

func BenchmarkStalledKeyedMessageArrivesOnce(b *testing.B) {
	assertDuration(b, "last delivery", testStalledKeyedMessageArrivesOnce(b), maxRecoveryTime)
}

func formatNumberedURL(t testing.TB, node *testnode.Node, index int) string {
	return rabbit.formatURL(t, node.Addr()) + "." + strconv.Itoa(index) + "&native_delay=false"
}

// createTTLQueues creates every TTL queue that the load can need. A broker that is killed while it
// creates a quorum queue can leave that queue without a leader until an operator deletes it.
func createTTLQueues(t testing.TB, url string) {
	const step = 100 * time.Millisecond
	var msgs []delayq.Message
	var keys []string
	for delay := longDelay + time.Second; delay > 0; delay -= step {
		keys = append(keys, "setup-"+delay.String())
		msgs = append(msgs, delayq.Message{Key: keys[len(keys)-1], After: delay})
	}
	q := openQueue(t, url)
	for range 2 { // the delays of the first batch shorten while it waits for the declarations
		require.NoError(t, q.Schedule(newDefaultContext(t), msgs...))
	}
	require.NoError(t, q.Cancel(newDefaultContext(t), keys...))
	require.NoError(t, q.Close())
}

// testRestartsOfBusyQueues returns the most by which a keyed message's lateness exceeded the downtime.
func testRestartsOfBusyQueues(t testing.TB) time.Duration {
	node, l, rate := rabbit.startCluster(t, 1)[0], newDeliveryLog(), *restartRate
	for i := range restartQueueCount { // before the load starts, which slows the broker's declares
		createTTLQueues(t, formatNumberedURL(t, node, i))
	}
	var producers, receivers []*child
	for i := range restartQueueCount {
		config := childConfig{URL: formatNumberedURL(t, node, i), Rate: rate, FirstNumber: uint64(i+1) * 1e9}
		config.Role = "produce"
		producers = append(producers, startChild(t, config, l.recordEvent))
		config.Role = "consume"
		receivers = append(receivers, startChild(t, config, l.recordEvent))
	}
	// The timeout is shorter than the broker's retry interval, so only recovery can meet it.
	waitForKeyedMessages := func(dueBefore int64) {
		require.NoError(t, waitUntil(operationTimeout, func() error {
			time.Sleep(logScanInterval)
			return readLocked(l, func() error { return l.checkKeyedDelivered(dueBefore) })
		}))
	}
	waitForEveryQueue := func() {
		startTime := time.Now().UnixNano()
		require.NoError(t, waitUntil(operationTimeout, func() error {
			time.Sleep(logScanInterval)
			return checkCondition(readLocked(l, func() int { return l.countActiveProducers(startTime) }) == restartQueueCount,
				"a queue has confirmed no message since the fault")
		}))
		waitForKeyedMessages(startTime)
	}
	time.Sleep(typicalMaxDelay)
	waitForEveryQueue()

	for i := range selectByTestSize(1, 40) {
		kind, stop, startTime := brokerKilled.kind, node.Kill, time.Now().UnixNano()
		if i%2 == 1 {
			kind, stop = brokerRestarted.kind, node.Stop
		}
		require.NoError(t, stop())
		require.NoError(t, node.Restart())
		l.faults = append(l.faults, faultRecord{kind, startTime, time.Now().UnixNano()})
		waitForEveryQueue()
	}

	for _, p := range producers {
		p.stop(t)
	}
	lastDue := readLocked(l, func() int64 { return l.lastDue })
	time.Sleep(time.Until(time.Unix(0, lastDue)))
	waitForKeyedMessages(lastDue + 1)
	t.Logf("the dead-letter workers hold %d messages", countHeldMessages(t, node))
	restartDeadLetterWorkers(t, node)
	// The audit counts a message that is undelivered after the timeout as lost.
	_ = waitUntil(maxStallDuration, func() error {
		time.Sleep(logScanInterval)
		return checkCondition(len(readLocked(l, l.listUndelivered)) == 0, "confirmed messages are undelivered")
	})
	for _, r := range receivers {
		r.stop(t)
	}
	l.auditDeliveries(t, 3*rate*restartQueueCount)
	n, excess := l.findLatestKeyedMessage()
	t.Logf("the latest keyed message was %v later than the downtime: %s", excess, l.formatHistory(n))
	return excess
}

// checkKeyedDelivered returns an error if a keyed message that was due before dueBefore is undelivered.
func (l *deliveryLog) checkKeyedDelivered(dueBefore int64) error {
	numbers := slices.DeleteFunc(l.listUndelivered(), func(n uint64) bool { return !isKeyed(n) || l.entries[n].due >= dueBefore })
	if len(numbers) == 0 {
		return nil
	}
	return fmt.Errorf("%d keyed messages are undelivered, such as %s", len(numbers), l.formatHistory(numbers[0]))
}

// countActiveProducers counts the producers that have had a message confirmed after since.
func (l *deliveryLog) countActiveProducers(since int64) int {
	isActive := map[uint64]bool{}
	for n, e := range l.entries {
		if e.confirmTime > since {
			isActive[n/1e9] = true
		}
	}
	return len(isActive)
}

// findLatestKeyedMessage returns the keyed message whose lateness, less the duration of the
// faults that occurred while it waited, is highest. It ignores duplicates.
func (l *deliveryLog) findLatestKeyedMessage() (number uint64, excess time.Duration) {
	for n, e := range l.entries {
		if !isKeyed(n) || e.confirmTime == 0 {
			continue
		}
		waitStart, highestAttempt := min(e.confirmTime, e.due), 0
		for _, a := range e.deliveries {
			if a.attempt <= highestAttempt {
				continue
			}
			lateness := time.Duration(a.at - a.due)
			for _, f := range l.faults {
				if f.startTime < a.at && f.endTime > waitStart {
					lateness -= time.Duration(f.endTime - f.startTime)
				}
			}
			if lateness > excess || number == 0 {
				number, excess = n, lateness
			}
			waitStart, highestAttempt = a.at, a.attempt
		}
	}
	return number, excess
}

// testStalledKeyedMessageArrivesOnce stops a node across the due time of one keyed message in each
// queue. It returns the time from the node's start to the last delivery.
func testStalledKeyedMessageArrivesOnce(t testing.TB) time.Duration {
	const delay = 8 * time.Second
	node := rabbit.startCluster(t, 1)[0]
	var handles []delayq.Delayer
	for i := range restartQueueCount {
		handles = append(handles, openQueue(t, formatNumberedURL(t, node, i)))
	}
	runOnEachHandle := func(timeout time.Duration, f func(context.Context, delayq.Delayer) error) *errgroup.Group {
		ctx, calls := newTimeoutContext(t, timeout), &errgroup.Group{}
		for _, q := range handles {
			calls.Go(func() error { return f(ctx, q) })
		}
		return calls
	}
	require.NoError(t, runOnEachHandle(operationTimeout, func(ctx context.Context, q delayq.Delayer) error {
		return q.Schedule(ctx, newKeyedMessages(delay, 1)...)
	}).Wait())
	require.NoError(t, node.Stop())
	// The timeout is shorter than the broker's retry interval, so only recovery can meet it.
	deliveries := runOnEachHandle(delay+operationTimeout, func(ctx context.Context, q delayq.Delayer) error {
		d, err := q.Receive(ctx)
		if err != nil {
			return err
		}
		return d.Ack(ctx)
	})
	time.Sleep(delay)
	require.NoError(t, node.Restart())
	startTime := time.Now()
	require.NoError(t, deliveries.Wait())
	lastDelivery := time.Since(startTime)

	t.Logf("%d of %d originals are stalled", countHeldMessages(t, node), restartQueueCount)
	if !*long {
		restartDeadLetterWorkers(t, node)
	}
	require.NoError(t, waitUntil(maxStallDuration, func() error {
		time.Sleep(selectByTestSize(0, 5*time.Second))
		return checkCondition(countHeldMessages(t, node) == 0, "a dead-letter worker still holds a message")
	}))
	assert.NoError(t, runOnEachHandle(2*time.Second, func(ctx context.Context, q delayq.Delayer) error {
		d, err := q.Receive(ctx)
		if err == nil {
			return fmt.Errorf("a duplicate was delivered: %+v", d.Job)
		}
		return checkCondition(ctx.Err() != nil, err.Error())
	}).Wait())
	return lastDelivery
}

// countHeldMessages returns the number of messages in all of the node's dead-letter workers.
func countHeldMessages(t testing.TB, node *testnode.Node) int {
	t.Helper()
	output, err := node.Ctl("eval", `lists:sum([N || Q <- rabbit_amqqueue:list_by_type(quorum), {_, N} <- rabbit_amqqueue:info(Q, [messages_dlx])]).`)
	require.NoError(t, err, output)
	count, err := strconv.Atoi(strings.TrimSpace(output))
	require.NoError(t, err)
	return count
}

// restartDeadLetterWorkers ends every stall, so that a test need not wait for the broker's retry.
// Their supervisor exits permanently after 100 restarts within two consecutive seconds, so the
// interval allows 80, and the last call fails if it has exited.
func restartDeadLetterWorkers(t testing.TB, node *testnode.Node) {
	t.Helper()
	output, err := node.Ctl("eval", `[begin exit(P, kill), timer:sleep(25) end || {_, P, _, _} <- supervisor:which_children(rabbit_fifo_dlx_sup)],
		supervisor:count_children(rabbit_fifo_dlx_sup).`)
	require.NoError(t, err, output)
}
