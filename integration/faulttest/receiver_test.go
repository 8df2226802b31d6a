package faulttest

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// deliveryCounter counts the deliveries of each message.
type deliveryCounter struct {
	mu     sync.Mutex
	counts map[uint64]int
}

func newDeliveryCounter() *deliveryCounter { return &deliveryCounter{counts: map[uint64]int{}} }

func (r *deliveryCounter) recordEvent(e event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[e.N]++
}

func (r *deliveryCounter) countDistinct() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.counts)
}

func (r *deliveryCounter) waitForCount(t testing.TB, count int) {
	t.Helper()
	require.NoError(t, waitUntil(2*operationTimeout, func() error {
		return checkCondition(r.countDistinct() >= count, fmt.Sprintf("%d of %d messages were delivered", r.countDistinct(), count))
	}))
}

// requireExactlyOnce requires one delivery of each of numbers and no other. The receivers must
// have stopped.
func (r *deliveryCounter) requireExactlyOnce(t testing.TB, numbers []uint64) {
	t.Helper()
	require.Equal(t, numbers, slices.Sorted(maps.Keys(r.counts)))
	require.Equal(t, 1, slices.Max(slices.Collect(maps.Values(r.counts))), "maximum delivery count of a message")
}

// runWorker is the role that runs a Worker with Count handlers, each of which sleeps for Duration.
func runWorker(ctx context.Context, q delayq.Delayer, s *childConfig) error {
	return delayq.Worker{Concurrency: s.Count, Handler: func(_ context.Context, j delayq.Job) error {
		time.Sleep(s.Duration)
		reportDelivery(j)
		return nil
	}}.Run(ctx, q)
}

// assertPeakMemory requires that the child has stopped.
func (c *child) assertPeakMemory(t testing.TB, maxMiB int64) {
	t.Helper()
	peakMiB := c.peakMiB.Load()
	t.Logf("peak memory of the receiver: %d MiB", peakMiB)
	assert.Positive(t, peakMiB, "the child did not report its memory")
	assert.LessOrEqual(t, peakMiB, maxMiB, "peak memory of the receiver in MiB")
}

func TestWorkersShareABacklog(t *testing.T) {
	t.Parallel()
	testWorkersShareABacklog(t)
}

func testWorkersShareABacklog(t testing.TB) (elapsed, ideal time.Duration) {
	const workerCount, backlogCount, handlingTime, startInterval = 4, 2000, 20 * time.Millisecond, time.Second
	url := rabbit.formatURL(t, rabbit.getSharedNode(t).Addr())
	scheduleMessages(t, openQueue(t, url), newMessages(0, makeRange(0, backlogCount)...))

	startTime, counter := time.Now(), newDeliveryCounter()
	var children []*child
	var countsByWorker [workerCount]int
	for i := range workerCount {
		children = append(children, startChild(t, childConfig{Role: "work", URL: url, Count: 1, Duration: handlingTime}, func(e event) {
			countsByWorker[i]++
			counter.recordEvent(e)
		}))
		time.Sleep(startInterval)
	}
	counter.waitForCount(t, backlogCount)
	elapsed = time.Since(startTime)
	for _, c := range children {
		c.stop(t)
	}
	counter.requireExactlyOnce(t, makeRange(0, backlogCount))
	t.Log("shares:", countsByWorker)
	assert.NotContains(t, countsByWorker, 0)
	return elapsed, (backlogCount*handlingTime + (0+1+2+3)*startInterval) / workerCount
}

func TestIdleReceiverRequeuesBufferedMessages(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) { testIdleReceiver(t, b) })
}

func testIdleReceiver(t testing.TB, b *backend) (requeueTime time.Duration) {
	url := b.formatURL(t, b.getSharedNode(t).Addr())
	idle, other := openQueue(t, url), openQueue(t, url)
	// idle is blocked in Receive when these messages arrive, so it buffers all of them.
	numbers := makeRange(1, 1000)
	scheduleMessages(t, other, newMessages(3*time.Second, 0), newMessages(3*time.Second, numbers[:500]...), newKeyedMessages(3*time.Second, numbers[500:]...))
	leasedNumber := decodeNumber(requireDelivery(t, idle).Job)
	stopped := time.Now()
	requireDeliveries(t, other, slices.Delete(makeRange(0, 1001), int(leasedNumber), int(leasedNumber)+1)...)
	return time.Since(stopped)
}

