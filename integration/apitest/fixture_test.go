package apitest

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

const (
	writeToken, readToken = "write-token-0123456789", "read-token-0123456789"
	// receiveTimeout is reached only by a failing test.
	receiveTimeout = 30 * time.Second
)

// fixture is a handler for one queue, under a path prefix on a loopback server.
type fixture struct {
	client
	backend   backend
	open      func(queueName string, parameters ...string) delayq.Delayer
	queueName string
	queue     delayq.Delayer
}

func newFixture(t *testing.T, b backend) *fixture {
	f := &fixture{backend: b, open: b.newOpener(t), queueName: newQueueName()}
	f.queue = f.open(f.queueName)
	f.client = startHandler(t, nil, httpapi.Queue{Name: f.queueName, Backend: b.name, Delayer: f.queue})
	return f
}

// startHandler returns a client for the first queue. onFinish, unless it is nil, follows each request.
func startHandler(t *testing.T, onFinish func(), queues ...httpapi.Queue) client {
	metrics := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "metric 1\n") })
	handler, err := httpapi.NewHandler(httpapi.Config{Queues: queues, Token: writeToken, ReadToken: readToken, Metrics: metrics})
	require.NoError(t, err)
	server := httptest.NewServer(http.StripPrefix("/prefix", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler.ServeHTTP(w, r); onFinish != nil {
			onFinish()
		}
	})))
	t.Cleanup(server.Close)
	t.Cleanup(func() { require.NoError(t, handler.Close()) })
	return client{t: t, http: server.Client(), baseURL: server.URL + "/prefix", token: writeToken}.withQueue(queues[0].Name)
}

// addDeadLetter schedules a message that is given in JSON, and dead-letters it.
func (f *fixture) addDeadLetter(text, reason string) message {
	f.t.Helper()
	f.scheduleMessages(text)
	m := f.requireLease()
	f.requireStatus(http.StatusNoContent, "POST leases/"+m.Lease+"/dead-letter", formatJSON(f.t, map[string]string{"reason": reason}))
	return m
}

func (f *fixture) listKeys(parameters string) (keys []string) {
	f.t.Helper()
	for _, m := range f.requireOK("GET messages?"+parameters, "").Messages {
		keys = append(keys, m.Key)
	}
	return keys
}

// handleOneJob returns the first job that a Worker gets from q, and closes q so that it takes no other.
func handleOneJob(t *testing.T, q delayq.Delayer) (job delayq.Job) {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), receiveTimeout)
	defer stop()
	_ = delayq.Worker{Concurrency: 1, Handler: func(_ context.Context, j delayq.Job) error {
		job = j
		stop()
		return nil
	}}.Run(ctx, q) // the job shows whether it worked
	require.NotZero(t, job.ID, "no message within %v", receiveTimeout)
	require.NoError(t, q.Close())
	return job
}

func formatKeyPath(method, key string) string { return method + " message?key=" + url.QueryEscape(key) }

func formatListedPath(m message) string {
	return "GET message?id=" + m.ID + "&cursor=" + m.Cursor
}
