package httpapi_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

func TestNewHandlerRefusesInvalidConfig(t *testing.T) {
	q := openMemoryQueue(t)
	nameQueues := func(names ...string) (queues []httpapi.Queue) {
		for _, name := range names {
			queues = append(queues, httpapi.Queue{Name: name, Delayer: q})
		}
		return queues
	}
	allowAll := func(*http.Request) httpapi.Access { return httpapi.ReadWrite }
	for expected, cfg := range map[string]httpapi.Config{
		"choose how requests are authorised": {Queues: nameQueues("q")},
		"or Config.Authorize":                {Queues: nameQueues("q"), Token: "s3cret", Authorize: allowAll},
		"are equal":                          {Queues: nameQueues("q"), Token: "s3cret", ReadToken: "s3cret"},
		"contains whitespace":                {Queues: nameQueues("q"), Token: "s3cret\n"},
		"cannot be negative":                 {Queues: nameQueues("q"), Token: "s3cret", MaxLeases: -1},
		"Queues is empty":                    {Token: "s3cret"},
		`two queues have the name "q"`:       {Queues: nameQueues("q", "q"), Token: "s3cret"},
		`".." cannot be a segment`:           {Queues: nameQueues(".."), Token: "s3cret"},
		`"" cannot be a segment`:             {Queues: nameQueues(""), Token: "s3cret"},
		"control characters":                 {Queues: nameQueues("a\nb"), Token: "s3cret"},
		"has no Delayer":                     {Queues: []httpapi.Queue{{Name: "q"}}, Token: "s3cret"},
	} {
		_, err := httpapi.NewHandler(cfg)
		require.ErrorIs(t, err, delayq.ErrInvalid, expected)
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestHandlerWorksUnderAnyPrefix(t *testing.T) {
	for _, prefix := range []string{"/admin", "/admin/", "/a/b:c"} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, httpapi.Config{Queues: []httpapi.Queue{{Name: "a/b%2F", Delayer: openMemoryQueue(t)}}})
			f.client = httptest.NewTestServer(t, http.StripPrefix(prefix, f.handler)).Client()
			base := strings.TrimSuffix(prefix, "/")
			f.requireStatus(http.StatusOK, "GET "+base+"/v1/queues/a%2Fb%252F/stats", "")
			assert.Contains(t, f.withHeader().requireStatus(http.StatusOK, "GET "+base+"/", "").content, "<html")
			assert.Equal(t, "no_such_route", f.requireStatus(http.StatusNotFound, "GET "+base+"/v1//queues", "").Code)
			if base == prefix {
				f.client.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
					assert.Equal(t, base+"/", r.URL.Path)
					return http.ErrUseLastResponse
				}
				f.withHeader().requireStatus(http.StatusTemporaryRedirect, "GET "+base, "")
			}
		})
	}
}

func TestStaticFilesHaveSecurityHeadersAndValidators(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		page := f.withHeader().requireStatus(http.StatusOK, "GET /", "")
		assert.Equal(t, "text/html; charset=utf-8", page.header.Get("Content-Type"))
		assert.Equal(t, "nosniff", page.header.Get("X-Content-Type-Options"))
		policy := page.header.Get("Content-Security-Policy")
		assert.Contains(t, policy, "default-src 'none'")
		assert.Contains(t, policy, "frame-ancestors 'none'")
		assert.NotContains(t, policy, "unsafe")
		f.withHeader("If-None-Match", page.header.Get("ETag")).requireStatus(http.StatusNotModified, "GET /", "")

		f.withHeader().requireStatus(http.StatusUnauthorized, "GET /missing.js", "")
		f.requireStatus(http.StatusNotFound, "POST /", "")
		assert.Equal(t, "no-store", f.requireStatus(http.StatusOK, "GET /v1/queues", "").header.Get("Cache-Control"))
	})
}

