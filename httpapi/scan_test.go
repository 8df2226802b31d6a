package httpapi_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

// largeCount is more messages than one request examines.
const largeCount = 25_000

// scheduleLargeBacklog schedules one message for each millisecond from a second ahead.
func (f *fixture) scheduleLargeBacklog() {
	msgs := make([]delayq.Message, largeCount)
	for i := range msgs {
		msgs[i] = delayq.Message{Key: strconv.Itoa(i), After: time.Second + time.Duration(i)*time.Millisecond}
	}
	f.scheduleMessages(msgs...)
}

func (f *fixture) addDeadLetters(count int, reason string) {
	f.scheduleMessages(make([]delayq.Message, count)...)
	for range count {
		d, err := f.queue.TryReceive(f.t.Context())
		require.NoError(f.t, err)
		require.NoError(f.t, d.DeadLetter(f.t.Context(), reason))
	}
}

func TestSparseFilterReturnsCursorAndMissesNothing(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		f.scheduleLargeBacklog()
		var expected []string
		for i := range 30 {
			expected = append(expected, fmt.Sprint("rare-", i))
			f.scheduleMessages(delayq.Message{Key: expected[i], Type: "rare", After: time.Duration(i) * time.Second})
		}
		// The handler applies the first filter, and the backend the second.
		for _, filter := range []string{"type=rare", "key_prefix=rare-"} {
			var keys []string
			requestCount := 0
			for cursor := ""; requestCount == 0 || cursor != ""; requestCount++ {
				page := f.requireStatus(http.StatusOK, "GET "+queuePath+"/messages?"+filter+"&cursor="+cursor, "")
				for _, m := range page.Messages {
					keys = append(keys, m.Key)
				}
				cursor = page.NextCursor
			}
			assert.Equal(t, expected, keys, filter)
			assert.Greater(t, requestCount, 1, filter)
		}
	})
}

type histogram struct {
	Time         time.Time `json:"time"`
	Counts       []int     `json:"counts"`
	CountedUntil time.Time `json:"counted_until"`
	Complete     bool      `json:"complete"`
}

func (f *fixture) readHistogram(parameters string) histogram {
	return decodeContent[histogram](f.t, f.requireStatus(http.StatusOK, "GET "+queuePath+"/histogram?"+parameters, ""))
}

func TestHistogramBucketsIncludeTheirStart(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		for _, delay := range []time.Duration{0, 1, time.Minute - 1, time.Minute, 3*time.Minute - 1, 3 * time.Minute} {
			f.scheduleMessages(delayq.Message{After: delay})
		}
		now := time.Now().UTC()
		assert.Equal(t, histogram{now, []int{2, 1, 1}, now.Add(3 * time.Minute), true}, f.readHistogram("window=3m&buckets=3"))
		f.scheduleMessages(delayq.Message{After: time.Second})
		assert.Equal(t, []int{3, 1, 1}, f.readHistogram("window=3m&buckets=3").Counts, "a cheap result is not cached")
	})
}

func TestHistogramOfLargeBacklogStatesItsExtentAndIsCached(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		f.scheduleLargeBacklog()
		first := f.readHistogram("buckets=1")
		assert.False(t, first.Complete)
		assert.Equal(t, time.Second+time.Duration(first.Counts[0]-1)*time.Millisecond, first.CountedUntil.Sub(first.Time))

		time.Sleep(5*time.Second - 1)
		assert.Equal(t, first, f.readHistogram("buckets=1"))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, 5*time.Second, f.readHistogram("buckets=1").Time.Sub(first.Time))
	})
}

func TestReasonsOfManyDeadLettersAreBoundedAndFollowPurge(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		f.addDeadLetters(largeCount, "503")
		f.addDeadLetters(1, "timeout")
		readReasons := func() map[string]any {
			return decodeContent[map[string]any](t, f.requireStatus(http.StatusOK, "GET "+queuePath+"/dead/reasons", ""))
		}
		assert.Subset(t, readReasons(), map[string]any{"complete": false})
		assert.Less(t, readReasons()["examined_count"], float64(largeCount))

		assert.Equal(t, largeCount, f.requireStatus(http.StatusOK, "POST "+queuePath+"/dead/purge", `{"reason":"503"}`).Count)
		assert.Subset(t, readReasons(), map[string]any{"complete": true, "examined_count": 1.0})
	})
}

