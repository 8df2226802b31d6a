package httpapi

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/delayq/delayq"
)

func scheduleMessages(c *call) error {
	body, err := c.readBody(c.cfg.MaxRequestBytes)
	if err != nil {
		return err
	}
	msgs, err := decodeMessages(body, c.cfg.MaxBatchSize)
	if err != nil {
		return err
	}
	ctx, cancel := c.startTimeout()
	defer cancel()
	if err = c.queue.Delayer.Schedule(ctx, msgs...); errors.Is(err, delayq.ErrInvalid) {
		for index, m := range msgs {
			if p := validateMessage(m, c.queue.getTime()); p != nil {
				return locateProblem(p, body, index)
			}
		}
	}
	if err != nil {
		return err
	}
	// This is the most frequent response, so it avoids reflection.
	c.writeContent(http.StatusCreated, contentTypeJSON, []byte(`{"count":`+strconv.Itoa(len(msgs))+"}\n"))
	return nil
}

// validateMessage returns nil if m is valid. Otherwise it names the field, which the library's
// errors do not, by adding one field at a time until the message is invalid.
func validateMessage(m delayq.Message, now time.Time) *problem {
	var partial delayq.Message
	for _, field := range []struct {
		name string
		add  func()
	}{
		{"key", func() { partial.Key = m.Key }},
		{"at", func() { partial.At = m.At }},
		{"after", func() { partial.After = m.After }},
		{"body", func() { partial.Body = m.Body }},
		{"header", func() { partial.Header = m.Header }},
		{"type", func() { partial.Type = m.Type }},
		{"cron", func() { partial.Cron = m.Cron }},
		{"if_absent", func() { partial = m }},
	} {
		field.add()
		if err := delayq.Validate(now, partial); err != nil {
			return newFieldProblem(field.name, "%s", describeError(err))
		}
	}
	return nil
}
