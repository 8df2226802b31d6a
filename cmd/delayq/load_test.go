package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// reorderingQueue makes each Schedule call faster than the previous one, so that concurrent calls take
// effect in reverse order.
type reorderingQueue struct {
	delayq.Delayer
	beforeSchedule func(firstBody int) error // receives the first body of the batch

	mu                          sync.Mutex
	activeCount, maxActiveCount int
}

func (q *reorderingQueue) Schedule(ctx context.Context, msgs ...delayq.Message) error {
	q.mu.Lock()
	q.activeCount++
	q.maxActiveCount = max(q.maxActiveCount, q.activeCount)
	q.mu.Unlock()
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.activeCount--
	}()
	firstBody, _ := strconv.Atoi(string(msgs[0].Body))
	time.Sleep(100*time.Millisecond - time.Duration(firstBody)*time.Microsecond)
	if q.beforeSchedule != nil {
		if err := q.beforeSchedule(firstBody); err != nil {
			return err
		}
	}
	return q.Delayer.Schedule(ctx, msgs...)
}

// loadNumbers loads n lines with the bodies 1 to n. It must run in a synctest bubble.
func loadNumbers(ctx context.Context, t *testing.T, q *reorderingQueue, n int, formatFields func(i int) string) (int, error) {
	t.Helper()
	var err error
	q.Delayer, err = delayq.Open(ctx, "memory://")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, q.Close()) })
	var file strings.Builder
	for i := 1; i <= n; i++ {
		fmt.Fprintf(&file, "{%s,\"body\":%d}\n", formatFields(i), i)
	}
	a := &app{clock: clock.New(), timeout: time.Minute, stderr: io.Discard}
	return a.loadLines(ctx, q, jsonmessage.Read(strings.NewReader(file.String())), func(int) {})
}

func newConstantFields(fields string) func(int) string { return func(int) string { return fields } }

func TestLoadKeepsFileOrder(t *testing.T) {
	const n = 5*maxBatchMessages + 7
	for name, test := range map[string]struct {
		formatFields            func(i int) string
		firstExpected, inFlight int
	}{
		"equal delays":  {newConstantFields(`"after":"1h"`), 1, maxBatchesInFlight},
		"equal times":   {newConstantFields(`"at":"2000-01-01T01:00:00Z"`), 1, 1},
		"due now":       {newConstantFields(`"after":"0s"`), 1, 1},
		"past times":    {func(i int) string { return fmt.Sprintf(`"at":"1999-01-01T00:00:00.%09dZ"`, i) }, 1, 1},
		"distinct keys": {func(i int) string { return fmt.Sprintf(`"after":"1h","key":%d`, i) }, 1, maxBatchesInFlight},
		"repeated keys": {func(i int) string { return fmt.Sprintf(`"after":"1h","key":%d`, i%10) }, n - 9, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := &reorderingQueue{}
				sent, err := loadNumbers(t.Context(), t, q, n, test.formatFields)
				require.NoError(t, err)
				assert.Equal(t, n, sent)
				assert.Equal(t, test.inFlight, q.maxActiveCount)

				time.Sleep(2 * time.Hour)
				for i := test.firstExpected; i <= n; i++ {
					d, err := q.TryReceive(t.Context())
					require.NoError(t, err)
					require.Equal(t, strconv.Itoa(i), string(d.Body))
				}
				_, err = q.TryReceive(t.Context())
				assert.ErrorIs(t, err, delayq.ErrEmpty)
			})
		})
	}
}

func TestLoadReportsUnconfirmedLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &reorderingQueue{beforeSchedule: func(firstBody int) error {
			if firstBody == maxBatchMessages+1 {
				return &delayq.UnconfirmedError{Indexes: []int{5, 9}, Cause: errors.New("connection lost")}
			}
			return nil
		}}
		sent, err := loadNumbers(t.Context(), t, q, 10*maxBatchMessages, newConstantFields(`"after":"1h"`))
		assert.Equal(t, maxBatchMessages+5, sent)
		require.ErrorIs(t, err, delayq.ErrUnconfirmed)
		assert.ErrorContains(t, err, fmt.Sprintf("Lines %d to %d may or may not be", sent+1, (maxBatchesInFlight+1)*maxBatchMessages))
	})
}

func TestLoadListsRefusedLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &reorderingQueue{beforeSchedule: func(firstBody int) error {
			if firstBody > 2*maxBatchMessages {
				return nil
			}
			return &delayq.RefusedError{Indexes: []int{1, 4, 5, 6}, Cause: errors.New("queue limit")}
		}}
		sent, err := loadNumbers(t.Context(), t, q, 10*maxBatchMessages, newConstantFields(`"after":"1h"`))
		assert.Equal(t, maxBatchesInFlight*maxBatchMessages-8, sent)
		assert.Equal(t, exitRefused, (&app{stderr: io.Discard}).reportError(t.Context(), err))
		assert.ErrorContains(t, err, "not scheduled: 2, 5-7, 2050, 2053-2055.\nApart from them: Lines up to 8192 are scheduled.")
	})
}

func TestInterruptedLoadEndsOnAKnownLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		q := &reorderingQueue{beforeSchedule: func(int) error { interrupt(); return nil }}
		sent, err := loadNumbers(ctx, t, q, 10*maxBatchMessages, newConstantFields(`"after":"1h"`))
		require.ErrorContains(t, err, fmt.Sprintf("tail -n +%d ", sent+1))
		stats, err := q.Stats(t.Context())
		require.NoError(t, err)
		assert.Equal(t, maxBatchesInFlight*maxBatchMessages, sent)
		assert.Equal(t, sent, stats.Waiting)
	})
}

// stalledQueue blocks in Schedule until ctx is done.
type stalledQueue struct{ delayq.Delayer }

func (stalledQueue) Schedule(ctx context.Context, _ ...delayq.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestLoadReadAheadIsBounded(t *testing.T) {
	for size, batchLength := range map[int]int64{1: maxBatchMessages, 1 << 20: maxBatchBytes >> 20} {
		synctest.Test(t, func(t *testing.T) {
			var readCount atomic.Int64
			infiniteLines := func(yield func(jsonmessage.Line, error) bool) {
				m := delayq.Message{After: time.Hour, Body: make([]byte, size)}
				for more := true; more; {
					more = yield(jsonmessage.Line{Number: int(readCount.Add(1)), Message: m}, nil)
				}
			}
			a := &app{clock: clock.New(), timeout: time.Minute}
			_, err := a.loadLines(t.Context(), stalledQueue{}, infiniteLines, func(int) {})
			require.ErrorContains(t, err, "not completed within 1m0s")
			assert.Equal(t, (maxBatchesInFlight+1)*batchLength, readCount.Load())
		})
	}
}