func TestUnknownRouteMethodAndQueue(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		assert.Equal(t, "no_such_route", f.requireStatus(http.StatusNotFound, "GET /v1/queues/a/b/stats", "").Code)
		assert.Equal(t, "no_such_route", f.requireStatus(http.StatusNotFound, "GET /metrics", "").Code)
		assert.Equal(t, "no_such_queue", f.requireStatus(http.StatusNotFound, "GET /v1/queues/other/stats", "").Code)
		assert.Equal(t, "GET, POST", f.requireStatus(http.StatusMethodNotAllowed, "PUT "+queuePath+"/messages", "").header.Get("Allow"))
		f.requireStatus(http.StatusOK, "HEAD /readyz", "")
		f.withHeader().requireStatus(http.StatusUnauthorized, "GET /v1/queues/other/stats", "")
	})
}

// faultyQueue fails Schedule and Health with err. If that is nil, every call that it overrides blocks, as in an outage.
type faultyQueue struct {
	delayq.Delayer
	err error
}

func (q *faultyQueue) Health(ctx context.Context) error {
	if q.err == nil {
		<-ctx.Done()
		return fmt.Errorf("no connection to broker.internal: %w", ctx.Err())
	}
	return q.err
}

func (q *faultyQueue) Schedule(ctx context.Context, _ ...delayq.Message) error { return q.Health(ctx) }

func (q *faultyQueue) Stats(ctx context.Context) (delayq.Stats, error) {
	if q.err == nil {
		return delayq.Stats{}, q.Health(ctx)
	}
	return q.Delayer.Stats(ctx)
}

func TestLibraryErrorsHaveTheirOwnStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &faultyQueue{Delayer: openMemoryQueue(t)}
		f := newFixture(t, httpapi.Config{Queues: []httpapi.Queue{{Name: "q", Delayer: q}}})
		for _, c := range []struct {
			err     error
			status  int
			code    string
			indexes []int
		}{
			{&delayq.UnconfirmedError{Indexes: []int{1}, Cause: context.DeadlineExceeded}, http.StatusGatewayTimeout, "unconfirmed", []int{1}},
			{&delayq.RefusedError{Indexes: []int{0}, Cause: errors.New("queue limit \xff")}, http.StatusBadGateway, "refused", []int{0}},
			{delayq.ErrFull, http.StatusInsufficientStorage, "queue_full", nil},
			{delayq.ErrClosed, http.StatusServiceUnavailable, "unavailable", nil},
		} {
			q.err = c.err
			r := f.requireStatus(c.status, "POST "+queuePath+"/messages", "[{},{}]")
			assert.Equal(t, c.code, r.Code)
			assert.Equal(t, c.indexes, r.Indexes)
		}

		q.err = delayq.ErrStalled
		f.requireStatus(http.StatusOK, "GET /readyz", "")
		assert.Contains(t, f.requireStatus(http.StatusOK, "GET /v1/queues", "").content, `"health":"stalled"`)
	})
}

func TestOutageIsReportedWithinTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, httpapi.Config{Timeout: 7 * time.Second, Queues: []httpapi.Queue{
			{Name: "q", Delayer: &faultyQueue{Delayer: openMemoryQueue(t)}}, {Name: "healthy", Delayer: openMemoryQueue(t)},
		}})
		for _, request := range [][2]string{{"POST " + queuePath + "/messages", "{}"}, {"POST " + queuePath + "/dead/purge", `{"all":true}`}} {
			start := time.Now()
			assert.Regexp(t, "server's timeout.*no connection", f.requireStatus(http.StatusServiceUnavailable, request[0], request[1]).Detail)
			assert.Equal(t, 7*time.Second, time.Since(start))
		}

		start := time.Now()
		queues := decodeContent[struct {
			Queues []map[string]any `json:"queues"`
		}](t, f.requireStatus(http.StatusOK, "GET /v1/queues", "")).Queues
		assert.Equal(t, 3*time.Second, time.Since(start))
		assert.Equal(t, "unavailable", queues[0]["health"])
		assert.Contains(t, queues[0]["health_detail"], "broker.internal")
		assert.NotContains(t, queues[0], "stats")
		assert.Equal(t, "ok", queues[1]["health"])

		assert.NotContains(t, f.withHeader().requireStatus(http.StatusServiceUnavailable, "GET /readyz", "").content, "broker.internal")
	})
}
