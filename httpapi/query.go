package httpapi

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// query reads a request's query parameters. It keeps its first error, so that callers check once.
// An empty parameter has its default value.
type query struct {
	values url.Values
	err    error
}

// parseQuery refuses what it would have to ignore, because a misspelled filter would select too much.
func parseQuery(rawQuery, permittedNames string) (query, error) {
	if rawQuery == "" {
		return query{}, nil
	}
	values, err := url.ParseQuery(rawQuery)
	if err != nil {
		return query{}, newProblem(codeInvalid, "the query is malformed: percent-encode each value (%v)", err)
	}
	permitted := strings.Fields(permittedNames)
	for name, list := range values {
		switch {
		case len(permitted) == 0:
			return query{}, newFieldProblem(name, "this route has no query parameters")
		case !slices.Contains(permitted, name):
			return query{}, newFieldProblem(name, "unknown query parameter: the parameters are %s", strings.Join(permitted, ", "))
		case len(list) > 1:
			return query{}, newFieldProblem(name, "given twice")
		}
	}
	return query{values: values}, nil
}

// recordError does nothing if err is nil or there is an earlier error.
func (q *query) recordError(name string, err error) {
	if err != nil && q.err == nil {
		q.err = newFieldProblem(name, "%s", describeError(err))
	}
}

func (q *query) getValue[T any](name string, defaultValue T, parse func(string) (T, error)) T {
	text := q.values.Get(name)
	if text == "" {
		return defaultValue
	}
	value, err := parse(text)
	q.recordError(name, err)
	return value
}

func (q *query) getInteger(name string, defaultValue, minimum, maximum int) int {
	return q.getValue(name, defaultValue, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < minimum || n > maximum {
			return 0, fmt.Errorf("%.40q is not an integer from %d to %d", text, minimum, maximum)
		}
		return n, nil
	})
}

func (q *query) getDuration(name string, defaultValue, minimum, maximum time.Duration) time.Duration {
	return q.getValue(name, defaultValue, func(text string) (time.Duration, error) {
		d, err := jsonmessage.ParseDelay(text)
		if err == nil && (d < minimum || d > maximum) {
			err = fmt.Errorf("%.40q is not from %v to %v", text, minimum, maximum)
		}
		return d, err
	})
}

func (q *query) getBoolean(name string) bool {
	return q.getValue(name, false, func(text string) (bool, error) {
		if text != "true" && text != "false" {
			return false, fmt.Errorf("%.40q is not true or false", text)
		}
		return text == "true", nil
	})
}

// getKey returns the required parameter "key".
func (q *query) getKey() string {
	key := q.values.Get("key")
	q.recordError("key", delayq.ValidateKeys(key))
	return key
}

// parseBound parses a time in a filter, where the zero time would mean no bound.
func parseBound(text string) (time.Time, error) {
	t, err := jsonmessage.ParseTime(text)
	if err == nil && t.IsZero() {
		t = t.Add(time.Nanosecond)
	}
	return t, err
}

func parseID(text string) (id delayq.ID, err error) {
	if id.UnmarshalText([]byte(text)) != nil {
		err = fmt.Errorf("%.40q is not an ID of 32 hex digits", text)
	}
	return id, err
}