// slowListingTime is longer than both the cache's lifetime and the time limit of a sparse scan.
const slowListingTime = 6 * time.Second

// slowListingQueue lists as a broker does: slowly, and without the live messages that have no key.
type slowListingQueue struct{ delayq.Delayer }

func (q slowListingQueue) ListMessages(ctx context.Context, filter delayq.Filter) iter.Seq2[delayq.MessageInfo, error] {
	return func(yield func(delayq.MessageInfo, error) bool) {
		if filter.IncludeUnkeyed {
			yield(delayq.MessageInfo{}, errors.ErrUnsupported)
			return
		}
		time.Sleep(slowListingTime)
		q.Delayer.ListMessages(ctx, filter)(yield)
	}
}

func runWithSlowListing(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, newFixture(t, httpapi.Config{Queues: []httpapi.Queue{{Name: "q", Delayer: slowListingQueue{openMemoryQueue(t)}}}}))
	})
}

func TestSparseTimeLimitAppliesToSearchButNotToHistogram(t *testing.T) {
	runWithSlowListing(t, func(t *testing.T, f *fixture) {
		const messageCount = 300 // more than the backend's first page
		for i := range messageCount {
			f.scheduleMessages(delayq.Message{Key: fmt.Sprint("k", i), After: time.Minute})
		}
		h := f.readHistogram("buckets=1")
		assert.True(t, h.Complete)
		assert.Equal(t, []int{messageCount}, h.Counts)
		assert.NotEmpty(t, f.requireStatus(http.StatusOK, "GET "+queuePath+"/messages?key_prefix=k&limit=1000", "").NextCursor)
	})
}

func TestCacheLifetimeStartsWhenScanEnds(t *testing.T) {
	runWithSlowListing(t, func(t *testing.T, f *fixture) {
		f.addDeadLetters(1001, "503")
		measureRead := func() time.Duration {
			start := time.Now()
			f.requireStatus(http.StatusOK, "GET "+queuePath+"/dead/reasons", "")
			return time.Since(start)
		}
		assert.Equal(t, slowListingTime, measureRead())
		time.Sleep(5*time.Second - 1)
		assert.Zero(t, measureRead())
		time.Sleep(time.Nanosecond)
		assert.Equal(t, slowListingTime, measureRead())
	})
}

func TestOnlyExpensiveCountsAreCached(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		assertReady := func(path string, expected int) {
			t.Helper()
			assert.Contains(t, f.requireStatus(http.StatusOK, "GET "+path, "").content, fmt.Sprintf(`"ready":%d,`, expected))
		}
		f.scheduleLargeBacklog()
		assertReady("/v1/queues", 0)
		f.scheduleMessages(make([]delayq.Message, largeCount)...)
		assertReady("/v1/queues", largeCount)
		f.scheduleMessages(delayq.Message{})
		assertReady("/v1/queues", largeCount)
		assertReady(queuePath+"/stats", largeCount+1)
	})
}

func TestResponsesOfLargeBodiesAreBounded(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		body := slices.Repeat([]byte{0xff}, delayq.MaxBodyBytes)
		f.scheduleMessages(delayq.Message{Key: "a", Body: body}, delayq.Message{Key: "b", Body: body}, delayq.Message{Key: "c", Body: body})

		truncated := f.requireStatus(http.StatusOK, "GET "+queuePath+"/messages?max_body_bytes=30", "")
		assert.Len(t, truncated.Messages, 3)
		assert.Less(t, len(truncated.content), 1000)

		whole := f.requireStatus(http.StatusOK, "GET "+queuePath+"/messages", "")
		assert.Len(t, whole.Messages, 1)
		assert.NotEmpty(t, whole.NextCursor)
		assert.Len(t, f.requireStatus(http.StatusOK, postLeases+"?max=3", "").Messages, 1)
	})
}
