package apitest

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

func TestSettlementActions(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		assert.Empty(t, f.requireOK("POST leases", "").Messages)
		f.scheduleMessages(`{"key":"k","after":"50ms","type":"t","body":"x"}`)
		m := f.requireLease()
		assert.False(t, time.Now().Before(m.Due), "delivered early")
		for _, step := range []struct {
			action, body string
			attempt      int
			isDelayed    bool
		}{{"release", "", 1, false}, {"release", `{"after":"20ms"}`, 1, true}, {"retry", "", 2, true}, {"retry", `{"after":"20ms"}`, 3, true}} {
			f.requireStatus(http.StatusNoContent, "POST leases/"+m.Lease+"/extend", "")
			f.requireStatus(http.StatusNoContent, "POST leases/"+m.Lease+"/"+step.action, step.body)
			assert.Equal(t, "lease_lost", f.requireStatus(http.StatusConflict, "POST leases/"+m.Lease+"/ack", "").Code)
			next := f.requireLease()
			assert.Equal(t, step.isDelayed, next.Due.After(m.Due), step)
			m.Attempt, m.Due, m.Lease = step.attempt, next.Due, next.Lease
			assert.Equal(t, m, next)
		}
		f.requireStatus(http.StatusNoContent, "POST leases/"+m.Lease+"/ack", "")
		assert.Empty(t, f.requireOK("POST leases?wait=10ms", "").Messages)
	})
}

func TestLeaseOfCancelledMessageIsSuperseded(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		for _, action := range []string{"retry", "extend"} {
			f.scheduleMessages(`{"key":"k"}`)
			m := f.requireLease()
			f.requireStatus(http.StatusNoContent, "DELETE message?key=k", "")
			assert.Empty(t, f.listKeys(""))
			assert.Equal(t, "superseded", f.requireStatus(http.StatusConflict, "POST leases/"+m.Lease+"/"+action, "").Code)
		}
		assert.Empty(t, f.requireOK("POST leases", "").Messages)
	})
}

func TestBatchesDeliverEachMessageOnceInOrder(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		f.scheduleMessages(`[{"body":"a"},{"body":"b"},{"body":"c"},{"body":"d"},{"body":"e"},{"body":"later","after":"1h"}]`)
		bodies := ""
		for len(bodies) < 5 {
			batch := f.requireOK("POST leases?wait=30s&max=3", "").Messages
			require.NotEmpty(t, batch)
			assert.LessOrEqual(t, len(batch), 3)
			for _, m := range batch {
				bodies += m.decodeBody()
			}
		}
		assert.Equal(t, "abcde", bodies)
	})
}

// The other client uses another server, which cannot get a message that the first one holds until ack_timeout.
func TestDisconnectedLongPollHoldsNoMessage(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		ctx, disconnect := context.WithCancel(t.Context())
		defer disconnect()
		finished := make(chan struct{})
		first := startHandler(t, func() { close(finished) }, httpapi.Queue{Name: f.queueName, Delayer: f.open(f.queueName)})
		request, pollErr := first.newRequest(ctx, first.baseURL, "POST leases?wait=60s", "{}"), make(chan error, 1)
		go func() {
			response, err := first.http.Do(request)
			if err == nil {
				err = response.Body.Close()
			}
			pollErr <- err
		}()
		// The backend counts a consumer once the poll waits in it.
		for decodeContent[delayq.Stats](t, f.requireOK("GET stats", "")).Consumers < 1 {
			require.Empty(t, pollErr, "the long poll ended before it was counted as a consumer")
		}
		disconnect()
		require.ErrorIs(t, <-pollErr, context.Canceled)
		select {
		case <-finished:
		case <-time.After(receiveTimeout):
			require.Fail(t, "the long poll has outlived its client")
		}

		f.scheduleMessages(`{"after":"50ms"}`)
		assert.Equal(t, 1, f.requireLease().Attempt)
	})
}
