package httpapi_test

import (
	"bytes"
	"encoding/json/jsontext"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

// FuzzRequest sends any query and body to each route, with a keyed message leased and a dead letter
// in the queue. No request may panic or get a server error, and the queue must still be listable.
func FuzzRequest(f *testing.F) {
	seeds := [][3]string{
		{"POST /messages", "", `[{"key":"a","after":"1h","type":"t","header":{"a":1},"body":{"n":1}},{"key_base64":"/w==","cron":"@daily","if_absent":true}]`},
		{"GET /messages", "state=dead&reason=x&limit=1&due_from=2000-01-01&max_body_bytes=1&cursor=ZAAAAAAAAAAAAAAAAAAAAAE", ""},
		{"GET /message", "id=0123456789abcdef0123456789abcdef&cursor=ZAAAAAAAAAAAAAAAAAAAAAE&body_encoding=text", ""},
		{"PATCH /message", "key=k", `{"at":"2001-01-31 09:00 Asia/Shanghai","body_base64":"//4A","header":{},"cron":""}`},
		{"DELETE /message", "key=%ff", ""},
		{"POST /leases", "wait=1s&max=2&body_encoding=base64", "{}"},
		{"POST /leases/LEASE/retry", "", `{"after":"1.5d"}`},
		{"POST /leases/LEASE/release", "", `{"after":"-1s"}`},
		{"POST /leases/LEASE/dead-letter", "", `{"reason":"\u0000"}`},
		{"POST /dead/redrive", "", `{"ids":["0123456789abcdef0123456789abcdef"],"due_before":"9999-01-01T00:00:00Z"}`},
		{"POST /dead/purge", "", `{"all":true}`},
		{"GET /histogram", "window=1001ms&buckets=1000", ""},
		{"GET /v1/cron", "expression=CRON_TZ%3DAsia/Shanghai+0+9+*+*+*&count=3&from=9999-12-30T00:00:00Z", ""},
		{"POST /v1/session", "", `{"token":"x"}`},
	}
	for index, seed := range seeds {
		f.Add(uint8(index), seed[1], []byte(seed[2]))
	}
	f.Fuzz(func(t *testing.T, index uint8, rawQuery string, body []byte) {
		synctest.Test(t, func(t *testing.T) {
			api := newFixture(t, httpapi.Config{})
			api.scheduleMessages(delayq.Message{Body: []byte("é")}, delayq.Message{Key: "k", Body: []byte("[1]")})
			api.requireStatus(http.StatusNoContent, "POST "+queuePath+"/leases/"+api.requireLease().Lease+"/dead-letter", "")

			method, path, _ := strings.Cut(strings.Replace(seeds[int(index)%len(seeds)][0], "LEASE", api.requireLease().Lease, 1), " ")
			if !strings.HasPrefix(path, "/v1/") {
				path = queuePath + path
			}
			request, recorder := httptest.NewRequest(method, path, bytes.NewReader(body)), httptest.NewRecorder()
			request.Header, request.URL.RawQuery = api.header, rawQuery
			api.handler.ServeHTTP(recorder, request)
			require.Less(t, recorder.Code, http.StatusInternalServerError, recorder.Body)
			require.True(t, recorder.Code == http.StatusNoContent || jsontext.Value(recorder.Body.Bytes()).IsValid(), recorder.Body)
			api.requireStatus(http.StatusOK, "GET "+queuePath+"/messages?include_unkeyed=true", "")
		})
	})
}
