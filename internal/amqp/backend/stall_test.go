package backend_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

// blockDeadLetterWorker fills the worker of the TTL queue for 2.25 s with count unroutable messages.
func (f *synctestFixture) blockDeadLetterWorker(count int) {
	q := f.openWithRetries(f.Dial, "")
	for range count {
		f.schedule(q, "", "stalled", 2250*time.Millisecond)
	}
	require.NoError(f, q.Close())
	f.DeleteQueue(readyQueue)
	time.Sleep(3 * time.Second)
}

func (f *fixture) countProbes() *atomic.Int64 {
	var count atomic.Int64
	f.OnPublish(func(p simbroker.Publish) (action simbroker.PublishAction) {
		if p.Expiration == "0" {
			count.Add(1)
		}
		return action
	})
	return &count
}

func TestEveryHandleReportsAStallUntilItEnds(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		f.blockDeadLetterWorker(32)
		probeCount := f.countProbes()
		handles := []delayq.Delayer{f.openWithRetries(f.Dial, ""), f.openWithRetries(f.Dial, ""), f.openWithRetries(f.Dial, "")}
		for _, q := range handles {
			require.NoError(f, q.Health(f.ctx))
		}
		time.Sleep(12 * time.Second)
		for _, q := range handles {
			err := q.Health(f.ctx)
			require.ErrorIs(f, err, delayq.ErrStalled)
			require.ErrorContains(f, err, "delayq1.rung-1500ms-v2.q")
			require.ErrorContains(f, err, "dead_letter_worker_publisher_confirm_timeout")
		}

		getBodies := f.startReceiver(handles[0])
		time.Sleep(3 * time.Minute)
		for _, q := range handles {
			require.NoError(f, q.Health(f.ctx))
		}
		assert.Len(f, getBodies(), 32)
		f.requireEmpty(handles[0].Dead())
		assert.EqualValues(f, 1, probeCount.Load(), "the handles share one round")
	})
}

func TestAStallIsFoundAfterAReconnect(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		q := f.openWithRetries(f.Dial, "")
		require.NoError(f, q.Health(f.ctx))
		for range 32 {
			f.schedule(q, "", "stalled", 2250*time.Millisecond)
		}
		time.Sleep(time.Second)
		f.SetDown(true)
		f.Restart()
		f.DeleteQueue(readyQueue)
		time.Sleep(8 * time.Second)
		f.SetDown(false)
		time.Sleep(15 * time.Second)
		require.ErrorIs(f, q.Health(f.ctx), delayq.ErrStalled)
	})
}

// One held message does not block the worker, so the probe passes.
func TestARecoveryIsReportedAsAStall(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		producer := f.openWithRetries(f.Dial, "")
		f.schedule(producer, "key", "stalled", 2250*time.Millisecond)
		require.NoError(f, producer.Close())
		f.DeleteQueue(readyQueue)
		time.Sleep(3 * time.Second)

		q := f.openWithRetries(f.Dial, "")
		getBodies := f.startReceiver(q)
		time.Sleep(12 * time.Second)
		require.Equal(f, []string{"stalled"}, getBodies())
		err := q.Health(f.ctx)
		require.ErrorIs(f, err, delayq.ErrStalled)
		require.ErrorContains(f, err, "republished")
		time.Sleep(3 * time.Minute)
		require.NoError(f, q.Health(f.ctx))
	})
}

// Renewal requeues the first message of a TTL queue, which puts it ahead of a probe.
func TestProbesAreInvisibleInABacklog(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		q := f.openWithRetries(f.Dial, "&fixed=1h")
		for range 100 {
			f.schedule(q, "", "waiting", time.Hour)
			f.schedule(q, "", "ready", 0)
		}
		f.runOnChannel(func(ch transport.Channel) error {
			d, ok, err := ch.Get("delayq1.fixed-3599250ms-v2.q", false)
			require.True(f, ok, err)
			return ch.Nack(d.DeliveryTag, false, true)
		})
		probeCount := f.countProbes()
		for range 60 {
			require.NoError(f, q.Health(f.ctx))
			time.Sleep(time.Second)
			synctest.Wait()
			stats, err := q.Stats(f.ctx)
			require.NoError(f, err)
			require.Equal(f, []int{100, 100, 0}, []int{stats.Waiting, stats.Ready, stats.Dead})
		}
		assert.EqualValues(f, 1, probeCount.Load())
	})
}

func TestNoProbeIsSentBeforeHealthIsCalled(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		probeCount := f.countProbes()
		f.schedule(f.openWithRetries(f.Dial, ""), "", "waiting", time.Hour)
		time.Sleep(time.Minute)
		assert.Zero(f, probeCount.Load())
	})
}
