package apitest

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

func TestScheduleReadMoveAndCancel(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		due := time.Now().Add(time.Hour).UTC().Truncate(time.Second)
		f.scheduleMessages(fmt.Sprintf(`{"key":"k","at":%q,"type":"email","header":{"tenant":"acme"},"body":"first"}`, due.Format(time.RFC3339)))
		f.scheduleMessages(`{"key":"k","if_absent":true,"body":"second"}`)
		stored := f.requireOK("GET message?key=k", "").Message
		assert.Equal(t, message{
			ID: stored.ID, Key: "k", Type: "email", Due: due, Attempt: 1, State: delayq.StateWaiting,
			Header: map[string]string{"tenant": "acme"}, Body: []byte(`"first"`), BodySize: 5,
		}, stored)

		stored.Due = due.Add(time.Hour)
		assert.Equal(t, stored, f.requireOK("PATCH message?key=k", `{"at":"`+stored.Due.Format("2006-01-02 15:04:05")+` Etc/UTC"}`).Message)

		f.requireStatus(http.StatusNoContent, "DELETE message?key=k", "")
		for _, request := range [][2]string{{"GET", ""}, {"DELETE", ""}, {"PATCH", `{"after":"0s"}`}, {"PATCH", `{"body":"new"}`}} {
			assert.Equal(t, "not_found", f.requireStatus(http.StatusNotFound, formatKeyPath(request[0], "k"), request[1]).Code)
		}
		assert.Empty(t, f.listKeys(""))
	})
}

func TestEditChangesOnlyGivenFields(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		f.scheduleMessages(`{"key":"k","after":"1h","type":"a","header":{"h":"1"},"body":"old"}`)
		expected := f.requireOK("GET message?key=k", "").Message
		originalID := expected.ID
		for _, step := range []struct {
			update string
			apply  func()
		}{
			{`{"body":"new","id":"` + originalID + `"}`, func() { expected.Body = []byte(`"new"`) }},
			{`{"header":{"g":"2"}}`, func() { expected.Header = map[string]string{"g": "2"} }},
			{`{"type":"","header":{}}`, func() { expected.Type, expected.Header = "", nil }},
			{`{"body_base64":""}`, func() { expected.Body, expected.BodySize = []byte(`""`), 0 }},
		} {
			actual := f.requireOK("PATCH message?key=k", step.update).Message
			step.apply()
			expected.ID = actual.ID
			assert.Equal(t, expected, actual, step.update)
		}
		assert.Equal(t, "conflict", f.requireStatus(http.StatusConflict, "PATCH message?key=k", `{"body":"stale","id":"`+originalID+`"}`).Code)

		f.requireOK("PATCH message?key=k", `{"body":"now","after":"0s"}`)
		assert.Equal(t, "now", f.requireLease().decodeBody())
	})
}

func TestSpecialCharactersSelectOneKeyOfOneQueue(t *testing.T) {
	keys := []string{"a/b", "a%2Fb", "a%252Fb", "a#b", "a?b", "a", "..", "a&key=b", "a+b", "a b", "<b>x</b>", "\xff"}
	runOnBackends(t, func(t *testing.T, f *fixture) {
		names := []string{f.queueName + "/x", f.queueName + "%2Fx"}
		api := startHandler(t, nil, httpapi.Queue{Name: names[0], Delayer: f.open(names[0])}, httpapi.Queue{Name: names[1], Delayer: f.open(names[1])})
		var batch []map[string]any
		for _, key := range keys {
			batch = append(batch, map[string]any{"key_base64": []byte(key), "body_base64": []byte(key), "after": "1h"})
		}
		other := api.withQueue(names[1])
		api.scheduleMessages(formatJSON(t, batch))
		other.scheduleMessages(formatJSON(t, batch))
		otherBefore := other.requireOK("GET messages", "").Messages
		require.Len(t, otherBefore, len(keys))

		remaining := api.requireOK("GET messages", "").Messages
		for _, key := range keys {
			m := api.requireOK(formatKeyPath("GET", key), "").Message
			assert.Equal(t, key, m.Key+string(m.KeyBase64))
			assert.Equal(t, key, m.decodeBody())
			assert.True(t, api.requireOK(formatKeyPath("PATCH", key), `{"after":"2h"}`).Message.Due.After(m.Due))
			api.requireStatus(http.StatusNoContent, formatKeyPath("DELETE", key), "")
			remaining = remaining[1:]
			require.Equal(t, remaining, api.requireOK("GET messages", "").Messages, key)
		}
		assert.Equal(t, otherBefore, other.requireOK("GET messages", "").Messages)
	})
}

func TestBodiesSurviveExactly(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		cases := []struct{ field, expected string }{
			{`"body":{"n":9007199254740993}`, `{"n":9007199254740993}`},
			{"\"body\":{ \"n\":\n\t9007199254740993.0 }", "{ \"n\":\n\t9007199254740993.0 }"},
			{`"body":" {\"n\":1,\"n\":2}\r\n"`, " {\"n\":1,\"n\":2}\r\n"},
			{`"body":"<b>x</b>"`, "<b>x</b>"},
			{`"body_base64":"//4A"`, "\xff\xfe\x00"},
		}
		for _, c := range cases {
			f.scheduleMessages(`{"key":"k","after":"1h",` + c.field + `}`)
			for _, encoding := range []string{"json", "text", "base64"} {
				m := f.requireOK("GET message?key=k&body_encoding="+encoding, "").Message
				assert.Equal(t, c.expected, m.decodeBody(), encoding)
				assert.True(t, encoding == "json" || m.Body.Kind() != '{', "a JSON parser could round %s", m.Body)
			}
			f.scheduleMessages(f.requireOK("GET message?key=k", "").content)
			f.requireOK("PATCH message?key=k", `{"type":"edited"}`)
			assert.Equal(t, c.expected, f.requireOK("GET messages", "").Messages[0].decodeBody())

			f.requireOK("PATCH message?key=k", `{"after":"0s",`+c.field+`}`)
			assert.Equal(t, c.expected, string(handleOneJob(t, f.open(f.queueName)).Body))
		}
	})
}

func TestRecurringMessage(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		const yearly = "CRON_TZ=Asia/Shanghai 0 9 29 2 *"
		f.scheduleMessages(`[{"key":"digest","cron":"` + yearly + `","body":"old"},{"key":"once","after":"1h"}]`)
		assert.Equal(t, []string{"digest"}, f.listKeys("recurring=true"))
		instants := decodeContent[map[string][]time.Time](t, f.requireOK("GET /v1/cron?expression=CRON_TZ%3DAsia/Shanghai+0+9+29+2+*", ""))["instants"]
		require.Len(t, instants, 5)

		edited := f.requireOK("PATCH message?key=digest", `{"body":"new"}`).Message
		assert.Equal(t, yearly, edited.Cron)
		assert.Equal(t, instants[0], edited.Due)

		f.requireOK("PATCH message?key=digest", `{"body":"now","after":"0s"}`)
		occurrence := f.requireLease()
		assert.Regexp(t, "^digest@", occurrence.Key)
		assert.Equal(t, "now", occurrence.decodeBody())

		assert.Equal(t, "@yearly", f.requireOK("PATCH message?key=digest", `{"cron":"@yearly"}`).Message.Cron)
		assert.Empty(t, f.requireOK("PATCH message?key=digest", `{"cron":""}`).Message.Cron)
		assert.Empty(t, f.listKeys("recurring=true"))
	})
}
