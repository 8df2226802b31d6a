package httpapi_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

// slowQueue takes a second to schedule, and to receive each dead letter.
type slowQueue struct{ delayq.Delayer }

func (q slowQueue) Schedule(ctx context.Context, msgs ...delayq.Message) error {
	time.Sleep(time.Second)
	return q.Delayer.Schedule(ctx, msgs...)
}

func (q slowQueue) Dead() delayq.Receiver { return slowReceiver{q.Delayer.Dead()} }

type slowReceiver struct{ delayq.Receiver }

func (r slowReceiver) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	time.Sleep(time.Second)
	return r.Receiver.TryReceive(ctx)
}

func runWithSlowQueue(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, newFixture(t, httpapi.Config{Timeout: 10 * time.Second, Queues: []httpapi.Queue{{Name: "q", Delayer: slowQueue{openMemoryQueue(t)}}}}))
	})
}

func TestEditDoesNotUndoConcurrentCancel(t *testing.T) {
	runWithSlowQueue(t, func(t *testing.T, f *fixture) {
		f.scheduleMessages(delayq.Message{Key: "k", After: time.Hour})
		edit := f.startRequest(t.Context(), "PATCH "+queuePath+"/message?key=k", `{"body":"new"}`)
		f.requireStatus(http.StatusNoContent, "DELETE "+queuePath+"/message?key=k", "")
		assert.Equal(t, http.StatusNotFound, (<-edit).status)
		assert.Zero(t, f.readStats().Waiting)
	})
}

// drainedQueue acknowledges a message after each Schedule, as a fast receiver would.
type drainedQueue struct{ delayq.Delayer }

func (q drainedQueue) Schedule(ctx context.Context, msgs ...delayq.Message) error {
	if err := q.Delayer.Schedule(ctx, msgs...); err != nil {
		return err
	}
	if d, err := q.TryReceive(ctx); err == nil {
		return d.Ack(ctx)
	}
	return nil
}

func TestEditSucceedsIfReceiverRemovesMessageAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, httpapi.Config{Queues: []httpapi.Queue{{Name: "q", Delayer: drainedQueue{openMemoryQueue(t)}}}})
		f.scheduleMessages(delayq.Message{Key: "k", After: time.Hour})
		assert.JSONEq(t, `{"id":"`+delayq.ID{}.String()+`","key":"k","due":"2000-01-01T00:00:00Z","attempt":1,"state":"ready","body":"new","body_size":3}`,
			f.requireStatus(http.StatusOK, "PATCH "+queuePath+"/message?key=k", `{"body":"new","after":"0s"}`).content)
	})
}

func TestPurgeMayOutlastTimeoutsWhileItProgresses(t *testing.T) {
	runWithSlowQueue(t, func(t *testing.T, f *fixture) {
		f.addDeadLetters(200, "503")
		assert.Equal(t, 200, f.requireStatus(http.StatusOK, "POST "+queuePath+"/dead/purge", `{"all":true}`).Count)
	})
}

func TestPurgeByIDStopsAfterLastID(t *testing.T) {
	runWithSlowQueue(t, func(t *testing.T, f *fixture) {
		f.addDeadLetters(50, "503")
		id, start := f.requireStatus(http.StatusOK, "GET "+queuePath+"/messages?state=dead", "").Messages[1].ID, time.Now()
		assert.Equal(t, 1, f.requireStatus(http.StatusOK, "POST "+queuePath+"/dead/purge", `{"ids":["`+id+`","`+id+`"]}`).Count)
		assert.LessOrEqual(t, time.Since(start), 4*time.Second)
		assert.Len(t, f.requireStatus(http.StatusOK, "GET "+queuePath+"/messages?state=dead", "").Messages, 49)
	})
}

func TestConcurrentPurgesMissNothing(t *testing.T) {
	runWithSlowQueue(t, func(t *testing.T, f *fixture) {
		f.addDeadLetters(2, "a")
		f.addDeadLetters(2, "b")
		first := f.startRequest(t.Context(), "POST "+queuePath+"/dead/purge", `{"reason":"b"}`)
		assert.Equal(t, 2, f.requireStatus(http.StatusOK, "POST "+queuePath+"/dead/purge", `{"reason":"a"}`).Count)
		assert.Equal(t, 2, (<-first).Count)
	})
}

func TestPurgeThatWaitsPastTimeoutIsConflict(t *testing.T) {
	runWithSlowQueue(t, func(t *testing.T, f *fixture) {
		f.addDeadLetters(20, "503")
		first := f.startRequest(t.Context(), "POST "+queuePath+"/dead/purge", `{"all":true}`)
		second := f.requireStatus(http.StatusConflict, "POST "+queuePath+"/dead/purge", `{"all":true}`)
		assert.Equal(t, "conflict", second.Code)
		assert.Equal(t, "another redrive or purge of this queue is still running after 10s: try again when it has finished", second.Detail)
		assert.Equal(t, 20, (<-first).Count)
	})
}

func TestInterruptedPurgeReportsItsCount(t *testing.T) {
	runWithSlowQueue(t, func(t *testing.T, f *fixture) {
		f.addDeadLetters(10, "503")
		purge := f.startRequest(t.Context(), "POST "+queuePath+"/dead/purge", `{"all":true}`)
		time.Sleep(3500 * time.Millisecond)
		require.NoError(t, f.handler.Close())
		r := <-purge
		assert.Equal(t, http.StatusServiceUnavailable, r.status)
		assert.Contains(t, r.Detail, "shutting down")
		assert.Equal(t, 3, r.Count)
		assert.Equal(t, 7, f.readStats().Dead)
	})
}
