package jsonmessage_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

func TestParseObjectNamesField(t *testing.T) {
	for text, expected := range map[string]string{
		`{"delay":"5s"}`:                             "delay",
		"{\n\"after\": 90\n}":                        "after",
		`{"key":"a","key":"b"}`:                      "key",
		`{"body":"x","body_base64":"eA=="}`:          "body",
		`{"body":"x","body_truncated":true}`:         "body_truncated",
		`{"at":"2030-01-31T09:00:00Z","after":"1s"}`: "after",

		`{"header":{"a":"` + strings.Repeat("x", 1<<20) + `"}}`: "header",
	} {
		_, err := jsonmessage.ParseObject([]byte(text))
		fieldErr, ok := errors.AsType[*jsonmessage.FieldError](err)
		require.True(t, ok, "%.60s: %v", text, err)
		assert.Equal(t, expected, fieldErr.Field)
	}
}

func TestDeeplyNestedBodyIsWrittenAsString(t *testing.T) {
	for depth, isString := range map[int]bool{64: false, 65: true, 9999: true, 20_000: true} {
		body := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		_, actual := jsonmessage.NewRecord(delayq.MessageInfo{Body: []byte(body)}).Body.(string)
		assert.Equal(t, isString, actual, "depth %d", depth)
	}
}
