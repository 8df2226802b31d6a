package httpapi

import (
	"context"
	"errors"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
)

func getMessage(c *call) error {
	ctx, cancel := c.startTimeout()
	defer cancel()
	format, read := c.query.getBodyFormat(), readKeyedMessage
	if c.query.values.Has("id") || c.query.values.Has("cursor") {
		read = readListedMessage
	}
	m, err := read(ctx, c)
	if err != nil {
		return err
	}
	return c.writeJSON(format.encodeMessage(m))
}

func readKeyedMessage(ctx context.Context, c *call) (delayq.MessageInfo, error) {
	key := c.query.getKey()
	if c.query.err != nil {
		return delayq.MessageInfo{}, c.query.err
	}
	return c.queue.Delayer.GetMessage(ctx, key)
}

// readListedMessage finds a message by its position in a listing, because no backend has an index of IDs.
func readListedMessage(ctx context.Context, c *call) (found delayq.MessageInfo, err error) {
	id, err := parseID(c.query.values.Get("id"))
	c.query.recordError("id", err)
	filter, isValid := driver.NewFilterAtCursor(c.query.values.Get("cursor"))
	if !isValid {
		c.query.recordError("cursor", errors.New("expected the cursor that the message has in a listing"))
	}
	if c.query.values.Has("key") {
		c.query.recordError("key", errors.New("give either key, or id and cursor"))
	}
	if c.query.err != nil {
		return found, c.query.err
	}
	filter.IncludeUnkeyed = c.queue.canListUnkeyed
	// Messages on a broker can share a position.
	_, err = scanMessages(ctx, c.queue.Delayer, filter, func(m delayq.MessageInfo) bool {
		found = m
		return m.ID != id && m.Cursor == c.query.values.Get("cursor")
	})
	if err == nil && (found.ID != id || found.Cursor == "") {
		err = newProblem(codeNotFound, "the message %v has moved or left the queue since it was listed", id)
	}
	return found, err
}

func cancelMessage(c *call) error {
	key := c.query.getKey()
	if c.query.err != nil {
		return c.query.err
	}
	ctx, cancel := c.startTimeout()
	defer cancel()
	// After any other error the message may be live, and a broker can cancel one that it cannot read.
	if _, err := c.queue.Delayer.GetMessage(ctx, key); errors.Is(err, delayq.ErrNotFound) || err != nil && ctx.Err() != nil {
		return err
	}
	if err := c.queue.Delayer.Cancel(ctx, key); err != nil {
		return err
	}
	return c.writeNoContent()
}
