package delayqtest

import (
	"testing"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/memory"
)

// NewQueue returns a private memory queue and the mock clock that drives it. The
// clock starts at the Unix epoch. The queue is closed when the test ends.
func NewQueue(t testing.TB) (delayq.Delayer, *clock.Mock) {
	t.Helper()
	clk := clock.NewMock()
	q, err := memory.New(memory.Config{}, delayq.WithClock(clk))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, q.Close()) })
	return q, clk
}
