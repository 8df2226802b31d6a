package memory_test

import (
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/memory"
)

func TestFullQueueRunsItsSchedules(t *testing.T) {
	clk, ctx := clock.NewMock(), t.Context()
	q, err := memory.New(memory.Config{MaxBytes: 1500}, delayq.WithClock(clk))
	require.NoError(t, err)
	defer q.Close()
	m := delayq.Message{Key: "k", Type: "t", Cron: "@hourly", Body: make([]byte, 1000)}
	for range 3 {
		require.NoError(t, q.Schedule(ctx, m))
		require.ErrorIs(t, q.Schedule(ctx, delayq.Message{Body: m.Body}), delayq.ErrFull)
		clk.Add(time.Hour)
		d, err := q.TryReceive(ctx)
		require.NoError(t, err)
		require.NoError(t, d.Ack(ctx))
	}
	require.NoError(t, q.Cancel(ctx, "k"))
	require.NoError(t, q.Schedule(ctx, delayq.Message{Body: make([]byte, 1500-64)}), "every byte is free again")
}

func TestTypeAddsNoAllocation(t *testing.T) {
	ctx := t.Context()
	q, err := memory.New(memory.Config{})
	require.NoError(t, err)
	defer q.Close()
	countAllocations := func(types ...string) float64 {
		return testing.AllocsPerRun(100, func() {
			for _, name := range types {
				require.NoError(t, q.Schedule(ctx, delayq.Message{Type: name, Body: []byte("body")}))
				d, err := q.TryReceive(ctx)
				require.NoError(t, err)
				require.NoError(t, d.Ack(ctx))
			}
		})
	}
	require.InDelta(t, countAllocations("", ""), countAllocations("email", "webhook"), 0)
}
