package httpapi_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

func TestInvalidRequestNamesField(t *testing.T) {
	const id = `"0123456789abcdef0123456789abcdef"`
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		f.scheduleMessages(delayq.Message{Key: "k"})
		lease := "POST /leases/" + f.requireLease().Lease
		for _, c := range [][4]string{
			{"POST /messages", ``, "", "is empty"},
			{"POST /messages", `{"body":`, "", "not valid JSON at byte 8"},
			{"POST /messages", `[{},]`, "", "not valid JSON"},
			{"POST /messages", "{}\n{}", "", "as one array"},
			{"POST /messages", `"text"`, "", "not a JSON object"},
			{"POST /messages", `{"delay":"5s"}`, "delay", "unknown field"},
			{"POST /messages", `{"after":90}`, "after", "has no unit"},
			{"POST /messages", `{"after":"600w"}`, "after", "10 years"},
			{"POST /messages", `{"at":"2030-01-31T09:00:00"}`, "at", "no time zone"},
			{"POST /messages", `{"at":"2090-01-31T09:00:00Z"}`, "at", "10 years"},
			{"POST /messages", `{"key":"` + strings.Repeat("k", 256) + `"}`, "key", "255 bytes"},
			{"POST /messages", `{"header":{"a":"` + strings.Repeat("v", 40_000) + `"}}`, "header", "32 KiB"},
			{"POST /messages", `{"type":"` + strings.Repeat("t", 1000) + `"}`, "type", "limit"},
			{"POST /messages", `{"if_absent":true}`, "if_absent", "needs a Key"},
			{"POST /messages", `{"cron":"@daily"}`, "cron", "needs a Key"},
			{"POST /messages", `{"key":"c","cron":"0 0 31 2 *"}`, "cron", "0 0 31 2"},
			{"POST /messages", `{"body":"x","body_truncated":true}`, "body_truncated", "incomplete"},
			{"POST /messages?after=1h", `{}`, "after", "no query parameters"},
			{"GET /messages?prefix=a", ``, "prefix", "key_prefix"},
			{"GET /messages?%ff=a", ``, "\ufffd", "unknown query parameter"},
			{"GET /messages?key_prefix=%zz", ``, "", "malformed"},
			{"GET /messages?limit=1&limit=2", ``, "limit", "twice"},
			{"GET /messages?limit=1001", ``, "limit", "from 1 to 1000"},
			{"GET /messages?state=done", ``, "state", "in_flight"},
			{"GET /messages?cursor=x", ``, "cursor", "not from a listing"},
			{"GET /messages?reason=503", ``, "reason", "state=dead"},
			{"GET /messages?recurring=yes", ``, "recurring", "true or false"},
			{"GET /messages?due_from=today", ``, "due_from", "not a valid time"},
			{"GET /messages?body_encoding=hex", ``, "body_encoding", "base64"},
			{"GET /message", ``, "key", "empty"},
			{"GET /message?key=k&max_body_bytes=-1", ``, "max_body_bytes", "from 0"},
			{"GET /message?id=7", ``, "id", "32 hex digits"},
			{"GET /message?id=" + strings.Trim(id, `"`), ``, "cursor", "in a listing"},
			{"DELETE /message?key=", ``, "key", "empty"},
			{"PATCH /message?key=k", `{}`, "", "changes nothing"},
			{"PATCH /message?key=k", `{"at":null}`, "", "changes nothing"},
			{"PATCH /message?key=k", `{"at":""}`, "at", "empty"},
			{"PATCH /message?key=k", `{"after":""}`, "after", "empty"},
			{"PATCH /message?key=k", `{"after":"600w"}`, "after", "10 years"},
			{"PATCH /message?key=k", `{"key":"other"}`, "key", "cannot be updated"},
			{"PATCH /message?key=k", `{"cron":"often"}`, "cron", "often"},
			{"PATCH /message?key=k", `{"body":"x","id":""}`, "id", "32 hex digits"},
			{"PATCH /message?key=k", `[{"body":"x"}]`, "", "not a JSON object"},
			{"POST /leases?wait=61s", ``, "wait", "from 0s to 1m0s"},
			{"POST /leases?max=0", ``, "max", "from 1 to 1000"},
			{"POST /leases", `{"wait":"1s"}`, "wait", "unknown field"},
			{lease + "/retry", `{"after":5}`, "after", "JSON type"},
			{lease + "/retry", `{"after":"600w"}`, "after", "10 years"},
			{lease + "/dead-letter", `{"cause":"x"}`, "cause", "unknown field"},
			{"POST /dead/purge", ``, "all", "selection is empty"},
			{"POST /dead/purge", `{"all":false}`, "all", "selection is empty"},
			{"POST /dead/purge", `{"key":null,"type":"email"}`, "key", "is null"},
			{"POST /dead/purge", `{"all":true,"reason":"x"}`, "all", "excludes"},
			{"POST /dead/purge", `{"ids":[]}`, "ids", "got 0"},
			{"POST /dead/purge", `{"ids":[` + id + `,"7"]}`, "ids", "32 hex digits"},
			{"POST /dead/purge", `{"key_prefix":""}`, "key_prefix", "empty"},
			{"POST /dead/purge", `{"reasons":"x"}`, "reasons", "unknown field"},
			{"POST /dead/redrive", `{"due_before":"soon"}`, "due_before", "not a valid time"},
			{"GET /histogram?window=0s", ``, "window", "from 1s"},
		} {
			r := f.requireStatus(http.StatusBadRequest, strings.Replace(c[0], " ", " "+queuePath, 1), c[1])
			assert.Equal(t, c[2], r.Field, "%s %.60s", c[0], c[1])
			assert.Contains(t, r.Detail, c[3])
		}
		assert.Equal(t, "expression", f.requireStatus(http.StatusBadRequest, "GET /v1/cron?expression=often", "").Field)
		assert.Equal(t, delayq.Stats{InFlight: 1}, f.readStats())
	})
}

