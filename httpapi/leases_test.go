package httpapi_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

const postLeases = "POST " + queuePath + "/leases"

func TestLongPollReturnsAtDueTimeWithoutFillingBatch(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		// The delay is longer than the server's ReadTimeout and WriteTimeout, and than Config.Timeout.
		const delay = 50 * time.Second
		start := time.Now()
		f.scheduleMessages(delayq.Message{After: delay}, delayq.Message{After: delay}, delayq.Message{After: delay + time.Millisecond})
		assert.Len(t, f.requireStatus(http.StatusOK, postLeases+"?wait=60s&max=10", "{}").Messages, 2)
		assert.Equal(t, delay, time.Since(start))
	})
}

func TestLongPollReturnsNoMessagesAfterWait(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		for _, wait := range []time.Duration{0, 20 * time.Second} {
			start := time.Now()
			assert.JSONEq(t, `{"messages":[]}`, f.requireStatus(http.StatusOK, postLeases+"?wait="+wait.String(), "").content)
			assert.Equal(t, wait, time.Since(start))
		}
	})
}

func TestDisconnectedLongPollHoldsNoMessage(t *testing.T) {
	for _, body := range []string{"", "{}"} {
		runWithFixture(t, httpapi.Config{MaxLeases: 1}, func(t *testing.T, f *fixture) {
			start := time.Now()
			f.scheduleMessages(delayq.Message{After: 10 * time.Second})
			ctx, disconnect := context.WithCancel(t.Context())
			f.startRequest(ctx, postLeases+"?wait=60s", body)
			disconnect()
			synctest.Wait()

			assert.Len(t, f.requireStatus(http.StatusOK, postLeases+"?wait=20s", "").Messages, 1)
			assert.Equal(t, 10*time.Second, time.Since(start))
		})
	}
}

// brokenWriter is the ResponseWriter of a client that has disconnected without being detected.
type brokenWriter struct{ http.ResponseWriter }

func (brokenWriter) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestLeasesThatCannotBeSentAreReleased(t *testing.T) {
	runWithFixture(t, httpapi.Config{MaxLeases: 2}, func(t *testing.T, f *fixture) {
		f.scheduleMessages(delayq.Message{}, delayq.Message{})
		request := httptest.NewRequest(http.MethodPost, queuePath+"/leases?max=2", nil)
		request.Header = f.header
		f.handler.ServeHTTP(brokenWriter{httptest.NewRecorder()}, request)
		assert.Len(t, f.requireStatus(http.StatusOK, postLeases+"?max=2", "").Messages, 2)
	})
}

func TestLeaseExpiresUnlessExtended(t *testing.T) {
	runWithFixture(t, httpapi.Config{MaxLeases: 2}, func(t *testing.T, f *fixture) {
		f.scheduleMessages(delayq.Message{Key: "extended"}, delayq.Message{Key: "expired"})
		extended, expired := f.requireLease(), f.requireLease()
		time.Sleep(ackTimeout - time.Second)
		f.requireStatus(http.StatusNoContent, postLeases+"/"+extended.Lease+"/extend", "")
		time.Sleep(ackTimeout - time.Second)

		assert.Equal(t, expired.ID, f.requireLease().ID, "the expired lease has freed its slot")
		for _, action := range []string{"ack", "retry", "release", "dead-letter", "extend"} {
			assert.Equal(t, "lease_lost", f.requireStatus(http.StatusConflict, postLeases+"/"+expired.Lease+"/"+action, "").Code)
		}
		f.requireStatus(http.StatusNoContent, postLeases+"/"+extended.Lease+"/ack", "")
	})
}

func TestMaxLeasesCountsLeasesAndWaitingRequests(t *testing.T) {
	runWithFixture(t, httpapi.Config{MaxLeases: 2}, func(t *testing.T, f *fixture) {
		f.scheduleMessages(delayq.Message{}, delayq.Message{}, delayq.Message{})
		leased := f.requireStatus(http.StatusOK, postLeases+"?max=3", "").Messages
		require.Len(t, leased, 2)
		assert.NotEmpty(t, f.requireStatus(http.StatusTooManyRequests, postLeases, "").header.Get("Retry-After"))
		assert.Equal(t, 1, f.readStats().Ready)

		for _, m := range leased {
			f.requireStatus(http.StatusNoContent, postLeases+"/"+m.Lease+"/ack", "")
		}
		f.requireLease()
		waiting := f.startRequest(t.Context(), postLeases+"?wait=1s", "")
		f.requireStatus(http.StatusTooManyRequests, postLeases, "")
		assert.Equal(t, http.StatusOK, (<-waiting).status)
		f.requireStatus(http.StatusOK, postLeases, "")
	})
}

func TestLeaseIsValidOnlyOnItsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, httpapi.Config{Queues: []httpapi.Queue{{Name: "q", Delayer: openMemoryQueue(t)}, {Name: "other", Delayer: openMemoryQueue(t)}}})
		f.scheduleMessages(delayq.Message{})
		f.requireStatus(http.StatusConflict, "POST /v1/queues/other/leases/"+f.requireLease().Lease+"/ack", "")
		assert.Equal(t, 1, f.readStats().InFlight)
	})
}

func TestCloseEndsLongPollsAndReleasesLeases(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		start := time.Now()
		f.scheduleMessages(delayq.Message{})
		leased := f.requireLease()
		waiting := f.startRequest(t.Context(), postLeases+"?wait=60s", "")

		require.NoError(t, f.handler.Close())
		assert.Contains(t, (<-waiting).Detail, "shutting down")
		d, err := f.queue.TryReceive(t.Context())
		require.NoError(t, err)
		assert.Equal(t, leased.ID, d.ID.String())
		assert.Equal(t, 1, d.Attempt)
		assert.Zero(t, time.Since(start))

		f.requireStatus(http.StatusConflict, postLeases+"/"+leased.Lease+"/ack", "")
		f.requireStatus(http.StatusServiceUnavailable, postLeases, "")
		f.requireStatus(http.StatusServiceUnavailable, "GET /readyz", "")
		f.requireStatus(http.StatusCreated, "POST "+queuePath+"/messages", "{}")
	})
}
