package httpapi

import (
	"errors"
	"fmt"

	"github.com/delayq/delayq"
)

const defaultPageSize, maxPageSize = 100, 1000

func listMessages(c *call) error {
	conditions, format := c.query.getMessageFilter(), c.query.getBodyFormat()
	limit := c.query.getInteger("limit", defaultPageSize, 1, maxPageSize)
	filter := delayq.Filter{
		State: c.query.getValue("state", 0, parseState), Cursor: c.query.values.Get("cursor"),
		KeyPrefix: conditions.keyPrefix, DueFrom: conditions.dueFrom, DueBefore: conditions.dueBefore,
		Recurring: c.query.getBoolean("recurring"), IncludeUnkeyed: c.query.getBoolean("include_unkeyed"),
	}
	if errNotDead := errors.New("needs state=dead"); filter.State == delayq.StateDead {
		filter.IncludeUnkeyed = false // dead letters are listed whether they have a key or not
	} else if conditions.reason != nil {
		c.query.recordError("reason", errNotDead)
	} else if conditions.reasonSubstring != "" {
		c.query.recordError("reason_contains", errNotDead)
	}
	scan := scanMessages
	if c.query.values.Get("key") != "" {
		scan = newKeyScan(c.query.getKey())
		if filter.State == delayq.StateDead || filter.Cursor != "" {
			c.query.recordError("key", errors.New("excludes cursor and state=dead"))
		}
	}
	if c.query.err != nil {
		return c.query.err
	}

	ctx, cancel := c.startTimeout()
	defer cancel()
	var page messagePage
	size := 0
	result, err := scan(ctx, c.queue.Delayer, filter, func(m delayq.MessageInfo) bool {
		if !conditions.matchesMessage(&m) {
			return true
		}
		if len(page.Messages) == limit || size >= maxResponseBytes {
			return false
		}
		page.Messages, size = append(page.Messages, format.encodeMessage(m)), size+getSize(&m.Job, format.maxBytes)
		return true
	})
	switch {
	case errors.Is(err, errors.ErrUnsupported) && filter.IncludeUnkeyed:
		return newProblem(codeUnsupported, "RabbitMQ cannot list live messages that have no key").withField("include_unkeyed")
	case errors.Is(err, delayq.ErrInvalid) && filter.Cursor != "":
		return newFieldProblem("cursor", "%.40q is not from a listing with this state", filter.Cursor)
	case err != nil:
		return err
	}
	page.NextCursor = result.nextCursor
	return c.writeJSON(page)
}

func parseState(text string) (state delayq.State, err error) {
	if state.UnmarshalText([]byte(text)) != nil {
		err = fmt.Errorf("%.40q is not waiting, ready, in_flight or dead", text)
	}
	return state, err
}
