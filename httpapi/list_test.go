package httpapi_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

func TestListingByKeyAppliesTheOtherFilters(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		f.scheduleMessages(
			delayq.Message{Key: "ab"}, delayq.Message{Key: "a", Type: "email", After: time.Hour}, delayq.Message{Key: "daily", Cron: "@daily"})
		for query, expected := range map[string][]string{
			"key=a": {"a"}, "key=a&state=waiting&type=email": {"a"}, "key=daily&recurring=true": {"daily"},
			"key=absent": nil, "key=a&state=ready": nil, "key=a&type=sms": nil, "key=a&recurring=true": nil,
		} {
			page := f.requireStatus(http.StatusOK, "GET "+queuePath+"/messages?"+query, "")
			var keys []string
			for _, m := range page.Messages {
				keys = append(keys, m.Key)
			}
			assert.Equal(t, expected, keys, query)
			assert.Empty(t, page.NextCursor, query)
		}
		for _, query := range []string{"key=a&state=dead", "key=a&cursor=x"} {
			assert.Equal(t, "key", f.requireStatus(http.StatusBadRequest, "GET "+queuePath+"/messages?"+query, "").Field, query)
		}
	})
}