// A receiver's peak is a few times max_bytes: a full buffer and a window in transit,
// doubled by the garbage collector. The backlog exceeds the bound, so a receiver that
// buffers it fails. The full size uses the default of max_bytes.
func TestReceiverMemoryIsBoundedForLargeBodies(t *testing.T) {
	t.Parallel()
	maxMiB := selectByTestSize[int64](80, 512)
	url := rabbit.formatURL(t, rabbit.getSharedNode(t).Addr(), selectByTestSize([]string{"max_bytes=8MiB"}, nil)...)
	q, numbers := openQueue(t, url), makeRange(0, selectByTestSize(100, 2000))
	for chunk := range slices.Chunk(numbers, 20) {
		msgs := newMessages(0, chunk...)
		for i := range msgs {
			msgs[i].Body = append(msgs[i].Body, make([]byte, 1<<20)...)[:1<<20]
		}
		scheduleMessages(t, q, msgs)
	}
	counter := newDeliveryCounter()
	c := startChild(t, childConfig{Role: "work", URL: url, Count: 1, Duration: 10 * time.Millisecond}, counter.recordEvent)
	counter.waitForCount(t, len(numbers))
	c.stop(t)
	c.assertPeakMemory(t, maxMiB)
	counter.requireExactlyOnce(t, numbers)
}

const poisonNumber = 5

// A poison message crashes five receivers from the quarantine queue, and up to five before that:
// the broker's count on the ready queue also includes requeues without a crash. A test in
// internal/amqp/backend asserts the exact count on the simulated broker.
const minCrashCount, maxCrashCount = 5, 10

// runCrashingWorker is the role that runs a Worker and crashes on the poison message, while other
// handlers process slow messages.
func runCrashingWorker(ctx context.Context, q delayq.Delayer, s *childConfig) error {
	return delayq.Worker{Concurrency: s.Count, Handler: func(_ context.Context, j delayq.Job) error {
		switch n := decodeNumber(j); {
		case n == poisonNumber:
			time.Sleep(20 * time.Millisecond)
			self, err := os.FindProcess(os.Getpid())
			if err == nil {
				err = self.Kill()
			}
			panic(err)
		case n%4 == 0:
			time.Sleep(time.Second)
		}
		reportDelivery(j)
		return nil
	}}.Run(ctx, q)
}

func TestOnlyPoisonMessageIsDeadLettered(t *testing.T) {
	t.Parallel()
	for _, handlerCount := range []int{1, 8} {
		t.Run(fmt.Sprint(handlerCount, "-handlers"), func(t *testing.T) {
			t.Parallel()
			url := rabbit.formatURL(t, rabbit.getSharedNode(t).Addr())
			q, counter := openQueue(t, url), newDeliveryCounter()
			scheduleMessages(t, q, newMessages(0, makeRange(0, 10)...), newKeyedMessages(0, makeRange(10, 10)...))

			s, crashCount := childConfig{Role: "crash", URL: url, Count: handlerCount}, 0
			c := startChild(t, s, counter.recordEvent)
			require.NoError(t, waitUntil(2*operationTimeout, func() error {
				select {
				case <-c.exited:
					require.True(t, c.wasKilled(), c.err)
					crashCount++
					require.LessOrEqual(t, crashCount, maxCrashCount, "receivers killed")
					c = startChild(t, s, counter.recordEvent)
				default:
				}
				stats, err := q.Stats(newDefaultContext(t))
				require.NoError(t, err)
				return checkCondition(stats.Dead > 0 && stats.Dead+counter.countDistinct() >= 20, fmt.Sprintf("%d handled, %+v", counter.countDistinct(), stats))
			}))
			c.stop(t)
			assert.GreaterOrEqual(t, crashCount, minCrashCount, "receivers killed")

			d := requireDelivery(t, q.Dead())
			assert.EqualValues(t, poisonNumber, decodeNumber(d.Job))
			assert.Equal(t, delayq.ReasonAbandoned, d.Reason)
			requireNoDelivery(t, q.Dead(), 0)
		})
	}
}