func TestInvalidBatchNamesIndexAndStoresNothing(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		for _, invalid := range []string{`{"after":"soon"}`, `{"if_absent":true}`, `null`} {
			assert.Equal(t, []int{2}, f.requireStatus(http.StatusBadRequest, "POST "+queuePath+"/messages", `[{}, {}, `+invalid+` ]`).Indexes)
		}
		assert.Zero(t, f.readStats().Ready)
	})
}

func TestSizeLimitsAreExact(t *testing.T) {
	const schedule = "POST " + queuePath + "/messages"
	runWithFixture(t, httpapi.Config{MaxRequestBytes: 20, MaxBatchSize: 2}, func(t *testing.T, f *fixture) {
		assert.Equal(t, 2, f.requireStatus(http.StatusCreated, schedule, "[{},{}]"+strings.Repeat(" ", 13)).Count)
		assert.Contains(t, f.requireStatus(http.StatusRequestEntityTooLarge, schedule, "[{},{}]"+strings.Repeat(" ", 14)).Detail, "20 bytes")
		assert.Contains(t, f.requireStatus(http.StatusRequestEntityTooLarge, schedule, "[{},{},{}]").Detail, "2 messages")
		assert.Zero(t, f.requireStatus(http.StatusCreated, schedule, "[]").Count)
	})
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		formatMessage := func(size int) string {
			return `{"body_base64":"` + base64.StdEncoding.EncodeToString(make([]byte, size)) + `"}`
		}
		f.requireStatus(http.StatusCreated, schedule, formatMessage(delayq.MaxBodyBytes))
		assert.Equal(t, "body", f.requireStatus(http.StatusBadRequest, schedule, formatMessage(delayq.MaxBodyBytes+1)).Field)
	})
}

// repeatingReader is an endless stream of one pattern.
type repeatingReader struct {
	pattern   string
	readCount int
}

func (r *repeatingReader) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = r.pattern[(r.readCount+i)%len(r.pattern)]
	}
	r.readCount += len(p)
	return len(p), nil
}

func TestOversizedOrDeeplyNestedRequestIsRefusedInBoundedMemory(t *testing.T) {
	const maxBytes = 2 << 20
	f := newFixture(t, httpapi.Config{MaxRequestBytes: maxBytes})
	for name, c := range map[string]struct {
		path, prefix, pattern, suffix string
		// size is the bytes of the pattern, and declaredLength is -1 for chunked encoding.
		size, declaredLength int64
		status, maxReadCount int
	}{
		"declared length":  {queuePath + "/messages", "", "x", "", 1 << 40, 1 << 40, 413, 0},
		"endless string":   {queuePath + "/messages", `{"body":"`, "x", "", 1 << 40, -1, 413, maxBytes},
		"endless sign-in":  {"/v1/session", `{"token":"`, "x", "", 1 << 40, -1, 413, 64 << 10},
		"tiny messages":    {queuePath + "/messages", "[", "{},", "{}]", 1_500_000, -1, 413, maxBytes},
		"nested arrays":    {queuePath + "/messages", `{"body":`, "[", "", 2_000_000, -1, 400, maxBytes},
		"nested objects":   {queuePath + "/messages", `{"header":`, `{"a":`, "", 2_000_000, -1, 400, maxBytes},
		"nested batch":     {queuePath + "/messages", "", "[", "", 2_000_000, -1, 400, maxBytes},
		"nested selection": {queuePath + "/dead/purge", `{"ids":`, "[", "", 100_000, -1, 400, maxBytes},
		"long field name":  {queuePath + "/messages", `{"`, "x", `":1}`, 1_000_000, -1, 400, maxBytes},
	} {
		stream := &repeatingReader{pattern: c.pattern}
		request := httptest.NewRequest(http.MethodPost, c.path, io.MultiReader(strings.NewReader(c.prefix), io.LimitReader(stream, c.size), strings.NewReader(c.suffix)))
		request.Header, request.ContentLength = f.header, c.declaredLength
		recorder := httptest.NewRecorder()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f.handler.ServeHTTP(recorder, request)
		runtime.ReadMemStats(&after)

		assert.Equal(t, c.status, recorder.Code, name)
		assert.LessOrEqual(t, stream.readCount, c.maxReadCount, name)
		assert.Less(t, recorder.Body.Len(), 500, name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(6*maxBytes), name)
	}
}
