package sqlite_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// A batch is inserted several rows at a time, except where a key is already live.
func TestBatchEqualsSingleCalls(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	msgs := make([]delayq.Message, 250)
	for i := range msgs {
		msgs[i] = delayq.Message{Body: fmt.Append(nil, i), Key: fmt.Sprint(i)}
		if i >= 100 && random.IntN(8) == 0 {
			msgs[i].Key, msgs[i].IfAbsent = fmt.Sprint(i-1-random.IntN(40)), random.IntN(2) == 0
		}
	}
	scheduleAndList := func(batchSize int) (bodies []string) {
		q, err := delayq.Open(t.Context(), formatURL(newPath(t)))
		require.NoError(t, err)
		defer q.Close()
		for batch := range slices.Chunk(msgs, batchSize) {
			require.NoError(t, q.Schedule(t.Context(), batch...))
		}
		for m, err := range q.ListMessages(t.Context(), delayq.Filter{}) {
			require.NoError(t, err)
			bodies = append(bodies, string(m.Body))
		}
		stats, err := q.Stats(t.Context())
		require.NoError(t, err)
		require.Len(t, bodies, stats.Ready)
		return bodies
	}
	expected := scheduleAndList(1)
	require.Less(t, len(expected), len(msgs))
	require.Equal(t, expected, scheduleAndList(len(msgs)))
}
