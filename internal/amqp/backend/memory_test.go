package backend_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestMemoryIsFreedWhileALongDelayIsPending(t *testing.T) {
	runWithMockClock(t, "amqp", func(f *fixture) {
		q := f.openHandle("")
		f.schedule(q, "", "far", 365*day)
		batch := make([]delayq.Message, 1000)
		for i := range batch {
			batch[i] = delayq.Message{After: 2 * time.Second, Body: make([]byte, 100)}
		}
		measureHeapAfter := func(batchCount int) float64 {
			for range batchCount {
				require.NoError(f, q.Schedule(f.ctx, batch...))
				f.advanceBy(2 * time.Second)
				for range batch {
					d, err := q.Receive(f.ctx)
					require.NoError(f, err)
					require.NoError(f, d.Ack(f.ctx))
				}
			}
			f.advanceBy(0)
			runtime.GC()
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			return float64(m.HeapAlloc)
		}
		before := measureHeapAfter(2)
		assert.Less(f, measureHeapAfter(100)-before, 500_000.0, "5 bytes per message")
	})
}
