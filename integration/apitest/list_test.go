package apitest

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestListingPagesAndFilters(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		f.scheduleMessages(`[{"key":"a1","after":"1h","type":"x"},{"key":"b1","after":"2h","type":"y"},
			{"key":"a2","after":"3h","type":"y"},{"key":"b2","after":"3h","type":"x"},{"key":"now"}]`)
		formatTime := func(delay time.Duration) string { return time.Now().Add(delay).UTC().Format(time.RFC3339) }
		for parameters, expected := range map[string][]string{
			"":                    {"now", "a1", "b1", "a2", "b2"},
			"state=ready":         {"now"},
			"state=dead":          nil,
			"key_prefix=a":        {"a1", "a2"},
			"key=a1":              {"a1"},
			"key=a":               nil,
			"key=a1&type=y":       nil,
			"type=y":              {"b1", "a2"},
			"type=y&key_prefix=a": {"a2"},
			"due_from=" + formatTime(90*time.Minute) + "&due_before=" + formatTime(150*time.Minute): {"b1"},
		} {
			assert.Equal(t, expected, f.listKeys(parameters), parameters)
		}

		first := f.requireOK("GET messages?state=waiting&limit=2", "")
		f.requireStatus(http.StatusNoContent, "DELETE message?key=b1", "")
		assert.Equal(t, []string{"a2", "b2"}, f.listKeys("state=waiting&limit=2&cursor="+first.NextCursor))
		assert.Empty(t, f.requireOK("GET messages?state=waiting&limit=2&cursor="+first.NextCursor, "").NextCursor)
	})
}

func TestListedMessageIsTruncatedAndCanBeReadWhole(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		f.addDeadLetter(`{"body":"aé first"}`, "")
		f.addDeadLetter(`{"body":"aé second"}`, "")
		f.scheduleMessages(`[{"key":"k","after":"1h","body":"aé first"},{"after":"1h","body":"aé second"}]`)
		listings := []string{"state=dead", "include_unkeyed=true"}
		if f.backend.isBroker {
			assert.Equal(t, "include_unkeyed", f.requireStatus(http.StatusBadRequest, "GET messages?include_unkeyed=true", "").Field)
			f.scheduleMessages(`{"key":"other","after":"1h","body":"aé second"}`)
			listings[1] = "state=waiting"
		}
		for _, parameters := range listings {
			listed := f.requireOK("GET messages?max_body_bytes=2&"+parameters, "").Messages
			require.Len(t, listed, 2)
			for i, expected := range []string{"aé first", "aé second"} {
				assert.Equal(t, "a", listed[i].decodeBody())
				assert.True(t, listed[i].BodyTruncated)
				assert.Len(t, expected, listed[i].BodySize)
				assert.Equal(t, expected, f.requireOK(formatListedPath(listed[i]), "").Message.decodeBody())
			}
			listed[0].ID = delayq.ID{1}.String()
			f.requireStatus(http.StatusNotFound, formatListedPath(listed[0]), "")
		}
	})
}

func TestCountsAndHistogram(t *testing.T) {
	runOnBackends(t, func(t *testing.T, f *fixture) {
		f.addDeadLetter(`{"key":"dead"}`, "")
		f.scheduleMessages(`[{"key":"leased"},{"key":"ready"},{"key":"a","after":"30m"},{"key":"b","after":"150m"},{"key":"c","after":"170m"}]`)
		f.requireLease()
		overdue := f.requireOK("GET message?key=ready", "").Message.Due

		stats := decodeContent[delayq.Stats](t, f.requireOK("GET stats", ""))
		assert.Equal(t, overdue, stats.OldestOverdue)
		assert.Equal(t, 1, stats.InFlight)
		if !f.backend.isBroker { // a broker's counts include estimates
			assert.Equal(t, delayq.Stats{Waiting: 3, Ready: 1, InFlight: 1, Dead: 1, Consumers: 1, OldestOverdue: overdue}, stats)
		}
		queues := decodeContent[struct {
			Queues []map[string]any `json:"queues"`
		}](t, f.requireOK("GET /v1/queues", "")).Queues
		assert.Subset(t, queues[0], map[string]any{"name": f.queueName, "backend": f.backend.name, "health": "ok", "can_list_unkeyed": !f.backend.isBroker})
		assert.Contains(t, queues[0]["stats"], "oldest_overdue")

		histogram := f.requireOK("GET histogram?window=3h&buckets=3", "").content
		assert.Contains(t, histogram, `"counts":[1,0,2]`)
		assert.Contains(t, histogram, fmt.Sprintf(`"complete":true,"includes_unkeyed":%t`, !f.backend.isBroker))
	})
}
