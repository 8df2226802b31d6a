package delayq_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
)

func TestJSON(t *testing.T) {
	type order struct{ ID, Items int }
	ctx := t.Context()
	q, _ := delayqtest.NewQueue(t)
	require.NoError(t, delayq.ScheduleJSON(ctx, q, delayq.Message{}, order{1, 5}))
	require.NoError(t, q.Schedule(ctx,
		delayq.Message{Body: []byte(`{"ID":2}`)},
		delayq.Message{Body: []byte(`{"ID":"three"}`)},
		delayq.Message{}))
	require.ErrorIs(t, delayq.ScheduleJSON(ctx, q, delayq.Message{}, math.NaN()), delayq.ErrInvalid)
	require.ErrorIs(t, delayq.ScheduleJSON(ctx, q, delayq.Message{Body: []byte("x")}, 1), delayq.ErrInvalid)

	var actual []order
	requireRunDue(t, q, 4, delayq.Worker{Handler: delayq.HandleJSON(func(_ context.Context, _ delayq.Job, o order) error {
		actual = append(actual, o)
		return nil
	})})
	require.Equal(t, []order{{1, 5}, {2, 0}}, actual)
	for _, cause := range []string{"cannot unmarshal string", "unexpected end"} {
		dead := requireDelivery(t, q.Dead())
		require.Contains(t, dead.Reason, cause)
		require.Equal(t, 1, dead.Attempt)
	}
}
