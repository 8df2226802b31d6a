package httpapi_test

import (
	"context"
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
	"github.com/delayq/delayq/memory"
)

// These tests cover what is the same on every backend, or needs a fake clock. Those in
// integration/apitest run on each backend, and check every response against openapi.json.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	writeToken, readToken = "write-token", "read-token"
	queuePath             = "/v1/queues/q"
	ackTimeout            = time.Minute
)

// fixture is a handler for the memory queue "q", behind a server on an in-memory network.
type fixture struct {
	t       *testing.T
	queue   delayq.Delayer
	handler *httpapi.Handler
	client  *http.Client
	// header is sent with every request.
	header http.Header
}

func openMemoryQueue(tb testing.TB) delayq.Delayer {
	tb.Helper()
	q, err := memory.New(memory.Config{AckTimeout: ackTimeout})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, q.Close()) })
	return q
}

// newFixture supplies the queue and the tokens that cfg lacks.
func newFixture(t *testing.T, cfg httpapi.Config) *fixture {
	t.Helper()
	if cfg.Queues == nil {
		cfg.Queues = []httpapi.Queue{{Name: "q", Delayer: openMemoryQueue(t)}}
	}
	if cfg.Authorize == nil && cfg.Token == "" {
		cfg.Token, cfg.ReadToken = writeToken, readToken
	}
	handler, err := httpapi.NewHandler(cfg)
	require.NoError(t, err)
	server := httptest.NewTestServer(t, handler)
	server.Config.ReadTimeout, server.Config.WriteTimeout = 5*time.Second, 40*time.Second
	t.Cleanup(func() { require.NoError(t, handler.Close()) })
	return &fixture{t: t, queue: cfg.Queues[0].Delayer, handler: handler, client: server.Client(), header: http.Header{"Authorization": {"Bearer " + writeToken}}}
}

// runWithFixture runs test in a synctest bubble.
func runWithFixture(t *testing.T, cfg httpapi.Config, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(t, cfg)) })
}

// response has the fields of every JSON response that these tests read.
type response struct {
	status  int
	header  http.Header
	content string

	Code       string    `json:"code"`
	Detail     string    `json:"detail"`
	Field      string    `json:"field"`
	Indexes    []int     `json:"indexes"`
	Count      int       `json:"count"`
	Messages   []message `json:"messages"`
	NextCursor string    `json:"next_cursor"`
}

type message struct {
	ID      string    `json:"id"`
	Key     string    `json:"key"`
	Due     time.Time `json:"due"`
	Attempt int       `json:"attempt"`
	Lease   string    `json:"lease"`
}

// trySend takes a request line such as "GET /readyz", whose target may also be a whole URL.
func (f *fixture) trySend(ctx context.Context, requestLine, body string) (r response, err error) {
	method, target, _ := strings.Cut(requestLine, " ")
	if strings.HasPrefix(target, "/") {
		target = "http://example.com" + target
	}
	request, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	if err != nil {
		return r, err
	}
	request.Header = f.header.Clone()
	received, err := f.client.Do(request)
	if err != nil {
		return r, err
	}
	defer received.Body.Close()
	content, err := io.ReadAll(received.Body)
	r = response{status: received.StatusCode, header: received.Header, content: string(content)}
	if err == nil && len(content) > 0 && strings.HasSuffix(r.header.Get("Content-Type"), "json") {
		err = json.Unmarshal(content, &r)
	}
	return r, err
}

func (f *fixture) requireStatus(status int, requestLine, body string) response {
	f.t.Helper()
	r, err := f.trySend(f.t.Context(), requestLine, body)
	require.NoError(f.t, err)
	require.Equal(f.t, status, r.status, "%s %.100s: %.300s", requestLine, body, r.content)
	return r
}

// startRequest returns once the request has blocked or finished. Its response has status 0 after a transport error.
func (f *fixture) startRequest(ctx context.Context, requestLine, body string) <-chan response {
	result := make(chan response, 1)
	go func() {
		r, _ := f.trySend(ctx, requestLine, body)
		result <- r
	}()
	synctest.Wait()
	return result
}

func (f *fixture) scheduleMessages(msgs ...delayq.Message) {
	f.t.Helper()
	require.NoError(f.t, f.queue.Schedule(f.t.Context(), msgs...))
}

func (f *fixture) requireLease() message {
	f.t.Helper()
	messages := f.requireStatus(http.StatusOK, "POST "+queuePath+"/leases", "").Messages
	require.Len(f.t, messages, 1)
	return messages[0]
}

func (f *fixture) readStats() delayq.Stats {
	f.t.Helper()
	stats, err := f.queue.Stats(f.t.Context())
	require.NoError(f.t, err)
	return stats
}

func decodeContent[T any](t *testing.T, r response) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(r.content), &value))
	return value
}

// withHeader returns a copy of f that sends only the given names and values.
func (f *fixture) withHeader(pairs ...string) *fixture {
	other := *f
	other.header = http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		other.header.Set(pairs[i], pairs[i+1])
	}
	return &other
}
